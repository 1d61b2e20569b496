apiVersion: v1
kind: Pod
metadata: {name: selector}
spec:
  schedulerName: heddle
  containers: [{name: main, image: example.com/main:1}]
  nodeSelector: {disktype: ssd}
---
apiVersion: v1
kind: Pod
metadata: {name: hard, labels: {app: db}}
spec:
  schedulerName: heddle
  containers: [{name: main, image: example.com/main:1}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - {key: disktype, operator: Exists}
          - {key: topology.kubernetes.io/zone, operator: NotIn, values: [a]}
---
apiVersion: v1
kind: Pod
metadata: {name: soft}
spec:
  schedulerName: heddle
  containers: [{name: main, image: example.com/main:1}]
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 60, preference: {matchExpressions: [{key: disktype, operator: In, values: [ssd]}]}}
      - {weight: 40, preference: {matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [a]}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: impossible}
spec:
  schedulerName: heddle
  containers: [{name: main, image: example.com/main:1}]
  nodeSelector: {disktype: tape}
