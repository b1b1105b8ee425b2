# The exporter, Prometheus and Grafana for one job's folder. Grafana is at http://127.0.0.1:3000.
#   JOB_FOLDER=$PWD/out/tickets docker compose -f deploy/compose.yml up
services:
  exporter:
    build: {context: .., dockerfile: deploy/Dockerfile}
    entrypoint: [bayes-stream, exporter, /job, --port, "9464", --host, 0.0.0.0]
    volumes: ["${JOB_FOLDER:?set JOB_FOLDER to the job's --out folder}:/job:ro"]
  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro"]
  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/dashboard.json
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/datasource.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/provider.yml:ro
      - ./grafana/dashboard.json:/dashboards/dashboard.json:ro
