apiVersion: 1
providers:
  - name: gemmserve
    type: file
    options:
      path: /etc/grafana/dashboards
