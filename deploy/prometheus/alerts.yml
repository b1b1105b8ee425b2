groups:
  - name: bayes-stream
    rules:
      # Two points is about the noise in "recent" accuracy. A baseline above 98% leaves no room
      # for them, and a model needs some labels before it can be judged.
      - alert: AccuracyNearBaseline
        expr: |
          bayes_stream_recent_accuracy_ratio < bayes_stream_recent_majority_accuracy_ratio + 0.02
          and bayes_stream_recent_accuracy_ratio < 0.98
          and bayes_stream_scored_total > 500
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The model does no better than always naming the commonest class.
          action: Check that the text and label fields still mean what they did. `bayes-stream report` shows when it began.

      # Each alarm has already passed a strict test, so one is enough.
      - alert: Drift
        expr: increase(bayes_stream_drift_alarms_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The stream has changed.
          action: See which classes and words moved with `bayes-stream report`. If the change is real, send labels and the model will follow; if not, mend the producer.

      # For the job as a whole, since one tenant may well be quiet.
      - alert: StreamStalled
        expr: time() - max without (key) (bayes_stream_last_commit_timestamp_seconds) > 15 * 60
        labels: {severity: critical}
        annotations:
          summary: Nothing has been committed for 15 minutes.
          action: Check that the job is running and that its input is growing. A restart goes on from the last commit.

      - alert: MetricsMissing
        expr: up{job="bayes-stream"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The job or its exporter does not answer, so no other alert can fire.
          action: Start it again. With --metrics-port, the job itself is down.

      # Labels often come hours late. Lengthen the window if yours come later still.
      - alert: LabelsNotArriving
        expr: |
          increase(bayes_stream_labels_total[6h]) == 0
          and increase(bayes_stream_records_total[6h]) > 100
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: Records arrive but labels do not, so the model is not learning.
          action: Check the source of labels. If pending labels are rising, their ids or keys do not match the records'. Watch estimated accuracy meanwhile.

      # For the job as a whole, since a record that cannot be read has no key.
      - alert: RecordsRejected
        expr: |
          sum without (key, reason) (rate(bayes_stream_rejected_total[10m]))
          > 0.01 * sum without (key) (rate(bayes_stream_records_total[10m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than one record in a hundred is rejected.
          action: Read why with `bayes-stream cat DIR/rejected`, mend the producer, and send those records again.
