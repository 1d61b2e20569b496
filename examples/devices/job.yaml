apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: 4
  completions: 4
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
      - {name: gpus, resourceClaimTemplateName: linked-pair}
      containers:
      - name: train
        image: example.com/train:1
        resources:
          claims: [{name: gpus}]
