apiVersion: heddle.dev/v1alpha1
kind: NodeAttribute
metadata: {name: repair}
spec:
  nodeNames: [gpu-2, spare-1]
  attributes: {repair: planned}
  taints: [{key: repair, effect: NoExecute}]
---
apiVersion: heddle.dev/v1alpha1
kind: Queue
metadata: {name: serving}
spec:
  namespaces: [shop]
  partitions:
    gpu: {capacity: 20}
---
apiVersion: v1
kind: Pod
metadata:
  name: tune
  namespace: lab
  labels: {heddle.dev/partition: gpu, heddle.dev/queue: vision}
  annotations: {heddle.dev/placement: "IN,NODE,all/cache"}
spec:
  schedulerName: heddle
  tolerations: [{key: firmware, operator: Exists}]
  containers:
  - name: main
    image: example.com/main:1
    resources: {limits: {nvidia.com/gpu: 1}}
