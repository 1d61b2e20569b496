apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: heddle
  plugins:
    multiPoint:
      enabled: [{name: Retirement, weight: 3}]
  pluginConfig:
  - name: Retirement
    args: {label: example.com/retires-at}
