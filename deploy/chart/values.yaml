image:
  repository: heddle   # build it from the Dockerfile, and push it where your nodes can pull it
  tag: ""              # empty is the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# The operator's configuration: see docs/configuration.md.
config: {}
logLevel: info

operator:
  replicas: 2
  resources: {requests: {cpu: 500m, memory: 512Mi}}
  nodeSelector: {}
  tolerations: []      # besides those for Heddle's own taints

webhook:
  replicas: 2
  resources: {requests: {cpu: 100m, memory: 192Mi}}
  nodeSelector: {}
  tolerations: []

agent:
  enabled: false
  interval: 60
  # Programs that print attributes, by file name.
  scripts: {}
  # Paths of files that hold attributes, in the volumes below. A hostPath volume needs the privileged Pod Security profile.
  files: []
  volumes: []
  volumeMounts: []
  resources: {requests: {cpu: 10m, memory: 80Mi}}
  nodeSelector: {}
  tolerations: [{operator: Exists}]

monitoring:
  serviceMonitor: false    # these two need the Prometheus operator
  alerts: false
  grafanaDashboard: false  # a ConfigMap for Grafana's sidecar
  labels: {}               # for all three
