# The image that you built from deploy/Dockerfile and pushed, such as registry.example.com/gemmserve:0.1.0.
image: ""
imagePullSecrets: []

# Unused with autoscaling.
replicas: 2

# cuda takes one GPU for each replica, and cpu takes none.
device: cuda
# The resource that stands for one GPU, or for one MIG slice.
gpuResource: nvidia.com/gpu

# Small requests can keep 8 cores busy, so there is no CPU limit.
resources:
  requests: {cpu: 2, memory: 3Gi}
  limits: {memory: 8Gi}

# Further variables for the server, such as GEMMSERVE_STAGING_MIB: 2048.
env: {}

store:
  # A claim of your own. Without one, the chart makes a claim that outlives the release.
  existingClaim: ""
  # It must offer ReadWriteMany. Empty means the cluster's default.
  storageClass: ""
  size: 100Gi
  # ReadWriteOnce will do if every replica is on one node.
  accessMode: ReadWriteMany
  readOnly: false

tokens:
  # A Secret with the keys token and admin-token. Without one, the chart draws both, and keeps them through upgrades.
  existingSecret: ""

tls:
  # A Secret with tls.crt and tls.key, which turns TLS on.
  secret: ""
  # A Secret with ca.crt, by which clients' certificates must then be signed.
  clientCaSecret: ""

# How many replicas a node drain or a rollout may take at once.
maxUnavailable: 1

# These need the Prometheus Operator, and the dashboard needs Grafana's sidecar.
monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false
  interval: 15s
  # Labels by which your Prometheus picks its monitors and rules, such as release: kube-prometheus-stack.
  labels: {}

# This needs the ServiceMonitor, and prometheus-adapter with deploy/prometheus/adapter-values.yaml.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  # The mean queue time to aim for.
  queueMilliseconds: 5
  # If set, also the mean number of busy cores to aim for. Time spent waiting for a core is not all queue time.
  cores: 0

podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
# Some clusters, such as k3s, reach GPUs only through the class "nvidia".
runtimeClassName: ""
nodeSelector:
  kubernetes.io/arch: amd64
affinity: {}
# Added to the toleration of the GPU's own taint.
tolerations: []
