{{- $args := dict
  "operator" (list "run" "--webhook-service=heddle-webhook" "--owner=heddle-operator")
  "webhook" (list "webhook" "--listen=$(POD_IP):9443") }}
{{- range $component := list "operator" "webhook" }}
{{- $it := list $ $component }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "heddle.metadata" $it | nindent 2 }}
spec:
  replicas: {{ (index $.Values $component).replicas }}
  selector:
    matchLabels:
      {{- include "heddle.selector" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "heddle.selector" $it | nindent 8 }}
      annotations: {heddle.dev/config-checksum: {{ toJson $.Values.config | sha256sum | quote }}}
    spec:
      {{- include "heddle.pod" $it | nindent 6 }}
        args:
        {{- range concat (index $args $component) (list "--config=/etc/heddle/config.yaml" "--http=$(POD_IP):8080" (print "--log-level=" $.Values.logLevel)) }}
        - {{ . }}
        {{- end }}
        env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
        ports:
        - {name: http, containerPort: 8080}
        {{- if eq $component "webhook" }}
        - {name: admission, containerPort: 9443}
        # Keeps serving until the API server has learnt that this pod is going.
        lifecycle: {preStop: {sleep: {seconds: 5}}}
        {{- end }}
        livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 10, failureThreshold: 6}
        readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5, periodSeconds: 5}
        volumeMounts: [{name: config, mountPath: /etc/heddle, readOnly: true}]
      volumes: [{name: config, configMap: {name: heddle-config}}]
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            {{- include "heddle.selector" $it | nindent 12 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "heddle.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "heddle.selector" $it | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "heddle.metadata" $it | nindent 2 }}
spec:
  selector:
    {{- include "heddle.selector" $it | nindent 4 }}
  ports: [{{ ternary "{name: admission, port: 9443}" "{name: http, port: 8080}" (eq $component "webhook") }}]
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "heddle.metadata" (list . "config") | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
