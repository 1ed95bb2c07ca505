{{- define "gemmserve.name" -}}
{{- ternary .Release.Name (printf "%s-gemmserve" .Release.Name) (contains "gemmserve" .Release.Name) -}}
{{- end }}

{{- define "gemmserve.selector" -}}
app.kubernetes.io/name: gemmserve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* It ends with the labels, so that a caller can add more. */}}
{{- define "gemmserve.metadata" -}}
name: {{ include "gemmserve.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "gemmserve.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
  helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{- define "gemmserve.tokenSecret" -}}
{{- .Values.tokens.existingSecret | default (include "gemmserve.name" .) -}}
{{- end }}

{{/* The server's variables, as a map. The image sets the other addresses and the store. */}}
{{- define "gemmserve.env" -}}
GEMMSERVE_DEVICE: {{ .Values.device }}
GEMMSERVE_HEALTH_LISTEN: 0.0.0.0:50052
{{- /* Clients look for new pods when a connection ends, which must be sooner than the autoscaler's next step. */}}
GEMMSERVE_CONNECTION_AGE_SECONDS: 60
GEMMSERVE_TOKEN_FILE: /etc/gemmserve/tokens/token
GEMMSERVE_ADMIN_TOKEN_FILE: /etc/gemmserve/tokens/admin-token
{{- if eq .Values.device "cpu" }}
{{- /* The server's default is half of the node's memory, which is past the pod's limit. */}}
GEMMSERVE_WEIGHTS_MIB: 4096
{{- end }}
{{- if .Values.tls.secret }}
GEMMSERVE_TLS_CERT: /etc/gemmserve/tls/tls.crt
GEMMSERVE_TLS_KEY: /etc/gemmserve/tls/tls.key
{{- end }}
{{- if .Values.tls.clientCaSecret }}
{{- $_ := required "tls.clientCaSecret needs tls.secret" .Values.tls.secret }}
GEMMSERVE_TLS_CLIENT_CA: /etc/gemmserve/client-ca/ca.crt
{{- end }}
{{- end }}
