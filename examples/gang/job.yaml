apiVersion: batch/v1
kind: Job
metadata: {name: pretrain}
spec:
  completionMode: Indexed
  completions: 6
  parallelism: 6
  template:
    metadata: {labels: {workload: training}}
    spec:
      restartPolicy: Never
      containers:
      - name: worker
        image: example.com/train:1
        resources: {requests: {cpu: "32", memory: 256Gi}, limits: {nvidia.com/gpu: 4}}
