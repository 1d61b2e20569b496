# Two ordinary Deployments: nothing here names Heddle, a partition or a taint.
apiVersion: apps/v1
kind: Deployment
metadata: {name: train}
spec:
  replicas: 6
  selector: {matchLabels: {app: train}}
  template:
    metadata: {labels: {app: train, accelerator: gpu}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: train
        image: example.com/train:1
        resources: {requests: {cpu: "8", memory: 32Gi}, limits: {nvidia.com/gpu: 2}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 6
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: web
        image: example.com/web:1
        resources: {requests: {cpu: "2", memory: 4Gi}}
