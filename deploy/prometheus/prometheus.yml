global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: bayes-stream
    static_configs:
      - targets: ["exporter:9464"]
