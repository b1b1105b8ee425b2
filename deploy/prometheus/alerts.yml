groups:
  - name: bayes-stream
    rules:
      # Two points is about the noise in "recent" accuracy. A baseline above 98% leaves no room
      # for them, and a model needs some labels before it can be judged. Hypotheses about a rate
      # are not meant to beat the baseline.
      - alert: AccuracyNearBaseline
        expr: |
          bayes_stream_recent_accuracy_ratio < bayes_stream_recent_majority_accuracy_ratio + 0.02
          and bayes_stream_recent_accuracy_ratio < 0.98
          and bayes_stream_scored_total > 500
          unless on (job, instance, key) bayes_stream_posterior_ratio
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The model does no better than always naming the commonest class.
          action: Check that the text and label fields still mean what they did. `bayes-stream report` shows when it began.

      # Each alarm has already passed a strict test, so one is enough. increase() would take the
      # fall when a key is dropped for a restart.
      - alert: Drift
        expr: bayes_stream_drift_alarms_total{signal!="field"} > min_over_time(bayes_stream_drift_alarms_total[30m])
        labels: {severity: warning}
        annotations:
          summary: The stream has changed.
          action: See which classes and words moved with `bayes-stream report`. If the change is real, send labels and the model will follow; if not, mend the producer.

      # A field's series is born with its first alarm.
      - alert: FieldChanged
        expr: |
          bayes_stream_field_alarms_total > bayes_stream_field_alarms_total offset 30m
          or (bayes_stream_field_alarms_total unless bayes_stream_field_alarms_total offset 30m)
        labels: {severity: warning}
        annotations:
          summary: "The field {{ $labels.field }} has changed or gone missing."
          action: Ask its producer about units, names and blanks. `bayes-stream report` has the values before and after.

      # These two are for the job as a whole, since one tenant may well be quiet. The backlog is known
      # for a local job's files. For other input, a stuck job raises only the second.
      - alert: JobStuck
        expr: |
          time() - max without (key) (bayes_stream_last_commit_timestamp_seconds) > 5 * 60
          and min_over_time(bayes_stream_backlog_bytes[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Input is waiting, and nothing has been committed for 5 minutes.
          action: Restart the job, which goes on from its last commit, and read its log.

      - alert: StreamStalled
        expr: |
          time() - max without (key) (bayes_stream_last_commit_timestamp_seconds) > 15 * 60
          unless bayes_stream_backlog_bytes > 0
        labels: {severity: critical}
        annotations:
          summary: Nothing has been committed for 15 minutes, and no input is known to be waiting.
          action: Check the producer. If the input is a topic, check its lag too.

      - alert: NoReports
        expr: bayes_stream_keys == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The folder has no key with a model, so no other alert can fire.
          action: Check the folder that the exporter was given, and that the job has accepted a record.

      - alert: MetricsMissing
        expr: up{job="bayes-stream"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The job or its exporter does not answer, so no other alert can fire.
          action: Start it again. With --metrics-port, the job itself is down.

      # In records: three times the usual wait for a label, plus thirty of the usual gaps between
      # labels. A key that has had none has no usual wait, and gets six hours.
      - alert: LabelsNotArriving
        expr: |
          bayes_stream_records_since_label > 100 + 3 * bayes_stream_label_lag_records
            + 30 * (bayes_stream_records_total - bayes_stream_records_since_label) / bayes_stream_labels_total
          or (bayes_stream_labels_total == 0 and bayes_stream_records_total offset 6h > 100)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Records arrive but labels do not, so the model is not learning.
          action: Check the source of labels. If pending labels are rising, their ids or keys do not match the records'. Watch estimated accuracy meanwhile.

      # For the job as a whole, since a record that cannot be read has no key. A series may be born
      # with a burst, which rate() would miss.
      - record: bayes_stream:rejected:rise10m
        expr: |
          sum without (key, reason) (
            clamp_min(bayes_stream_rejected_total - bayes_stream_rejected_total offset 10m, 0)
            or bayes_stream_rejected_total and on (job, instance) bayes_stream_keys offset 10m
            or increase(bayes_stream_rejected_total[10m])
          )
      - alert: RecordsRejected
        expr: |
          bayes_stream:rejected:rise10m > 0.01 * (
            sum without (key) (increase(bayes_stream_records_total[10m])) or 0 * bayes_stream_keys
          )
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: More than one record in a hundred is rejected.
          action: &mend Read why with `bayes-stream cat DIR/rejected`, mend the producer, and send those records again.

      - alert: EverythingRejected
        expr: |
          sum without (key, reason) (increase(bayes_stream_rejected_total[1m])) > 20
          unless sum without (key) (increase(bayes_stream_records_total[1m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Records keep coming, and every one is rejected.
          action: *mend

      # A labelled record whose text has another name looks like a label, and waits for its record.
      - alert: KeyNotUnderstood
        expr: |
          sum without (reason) (increase(bayes_stream_rejected_total{key!=""}[2m]))
            + clamp_min(delta(bayes_stream_pending_labels[2m]), 0)
          > 20 + 10 * increase(bayes_stream_records_total[2m])
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Nearly all that {{ $labels.key }} sends is rejected, or is a label with no record."
          action: See whether its fields have been renamed. `bayes-stream cat DIR/rejected` names them.
