{{- define "gemmserve.monitoringMetadata" -}}
{{- $metadata := include "gemmserve.metadata" . | fromYaml }}
{{- merge $metadata (dict "labels" (.Values.monitoring.labels | default dict)) | toYaml }}
{{- end }}

{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "gemmserve.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gemmserve.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.monitoring.interval | quote }}
{{- end }}

{{- if .Values.monitoring.alerts }}
{{- /* The operator names the job after the Service. */}}
{{- $scope := printf "job=%q,namespace=%q" (include "gemmserve.name" .) .Release.Namespace }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "gemmserve.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | replace `job="gemmserve"` $scope | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gemmserve.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  gemmserve.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
