# Four pods on cpu-1, each with a different patience for the maintenance taint.
apiVersion: v1
kind: Pod
metadata: {name: no-toleration, labels: {app: patience}}
spec:
  nodeSelector: {kubernetes.io/hostname: cpu-1}
  terminationGracePeriodSeconds: 1
  containers: [{name: main, image: example.com/main:1}]
---
apiVersion: v1
kind: Pod
metadata: {name: five-seconds, labels: {app: patience}}
spec:
  nodeSelector: {kubernetes.io/hostname: cpu-1}
  terminationGracePeriodSeconds: 1
  containers: [{name: main, image: example.com/main:1}]
  tolerations: [{key: maintenance, operator: Exists, effect: NoExecute, tolerationSeconds: 5}]
---
apiVersion: v1
kind: Pod
metadata: {name: ten-seconds, labels: {app: patience}}
spec:
  nodeSelector: {kubernetes.io/hostname: cpu-1}
  terminationGracePeriodSeconds: 1
  containers: [{name: main, image: example.com/main:1}]
  tolerations: [{key: maintenance, operator: Exists, effect: NoExecute, tolerationSeconds: 10}]
---
apiVersion: v1
kind: Pod
metadata: {name: for-ever, labels: {app: patience}}
spec:
  nodeSelector: {kubernetes.io/hostname: cpu-1}
  terminationGracePeriodSeconds: 1
  containers: [{name: main, image: example.com/main:1}]
  tolerations: [{key: maintenance, operator: Exists, effect: NoExecute}]
