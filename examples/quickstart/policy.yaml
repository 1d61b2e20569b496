# Pods with this label go to the GPU partition. Their manifests need not mention Heddle.
apiVersion: heddle.dev/v1alpha1
kind: PlacementPolicy
metadata: {name: gpu-jobs}
spec:
  podSelector: {matchLabels: {accelerator: gpu}}
  partition: gpu
