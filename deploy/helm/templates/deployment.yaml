{{- $gpu := eq .Values.device "cuda" }}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- $tolerations := .Values.tolerations | default list }}
{{- if $gpu }}
{{- $resources = mergeOverwrite $resources (dict "limits" (dict .Values.gpuResource 1)) }}
{{- $tolerations = append $tolerations (dict "key" "nvidia.com/gpu" "operator" "Exists" "effect" "NoSchedule") }}
{{- end }}
{{- $secrets := dict "tokens" (include "gemmserve.tokenSecret" .) "tls" .Values.tls.secret "client-ca" .Values.tls.clientCaSecret }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gemmserve.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "gemmserve.selector" . | nindent 6 }}
  # A rollout that had to add a pod first would wait for ever on a cluster with no spare GPU.
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: {{ .Values.maxUnavailable }}
  # Cluster DNS is cached for up to 30 s, and clients must find a new pod before the next old one goes.
  minReadySeconds: 30
  template:
    metadata:
      labels:
        {{- include "gemmserve.selector" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      # They would put variables named GEMMSERVE_* in the server's environment.
      enableServiceLinks: false
      # The sleep below, then the 20 s that accepted work gets.
      terminationGracePeriodSeconds: 35
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "runtimeClassName" "nodeSelector" "affinity" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      {{- with $tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "gemmserve.selector" . | nindent 14 }}
      containers:
        - name: gemmserve
          image: {{ required "set image to the one that you built from deploy/Dockerfile and pushed" .Values.image | quote }}
          env:
            {{- range $name, $value := mergeOverwrite (include "gemmserve.env" . | fromYaml) (.Values.env | default dict) }}
            - name: {{ $name | quote }}
              {{- /* quote alone would write a large number with an exponent. */}}
              value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: health, containerPort: 50052}
            - {name: metrics, containerPort: 9464}
          resources: {{ toJson $resources }}
          # The health port is plaintext, so these work with TLS and client certificates too.
          startupProbe:
            grpc: {port: 50052}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150 # A GPU newer than the kernels compiles them first.
          readinessProbe:
            grpc: {port: 50052}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: 50052}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep: {seconds: 5} # For the pod to leave the Service before it refuses calls.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: store, mountPath: /var/lib/gemmserve, readOnly: {{ .Values.store.readOnly }}}
            {{- range $name, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $name }}, mountPath: /etc/gemmserve/{{ $name }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        - name: store
          persistentVolumeClaim:
            claimName: {{ .Values.store.existingClaim | default (include "gemmserve.name" .) | quote }}
            readOnly: {{ .Values.store.readOnly }}
        {{- range $name, $secret := $secrets }}
        {{- if $secret }}
        - name: {{ $name }}
          secret:
            secretName: {{ $secret | quote }}
            {{- if eq $name "client-ca" }}
            items: [{key: ca.crt, path: ca.crt}] # The Secret may also hold the CA's key.
            {{- end }}
        {{- end }}
        {{- end }}
