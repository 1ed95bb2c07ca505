# gemmserve on one GPU, with Prometheus and Grafana. Use compose.sh, which first makes the secrets.
name: gemmserve

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local} # It rotates, unlike the default.

services:
  gemmserve:
    <<: *confined
    image: gemmserve
    pull_policy: build
    platform: linux/amd64
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      GEMMSERVE_TOKEN_FILE: /run/secrets/token
      GEMMSERVE_ADMIN_TOKEN_FILE: /run/secrets/admin-token
    secrets: [token, admin-token]
    ports: ["127.0.0.1:${GEMMSERVE_PORT:-50051}:50051"]
    volumes: ["store:/var/lib/gemmserve"]
    stop_grace_period: 30s # Accepted work gets 20 s.
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["${GEMMSERVE_GPU:-0}"]
              capabilities: [gpu]

  prometheus:
    <<: *confined
    image: docker.io/prom/prometheus:v3.5.0
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./prometheus/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./helm/monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: docker.io/grafana/grafana:12.3.1
    secrets: [grafana-password]
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    tmpfs: [/tmp]
    volumes:
      - ./grafana/grafana.ini:/etc/grafana/grafana.ini:ro
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/gemmserve.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/gemmserve.yaml:ro
      - ./helm/monitoring/dashboard.json:/etc/grafana/dashboards/gemmserve.json:ro
      - grafana:/var/lib/grafana

secrets:
  token: {file: ./secrets/token}
  admin-token: {file: ./secrets/admin-token}
  grafana-password: {file: ./secrets/grafana-password}

volumes:
  store:
  prometheus:
  grafana:
