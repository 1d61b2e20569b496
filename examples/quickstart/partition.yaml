# The GPU nodes form a partition. Heddle labels and taints them, so that only pods meant for them land there.
apiVersion: heddle.dev/v1alpha1
kind: Partition
metadata: {name: gpu}
spec:
  nodeSelector: {matchLabels: {nvidia.com/gpu.present: "true"}}
