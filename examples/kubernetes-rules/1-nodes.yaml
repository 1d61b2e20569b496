apiVersion: heddle.dev/v1alpha1
kind: NodeAttribute
metadata: {name: ssd}
spec: {nodeNames: [cpu-1, cpu-5], attributes: {disktype: ssd}}
---
apiVersion: heddle.dev/v1alpha1
kind: NodeAttribute
metadata: {name: reserved}
spec: {nodeNames: [cpu-6], taints: [{key: team, value: search, effect: NoSchedule}]}
---
apiVersion: heddle.dev/v1alpha1
kind: NodeAttribute
metadata: {name: noisy}
spec: {nodeNames: [cpu-7], taints: [{key: noisy, effect: PreferNoSchedule}]}
---
apiVersion: heddle.dev/v1alpha1
kind: NodeAttribute
metadata: {name: preview}
spec: {nodeNames: [cpu-8], taints: [{key: preview, value: kernel, effect: NoExecute}]}
