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
      - {series: 'bayes_stream_recent_accuracy_ratio{key="rates"}', values: 0.95x30}
      - {series: 'bayes_stream_recent_majority_accuracy_ratio{key="rates"}', values: 0.95x30}
      - {series: 'bayes_stream_scored_total{key="rates"}', values: 900x30}
      - {series: 'bayes_stream_posterior_ratio{key="rates", hypothesis="low"}', values: 1x30}
    promql_expr_test:
      - expr: &firing count by (alertname, key, job) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="AccuracyNearBaseline", key="poor"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'bayes_stream_drift_alarms_total{key="moved"}', values: 0x10 1x60}
      - {series: 'bayes_stream_drift_alarms_total{key="steady"}', values: 3x70}
      - {series: 'bayes_stream_drift_alarms_total{key="__other__"}', values: 5x10 2x60}
      - {series: 'bayes_stream_field_alarms_total{key="table", field="age"}', values: _x10 1x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="Drift", key="moved"}', value: 1}
          - {labels: '{alertname="FieldChanged", key="table"}', value: 1}
      - {expr: *firing , eval_time: 60m, exp_samples: []}

  - interval: 1m
    input_series:
      - {series: 'bayes_stream_last_commit_timestamp_seconds{job="stuck", key="a"}', values: 0x30}
      - {series: 'bayes_stream_backlog_bytes{job="stuck"}', values: 0+9000x30}
      - {series: 'bayes_stream_last_commit_timestamp_seconds{job="starved", key="a"}', values: 0x30}
      - {series: 'bayes_stream_backlog_bytes{job="starved"}', values: 0x30}
      - {series: 'bayes_stream_backlog_bytes{job="live"}', values: 500x30}
      - {series: 'bayes_stream_keys{job="wrong folder"}', values: 0x30}
      - {series: 'bayes_stream_last_commit_timestamp_seconds{job="live", key="a"}', values: 0x30}
      - {series: 'bayes_stream_last_commit_timestamp_seconds{job="live", key="b"}', values: 0+60x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="JobStuck", job="stuck"}', value: 1}
          - {labels: '{alertname="StreamStalled", job="starved"}', value: 1}
          - {labels: '{alertname="NoReports", job="wrong folder"}', value: 1}

  - interval: 1m
    input_series:
      - {series: 'up{job="bayes-stream"}', values: 1x5 0 1x5 0x20}
    promql_expr_test:
      - {expr: *firing , eval_time: 14m, exp_samples: []}
      - expr: *firing
        eval_time: 25m
        exp_samples: [{labels: '{alertname="MetricsMissing", job="bayes-stream"}', value: 1}]

  # Five records a second, whose labels stop: they were a minute late, and an hour late.
  - interval: 1m
    input_series:
      - {series: 'bayes_stream_records_total{key="prompt"}', values: &many 90000+300x240}
      - {series: 'bayes_stream_records_total{key="slow"}', values: *many }
      - {series: 'bayes_stream_labels_total{key="prompt"}', values: 70000x240}
      - {series: 'bayes_stream_labels_total{key="slow"}', values: 70000x240}
      - {series: 'bayes_stream_records_since_label{key="prompt"}', values: &rising 0+300x240}
      - {series: 'bayes_stream_records_since_label{key="slow"}', values: *rising }
      - {series: 'bayes_stream_label_lag_records{key="prompt"}', values: 300x240}
      - {series: 'bayes_stream_label_lag_records{key="slow"}', values: 18000x240}
    promql_expr_test:
      - expr: *firing
        eval_time: 7m
        exp_samples: [&prompt {labels: '{alertname="LabelsNotArriving", key="prompt"}', value: 1}]
      - expr: *firing
        eval_time: 190m
        exp_samples: [*prompt , {labels: '{alertname="LabelsNotArriving", key="slow"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'bayes_stream_records_total{job="dirty", key="a"}', values: 0+1000x30}
      - {series: 'bayes_stream_records_total{job="clean", key="a"}', values: 0+1000x30}
      - {series: 'bayes_stream_records_total{job="burst", key="a"}', values: 0+300x30}
      - {series: 'bayes_stream_keys{job="burst"}', values: 1x30}
      - {series: 'bayes_stream_rejected_total{job="dirty", reason="malformed"}', values: 0+50x30}
      - {series: 'bayes_stream_rejected_total{job="clean", reason="malformed"}', values: 0+1x30}
      - {series: 'bayes_stream_rejected_total{job="burst", reason="malformed"}', values: _x16 5000x14}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RecordsRejected", job="dirty"}', value: 1}
          - {labels: '{alertname="RecordsRejected", job="burst"}', value: 1}

  # From the tenth minute every record is broken; and in another job, one tenant's text is renamed.
  - interval: 15s
    input_series:
      - {series: 'bayes_stream_records_total{job="broken", key="a"}', values: &stops 0+75x40 3000x40}
      - {series: 'bayes_stream_rejected_total{job="broken", reason="malformed"}', values: _x41 75+75x40}
      - {series: 'bayes_stream_records_total{job="renamed", key="a"}', values: *stops }
      - {series: 'bayes_stream_records_total{job="renamed", key="b"}', values: 0+75x80}
      - {series: 'bayes_stream_rejected_total{job="renamed", key="a", reason="no_features"}', values: 0x80}
      - {series: 'bayes_stream_pending_labels{job="renamed", key="a"}', values: 0x40 75+75x40}
    promql_expr_test:
      - {expr: *firing , eval_time: 10m, exp_samples: []}
      - expr: count by (alertname, job) (ALERTS{alertstate="firing", severity="critical"})
        eval_time: 12m
        exp_samples: [{labels: '{alertname="EverythingRejected", job="broken"}', value: 1}]
      - expr: count by (alertname, key) (ALERTS{alertstate="firing", job="renamed"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="KeyNotUnderstood", key="a"}', value: 1}]
