{{ include "heddle.account" (list . "operator") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: heddle-operator}
rules:
# What it schedules by.
- {apiGroups: [heddle.dev], resources: [partitions, nodeattributes, placementpolicies, queues], verbs: [list, watch]}
- apiGroups: [""]
  resources: [nodes, pods, namespaces, services, replicationcontrollers, persistentvolumes, persistentvolumeclaims]
  verbs: [list, watch]
- {apiGroups: [apps], resources: [daemonsets, replicasets, statefulsets], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csidrivers, csinodes, csistoragecapacities, volumeattachments]
  verbs: [list, watch]
- apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh, scheduling.k8s.io]
  resources: [podgroups]
  verbs: [list, watch]
- {apiGroups: [scheduling.k8s.io], resources: [workloads], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates, resourceslices, deviceclasses], verbs: [list, watch]}
# What it does.
- {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaims/status, resourceclaims/binding], verbs: [patch]}
- {apiGroups: [heddle.dev], resources: [partitions/status, nodeattributes/status, placementpolicies/status, queues/status], verbs: [patch]}
- {apiGroups: [""], resources: [nodes, pods/status, persistentvolumes, persistentvolumeclaims], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [get, patch, delete]}
- {apiGroups: [""], resources: [pods/binding, pods/eviction], verbs: [create]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
# Its own admission objects, which this ClusterRole owns.
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [heddle-operator], verbs: [get]}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [heddle]
  verbs: [get, create, patch]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations, validatingadmissionpolicies, validatingadmissionpolicybindings]
  resourceNames: [heddle, heddle-decision, heddle-bindings, heddle-tenancy]
  verbs: [get, create, patch, delete]
---
{{ include "heddle.account" (list . "webhook") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: heddle-webhook}
rules:
- {apiGroups: [heddle.dev], resources: [partitions, nodeattributes, placementpolicies, queues], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes, namespaces], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates], verbs: [list, watch]}
{{- $roles := list
  (list "operator" "heddle-lease" "kube-system" "[{apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [heddle], verbs: [get, create, update]}]")
  (list "operator" "heddle-published" "kube-system" "[{apiGroups: [''], resources: [configmaps], resourceNames: [heddle], verbs: [get, create, patch]}]")
  (list "operator" "heddle-operator" .Release.Namespace "[{apiGroups: [''], resources: [secrets], resourceNames: [heddle-webhook], verbs: [get, create, patch]}]")
  (list "webhook" "heddle-webhook" .Release.Namespace "[{apiGroups: [''], resources: [secrets], resourceNames: [heddle-webhook], verbs: [get]}]") }}
{{- range $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ index . 1 }}, namespace: {{ index . 2 | quote }}}
rules: {{ index . 3 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ index . 1 }}, namespace: {{ index . 2 | quote }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ index . 1 }}}
{{ include "heddle.subjects" (list $ (first .)) }}
{{- end }}
