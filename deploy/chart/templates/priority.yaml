apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: heddle}
value: 1000000000
description: Heddle's own pods, without which those that it schedules cannot start.
---
# Otherwise renewing the Lease would queue with the bindings, and with every other workload's requests.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: heddle-lease}
spec:
  matchingPrecedence: 200
  priorityLevelConfiguration: {name: leader-election}
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects: [{kind: ServiceAccount, serviceAccount: {name: heddle-operator, namespace: {{ .Release.Namespace | quote }}}}]
    resourceRules: [{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, update], namespaces: [kube-system]}]
