# The pods of processor.yaml fit on these two nodes in just one way. Taken one by one, `flexible` goes to
# cpu-1, to spare the GPUs, though `picky` can use no other. Change the handler to Scheduler to see `picky` wait.
apiVersion: heddle.dev/v1alpha1
kind: NodeAttribute
metadata: {name: pair}
spec: {nodeNames: [cpu-1, gpu-1], attributes: {pair: "yes"}}
---
apiVersion: heddle.dev/v1alpha1
kind: PlacementPolicy
metadata: {name: pair}
spec:
  podSelector: {matchLabels: {heddle.dev/app: pair}}
  placement: pair=yes
  maxPer: {node: 1}
  handler: Processor
