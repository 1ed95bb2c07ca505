# Compose's Prometheus. The interval is also in grafana/datasources.yaml.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: gemmserve
    static_configs:
      - targets: ["gemmserve:9464"]
