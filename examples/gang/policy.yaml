# The pods of each training Job start together, in one rack, or not at all. The Job's parallelism is the gang's size.
apiVersion: heddle.dev/v1alpha1
kind: PlacementPolicy
metadata: {name: training}
spec:
  podSelector: {matchLabels: {workload: training}}
  gang: {within: rack}
