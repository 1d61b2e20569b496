apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, heddle.yaml]
images:
- {name: heddle, newName: heddle} # where you pushed it
