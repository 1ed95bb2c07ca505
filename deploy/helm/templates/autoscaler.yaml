{{- with .Values.autoscaling }}
{{- if .enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "gemmserve.metadata" $ | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "gemmserve.name" $ }}}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: {name: gemmserve_queue_seconds}
        target: {type: AverageValue, averageValue: {{ .queueMilliseconds }}m}
    {{- with .cores }}
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: "{{ . }}"}
    {{- end }}
  # Queue time grows much faster than load, and a new pod's includes loading weights. Scaling in proportion to it would
  # overshoot, so each step is small and has time to show.
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 60
      policies:
        - {type: Pods, value: 1, periodSeconds: 180}
        - {type: Percent, value: 25, periodSeconds: 180}
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}
{{- end }}
{{- end }}
