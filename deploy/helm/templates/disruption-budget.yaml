apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "gemmserve.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  # A pod whose GPU has failed must not hold up the drain of its node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "gemmserve.selector" . | nindent 6 }}
