# A fact about two nodes. It becomes a plain label, which any nodeSelector can use.
apiVersion: heddle.dev/v1alpha1
kind: NodeAttribute
metadata: {name: fast-disks}
spec:
  nodeNames: [cpu-1, gpu-1]
  attributes: {disktype: ssd}
