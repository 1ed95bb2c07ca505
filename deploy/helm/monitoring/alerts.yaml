# Prometheus's alert rules, for Compose and the chart. The chart narrows each job="gemmserve" to its own release.
groups:
  - name: gemmserve
    rules:
      - alert: GemmserveDown
        expr: max by (job, namespace) (up{job="gemmserve"}) == 0 or absent(up{job="gemmserve"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of gemmserve answers.
          action: Read the server's log, whose last line says why it stopped. In Kubernetes, look for pods that wait for a GPU or the store.

      - alert: GemmserveReplicaDown
        expr: up{job="gemmserve"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          action: Read its log, and run nvidia-smi on its host.

      # The server exits when it loses its GPU, so its last errors may never be scraped.
      - alert: GemmserveRestarting
        expr: resets(exposer_scrapes_total{job="gemmserve"}[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} restarted {{ $value }} times in 30 minutes."
          action: If its log says that the device is lost, look for Xid errors in the host's dmesg. If it was killed, raise its memory limit.

      - alert: GemmserveFailing
        expr: sum without (method, code) (increase(gemmserve_requests_total{job="gemmserve",code=~"INTERNAL|UNKNOWN"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} failed requests through its own fault."
          action: Read its log, and check its GPU and the store's disk.

      - alert: GemmserveOverloaded
        expr: >-
          sum without (method, code) (rate(gemmserve_requests_total{job="gemmserve",code=~"UNAVAILABLE|DEADLINE_EXCEEDED"}[5m]))
          / sum without (method, code) (rate(gemmserve_requests_total{job="gemmserve"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses or times out {{ $value | humanizePercentage }} of its requests."
          action: Add replicas. If the device is not busy, raise --staging-mib instead.

      - alert: GemmserveQueueSlow
        expr: histogram_quantile(0.99, rate(gemmserve_stage_duration_seconds_bucket{job="gemmserve",stage="queue"}[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 queue time of {{ $labels.instance }} is {{ $value | humanizeDuration }}."
          action: Add replicas, or send bulk work with low priority. If weights are being evicted, see to that first.

      - alert: GemmserveStagingFull
        expr: >-
          avg_over_time(gemmserve_staging_used_bytes{job="gemmserve"}[5m])
          / gemmserve_staging_capacity_bytes{job="gemmserve"} > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The pinned pool of {{ $labels.instance }} is {{ $value | humanizePercentage }} full."
          action: Raise --staging-mib and the memory limit with it, or look for clients that read their replies slowly.

      - alert: GemmserveWeightsThrashing
        expr: >-
          rate(gemmserve_weight_evictions_total{job="gemmserve"}[5m])
          / (rate(gemmserve_weight_hits_total{job="gemmserve"}[5m]) + rate(gemmserve_weight_loads_total{job="gemmserve"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} evicts weights for {{ $value | humanizePercentage }} of its requests."
          action: Raise --weights-mib, store the weights in 16 bits, or split them over separate fleets. More replicas do not help.

      - alert: GemmserveGpuMemoryFull
        expr: gemmserve_gpu_memory_used_bytes{job="gemmserve"} / gemmserve_gpu_memory_capacity_bytes{job="gemmserve"} > 0.95
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The GPU memory of {{ $labels.instance }} is {{ $value | humanizePercentage }} full."
          action: Look for other processes with nvidia-smi, or lower --weights-mib.

      # Replicas share the store, so this is one alert for all of them.
      - alert: GemmserveStoreFull
        expr: max by (job, namespace) (gemmserve_store_used_bytes{job="gemmserve"} / gemmserve_store_limit_bytes{job="gemmserve"}) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The store is {{ $value | humanizePercentage }} full."
          action: Remove weights with gemmctl rm, grow the volume, or raise --store-mib.

      - alert: GemmserveCredentialsRefused
        expr: rate(gemmserve_access_refusals_total{job="gemmserve"}[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing credentials."
          action: Look for a client with an old token, or one that changes the store without the admin token.

      - alert: GemmserveCertificateExpiring
        expr: (gemmserve_tls_certificate_expiry_timestamp_seconds{job="gemmserve"} > 0) - time() < 7 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}."
          action: Replace the certificate and key files, which needs no restart. If they are new already, the log says why they were not taken.
