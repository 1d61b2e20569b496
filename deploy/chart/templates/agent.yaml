{{- if .Values.agent.enabled }}
{{- if not (or .Values.agent.scripts .Values.agent.files) }}
{{- fail "agent.enabled needs agent.scripts or agent.files" }}
{{- end }}
{{- $it := list . "agent" }}
{{ include "heddle.account" $it }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: heddle-agent}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
# RBAC cannot say "its own node" or "these labels". The node's name is in the pod's token.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: heddle-agent}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}]
  matchConditions:
  - name: agent
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:heddle-agent'
  variables:
  - {name: before, expression: "oldObject.metadata.?labels.orValue({})"}
  - {name: after, expression: "object.metadata.?labels.orValue({})"}
  validations:
  - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
    message: An agent may change only its own node.
  - expression: >-
      [variables.before, variables.after].all(labels, labels.all(key,
        key.startsWith('node.heddle.dev/') || variables.before[?key] == variables.after[?key]))
      && object.spec == oldObject.spec
      && object.metadata.?annotations == oldObject.metadata.?annotations
      && object.metadata.?finalizers == oldObject.metadata.?finalizers
      && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
    message: An agent may change only the labels under node.heddle.dev/.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: heddle-agent}
spec: {policyName: heddle-agent, validationActions: [Deny]}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "heddle.metadata" $it | nindent 2 }}
data: {{ toJson .Values.agent.scripts }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "heddle.metadata" $it | nindent 2 }}
spec:
  updateStrategy: {rollingUpdate: {maxUnavailable: 10%}}
  selector:
    matchLabels:
      {{- include "heddle.selector" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "heddle.selector" $it | nindent 8 }}
    spec:
      {{- include "heddle.pod" $it | nindent 6 }}
        args:
        - agent
        - --interval={{ .Values.agent.interval }}
        {{- range .Values.agent.files }}
        - {{ print "--file=" . | quote }}
        {{- end }}
        {{- range $name, $_ := .Values.agent.scripts }}
        - {{ print "--script=/etc/heddle/" $name | quote }}
        {{- end }}
        env: [{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
        volumeMounts:
        - {name: scripts, mountPath: /etc/heddle, readOnly: true}
        {{- range .Values.agent.volumeMounts }}
        - {{ toJson . }}
        {{- end }}
      volumes:
      - {name: scripts, configMap: {name: heddle-agent, defaultMode: 365}} # r-xr-xr-x
      {{- range .Values.agent.volumes }}
      - {{ toJson . }}
      {{- end }}
{{- end }}
