{{/* A cluster has one Heddle, so names do not depend on the release's. Each helper takes (list $ COMPONENT). */}}

{{- define "heddle.selector" -}}
app.kubernetes.io/name: heddle
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "heddle.metadata" -}}
name: heddle-{{ index . 1 }}
namespace: {{ (first .).Release.Namespace }}
labels:
  {{- include "heddle.selector" . | nindent 2 }}
{{- end }}

{{/* A ServiceAccount, bound to the ClusterRole of the same name. */}}
{{- define "heddle.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "heddle.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: heddle-{{ index . 1 }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: heddle-{{ index . 1 }}}
{{ include "heddle.subjects" . }}
{{- end }}

{{- define "heddle.subjects" -}}
subjects: [{kind: ServiceAccount, name: heddle-{{ index . 1 }}, namespace: {{ (first .).Release.Namespace | quote }}}]
{{- end }}

{{/* A pod's spec, up to its container's own fields. It meets the restricted Pod Security profile. */}}
{{- define "heddle.pod" -}}
{{- $root := first . }}
{{- $values := index $root.Values (index . 1) -}}
serviceAccountName: heddle-{{ index . 1 }}
priorityClassName: heddle
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with $values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
tolerations:
- {key: heddle.dev/partition, operator: Exists}
{{- range $values.tolerations }}
- {{ toJson . }}
{{- end }}
securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
containers:
- name: heddle
  image: {{ printf "%s:%s" $root.Values.image.repository (default $root.Chart.AppVersion $root.Values.image.tag) | quote }}
  imagePullPolicy: {{ $root.Values.image.pullPolicy }}
  resources: {{ toJson $values.resources }}
  securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}
