# For `heddle sandbox --dra`. Pods that claim GPUs of this DeviceClass run as gangs, within a quarter of the partition.
apiVersion: heddle.dev/v1alpha1
kind: Partition
metadata: {name: gpu}
spec:
  nodeSelector: {matchLabels: {nvidia.com/gpu.present: "true"}}
---
apiVersion: heddle.dev/v1alpha1
kind: Queue
metadata: {name: research}
spec:
  namespaces: ["*"]
  partitions:
    gpu: {capacity: 25, maxCapacity: 25}
---
apiVersion: heddle.dev/v1alpha1
kind: PlacementPolicy
metadata: {name: claimed-gpus}
spec:
  requestsAnyOf: [gpu.nvidia.com]
  partition: gpu
  gang: {}
---
# Two GPUs of at least 60 GiB on the same interconnect.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: linked-pair}
spec:
  spec:
    devices:
      requests:
      - name: gpus
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 2
          selectors:
          - cel: {expression: 'device.capacity["gpu.nvidia.com"].memory.compareTo(quantity("60Gi")) >= 0'}
      constraints:
      - matchAttribute: gpu.nvidia.com/interconnect
