{{- $head := dict "name" "heddle" "namespace" .Release.Namespace "labels" .Values.monitoring.labels }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{ toJson $head }}
spec:
  endpoints: [{port: http}]
  selector:
    matchLabels:
      {{- include "heddle.selector" (list . "operator") | nindent 6 }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $head }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.grafanaDashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ merge (dict "name" "heddle-dashboard" "labels" (dict "grafana_dashboard" "1")) $head | toJson }}
data:
  heddle.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
