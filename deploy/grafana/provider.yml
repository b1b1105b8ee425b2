apiVersion: 1
providers:
  - name: bayes-stream
    type: file
    options:
      path: /dashboards
