# Installs Heddle, and then applies your resources. Both folders are in the GitRepository `platform`.
# Heddle's conditions follow kstatus, so `wait` holds until each resource is Ready.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: heddle, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: platform}
  path: ./deploy/manifests
  interval: 10m
  prune: true
  wait: true
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: heddle-resources, namespace: flux-system}
spec:
  dependsOn: [{name: heddle}]
  sourceRef: {kind: GitRepository, name: platform}
  path: ./examples/queues
  interval: 10m
  prune: true
  wait: true
