{{- if not .Values.tokens.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "gemmserve.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "gemmserve.metadata" . | nindent 2 }}
data:
  {{- range $key := list "token" "admin-token" }}
  {{ $key }}: {{ get $kept $key | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
{{- end }}
