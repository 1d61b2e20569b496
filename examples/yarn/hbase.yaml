apiVersion: apps/v1
kind: Deployment
metadata: {name: zk}
spec:
  replicas: 3
  selector: {matchLabels: {app: zk}}
  template:
    metadata:
      labels: {app: zk, stack: hbase}
      annotations: {heddle.dev/tags: zk}
    spec:
      containers:
      - {name: main, image: example.com/zk:1, resources: {requests: {cpu: "2"}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: hbase}
spec:
  replicas: 5
  selector: {matchLabels: {app: hbase}}
  template:
    metadata:
      labels: {app: hbase, stack: hbase}
      annotations: {heddle.dev/tags: hbase}
    spec:
      containers:
      - {name: main, image: example.com/hbase:1, resources: {requests: {cpu: "2"}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: spark}
spec:
  replicas: 7
  selector: {matchLabels: {app: spark}}
  template:
    metadata:
      labels: {app: spark, stack: hbase}
      annotations: {heddle.dev/tags: spark}
    spec:
      containers:
      - {name: main, image: example.com/spark:1, resources: {requests: {cpu: "2"}}}
