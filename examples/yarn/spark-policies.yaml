# A Spark driver runs on CPU nodes, and its executors on the GPU nodes that have Java 8 and no Python 3.
# Apply quickstart/partition.yaml too.
apiVersion: heddle.dev/v1alpha1
kind: NodeAttribute
metadata: {name: java8}
spec: {nodeNames: [gpu-1, gpu-2, gpu-3], attributes: {java: "1.8"}}
---
apiVersion: heddle.dev/v1alpha1
kind: NodeAttribute
metadata: {name: python3}
spec: {nodeNames: [gpu-1, gpu-4], attributes: {python: "3"}}
---
apiVersion: heddle.dev/v1alpha1
kind: PlacementPolicy
metadata: {name: spark-drivers}
spec:
  podSelector: {matchLabels: {spark-role: driver}}
  partition: default
---
apiVersion: heddle.dev/v1alpha1
kind: PlacementPolicy
metadata: {name: spark-executors}
spec:
  podSelector: {matchLabels: {spark-role: executor}}
  partition: gpu
  placement: AND(python!=3:java=1.8)
  maxPer: {node: 2}
