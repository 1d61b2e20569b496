# Waits until some node reports a new enough CUDA:
#   heddle agent --node gpu-3 --script examples/yarn/attributes.sh --once
apiVersion: v1
kind: Pod
metadata:
  name: needs-cuda
  annotations: {heddle.dev/placement: "cuda>=12.4"}
spec:
  schedulerName: heddle
  containers: [{name: main, image: example.com/main:1}]
