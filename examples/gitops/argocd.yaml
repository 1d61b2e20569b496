apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: heddle, namespace: argocd}
spec:
  project: default
  sources:
  - {repoURL: https://git.example.com/platform.git, path: deploy/chart, helm: {valuesObject: {image: {repository: registry.example.com/heddle}}}}
  - {repoURL: https://git.example.com/platform.git, path: examples/queues}
  destination: {server: https://kubernetes.default.svc, namespace: heddle-system}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true]
---
# Merge this key into your argocd-cm. It gives Argo CD the health of Heddle's resources.
apiVersion: v1
kind: ConfigMap
metadata: {name: argocd-cm, namespace: argocd}
data:
  resource.customizations: |
    "heddle.dev/*":
      health.lua: |
        local status = obj.status or {}
        if status.observedGeneration == obj.metadata.generation then
          for _, condition in ipairs(status.conditions or {}) do
            if condition.type == "Ready" then
              local passing = condition.reason == "Progressing" or condition.reason == "Draining"
              local health = condition.status == "True" and "Healthy" or passing and "Progressing" or "Degraded"
              return {status = health, message = condition.message}
            end
          end
        end
        return {status = "Progressing", message = "Waiting for Heddle."}
