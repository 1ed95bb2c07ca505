# Values for the prometheus-adapter chart, which gives the autoscaler each pod's mean queue time.
rules:
  custom:
    - seriesQuery: gemmserve_stage_duration_seconds_count{stage="queue",namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name:
        as: gemmserve_queue_seconds
      # The floor under the rate makes an idle pod 0 rather than NaN, and keeps one cold request from counting as load.
      metricsQuery: >-
        sum by (<<.GroupBy>>) (rate(gemmserve_stage_duration_seconds_sum{stage="queue",<<.LabelMatchers>>}[2m]))
        / clamp_min(sum by (<<.GroupBy>>) (rate(<<.Series>>{stage="queue",<<.LabelMatchers>>}[2m])), 1)
