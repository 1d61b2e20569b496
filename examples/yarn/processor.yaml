apiVersion: v1
kind: Pod
metadata: {name: flexible, labels: {heddle.dev/app: pair}}
spec:
  containers: [{name: main, image: example.com/main:1, resources: {requests: {cpu: "16", memory: 64Gi}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: picky, labels: {heddle.dev/app: pair}}
spec:
  nodeSelector: {kubernetes.io/hostname: cpu-1}
  containers: [{name: main, image: example.com/main:1}]
