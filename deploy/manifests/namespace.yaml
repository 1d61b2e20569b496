apiVersion: v1
kind: Namespace
metadata:
  name: heddle-system
  labels: {pod-security.kubernetes.io/enforce: restricted}
