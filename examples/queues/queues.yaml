# Two teams share the GPUs 60/40. Either may use all of it while the other is idle, and `reclaim` gives it back.
apiVersion: heddle.dev/v1alpha1
kind: Partition
metadata: {name: gpu}
spec:
  nodeSelector: {matchLabels: {nvidia.com/gpu.present: "true"}}
  reclaim: true
---
apiVersion: heddle.dev/v1alpha1
kind: Queue
metadata: {name: research}
spec:
  namespaceSelector: {matchLabels: {team: research}}
  partitions:
    gpu: {capacity: 60}
    default: {capacity: 50}
---
apiVersion: heddle.dev/v1alpha1
kind: Queue
metadata: {name: product}
spec:
  namespaceSelector: {matchLabels: {team: product}}
  partitions:
    gpu: {capacity: 40}
    default: {capacity: 50}
---
apiVersion: heddle.dev/v1alpha1
kind: PlacementPolicy
metadata: {name: gpu-requests}
spec:
  requestsAnyOf: [nvidia.com/gpu]
  partition: gpu
