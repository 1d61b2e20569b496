# Empties cpu-1: each pod is deleted when its tolerationSeconds are up. Delete this to lift the taint.
apiVersion: heddle.dev/v1alpha1
kind: NodeAttribute
metadata: {name: maintenance}
spec:
  nodeNames: [cpu-1]
  taints: [{key: maintenance, effect: NoExecute}]
