# promtool test rules deploy/prometheus/alerts_test.yml
# Each test has one series that should fire and others that should not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'bayes_stream_recent_accuracy_ratio{key="poor"}', values: 0.41x30}
      - {series: 'bayes_stream_recent_accuracy_ratio{key="good"}', values: 0.8x30}
      - {series: 'bayes_stream_recent_accuracy_ratio{key="new"}', values: 0.41x30}
      - {series: 'bayes_stream_recent_majority_accuracy_ratio{key="poor"}', values: 0.4x30}
      - {series: 'bayes_stream_recent_majority_accuracy_ratio{key="good"}', values: 0.4x30}
      - {series: 'bayes_stream_recent_majority_accuracy_ratio{key="new"}', values: 0.4x30}
      - {series: 'bayes_stream_scored_total{key="poor"}', values: 900x30}
      - {series: 'bayes_stream_scored_total{key="good"}', values: 900x30}
      - {series: 'bayes_stream_scored_total{key="new"}', values: 20x30}
    promql_expr_test:
      - expr: &firing count by (alertname, key, job) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="AccuracyNearBaseline", key="poor"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'bayes_stream_drift_alarms_total{key="moved"}', values: 0x10 1x60}
      - {series: 'bayes_stream_drift_alarms_total{key="steady"}', values: 3x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="Drift", key="moved"}', value: 1}]
      - {expr: *firing , eval_time: 60m, exp_samples: []}

  - interval: 1m
    input_series:
      - {series: 'bayes_stream_last_commit_timestamp_seconds{job="stuck", key="a"}', values: 0x30}
      - {series: 'bayes_stream_last_commit_timestamp_seconds{job="live", key="a"}', values: 0x30}
      - {series: 'bayes_stream_last_commit_timestamp_seconds{job="live", key="b"}', values: 0+60x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="StreamStalled", job="stuck"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'up{job="bayes-stream"}', values: 1x5 0 1x5 0x20}
    promql_expr_test:
      - {expr: *firing , eval_time: 14m, exp_samples: []}
      - expr: *firing
        eval_time: 25m
        exp_samples: [{labels: '{alertname="MetricsMissing", job="bayes-stream"}', value: 1}]

  - interval: 5m
    input_series:
      - {series: 'bayes_stream_records_total{key="starved"}', values: 0+50x100}
      - {series: 'bayes_stream_records_total{key="fed"}', values: 0+50x100}
      - {series: 'bayes_stream_records_total{key="idle"}', values: 9x100}
      - {series: 'bayes_stream_labels_total{key="starved"}', values: 7x100}
      - {series: 'bayes_stream_labels_total{key="fed"}', values: 0+1x100}
      - {series: 'bayes_stream_labels_total{key="idle"}', values: 7x100}
    promql_expr_test:
      - expr: *firing
        eval_time: 8h
        exp_samples: [{labels: '{alertname="LabelsNotArriving", key="starved"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'bayes_stream_records_total{job="dirty", key="a"}', values: 0+1000x30}
      - {series: 'bayes_stream_records_total{job="clean", key="a"}', values: 0+1000x30}
      - {series: 'bayes_stream_rejected_total{job="dirty", reason="malformed"}', values: 0+50x30}
      - {series: 'bayes_stream_rejected_total{job="clean", reason="malformed"}', values: 0+1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="RecordsRejected", job="dirty"}', value: 1}]
