# Stand-ins for the pods that spark-submit creates, with the same labels.
apiVersion: apps/v1
kind: Deployment
metadata: {name: driver}
spec:
  replicas: 1
  selector: {matchLabels: {app: driver}}
  template:
    metadata:
      labels: {app: driver, spark-role: driver, spark-app-selector: spark-1}
    spec:
      containers:
      - {name: main, image: example.com/driver:1, resources: {requests: {cpu: "2"}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: executor}
spec:
  replicas: 4
  selector: {matchLabels: {app: executor}}
  template:
    metadata:
      labels: {app: executor, spark-role: executor, spark-app-selector: spark-1}
    spec:
      containers:
      - {name: main, image: example.com/executor:1, resources: {limits: {nvidia.com/gpu: 1}}}
