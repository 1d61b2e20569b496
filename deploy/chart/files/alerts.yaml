groups:
- name: heddle
  rules:
  - alert: HeddleHasNoLeader
    expr: absent(heddle_leader == 1)
    for: 2m
    labels: {severity: critical}
    annotations: {summary: "No Heddle operator holds the Lease, so its pods are not being scheduled."}
  - alert: HeddleResourceNotReady
    expr: sum by (kind) (heddle_resources_not_ready) > 0
    for: 30m
    labels: {severity: warning}
    annotations: {summary: "A {{ $labels.kind }} is not Ready. `heddle status` says why."}
  - alert: HeddleCannotBind
    expr: sum(heddle_waiting_pods{reason="SchedulerError"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "Bindings or plugins keep failing."}
  - alert: HeddleFaults
    expr: sum by (stage) (increase(heddle_faults_total{stage!="plugin"}[15m])) > 0
    labels: {severity: warning}
    annotations: {summary: "Heddle has failed on a job, object or round ({{ $labels.stage }}). Its log has the cause."}
  - alert: HeddleApiErrors
    expr: sum(rate(heddle_api_errors_total{code!="409"}[5m])) > 1
    for: 10m
    labels: {severity: warning}
    annotations: {summary: "Heddle's requests to the API server keep failing."}
  - alert: HeddleLoopLags
    expr: histogram_quantile(0.9, sum by (le) (rate(heddle_loop_lag_seconds_bucket[5m]))) > 1
    for: 10m
    labels: {severity: warning}
    annotations: {summary: "Heddle is short of CPU, and may lose its Lease."}
