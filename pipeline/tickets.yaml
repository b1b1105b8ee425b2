# The transforms in Beam YAML. It needs the package's `yaml` extra.
#   python -m apache_beam.yaml.main --yaml_pipeline_file=pipeline/tickets.yaml --runner=FnApiRunner

providers:
  - type: python
    config: {}
    transforms:
      PredictAndLearn: bayes_stream.job.yaml.PredictAndLearn
      WritePredictions: bayes_stream.job.yaml.WritePredictions
      WriteReports: bayes_stream.job.yaml.WriteReports
      WriteRejected: bayes_stream.job.yaml.WriteRejected

pipeline:
  transforms:
    - type: ReadFromJson
      config:
        path: pipeline/samples/tickets.jsonl
    - type: PredictAndLearn
      input: ReadFromJson
      config:
        model: {kind: auto}
        key: key
        checkpoint: out/yaml/checkpoint
    - type: WritePredictions
      input: PredictAndLearn.predictions
      config: {path: out/yaml/predictions}
    - type: WriteReports
      input: PredictAndLearn.reports
      config: {path: out/yaml/reports}
    - type: WriteRejected
      input: PredictAndLearn.rejected
      config: {path: out/yaml/rejected}

    # Predictions are rows, so Beam's own transforms can route them.
    - type: Filter
      name: Unsure
      input: PredictAndLearn.predictions
      config:
        language: python
        keep: confidence is None or confidence < 0.5
    - type: WritePredictions
      name: ForReview
      input: Unsure
      config: {path: out/yaml/unsure}
