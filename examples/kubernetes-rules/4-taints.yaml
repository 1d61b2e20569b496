apiVersion: v1
kind: Pod
metadata: {name: equal}
spec:
  schedulerName: heddle
  containers: [{name: main, image: example.com/main:1}]
  nodeSelector: {kubernetes.io/hostname: cpu-6}
  tolerations: [{key: team, operator: Equal, value: search, effect: NoSchedule}]
---
apiVersion: v1
kind: Pod
metadata: {name: wrong-value}
spec:
  schedulerName: heddle
  containers: [{name: main, image: example.com/main:1}]
  nodeSelector: {kubernetes.io/hostname: cpu-6}
  tolerations: [{key: team, operator: Equal, value: ads, effect: NoSchedule}]
---
apiVersion: v1
kind: Pod
metadata: {name: reluctant}
spec:
  schedulerName: heddle
  containers: [{name: main, image: example.com/main:1}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [cpu-2, cpu-7]}]
---
apiVersion: v1
kind: Pod
metadata: {name: exists}
spec:
  schedulerName: heddle
  containers: [{name: main, image: example.com/main:1}]
  nodeSelector: {kubernetes.io/hostname: cpu-8}
  tolerations: [{key: preview, operator: Exists}]
