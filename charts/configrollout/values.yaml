# The operator's flags, in camelCase.

# auto restarts stale Pods, manual waits for approval, and observe only reports. In observe mode the
# operator has no RBAC permission to restart Pods.
mode: auto
# The namespaces to watch, using Roles instead of a ClusterRole. Empty watches all namespaces.
namespaces: []
# Follow Secrets too, which grants permission to read them. Defaults to reloaderAnnotations.
secrets: null
# Follow every source that a workload uses, with no annotation.
followAll: false
# Honour Reloader's annotations.
reloaderAnnotations: false
# How long a source must be unchanged before a restart begins.
settle: 2s
# The kubelets' syncFrequency.
kubeletSyncPeriod: 60s
# How long a restart may make no progress, for workloads without progressDeadlineSeconds.
progressDeadline: 10m
# The maximum number of concurrent workload restarts. 0 is unlimited.
maxConcurrent: 20
leaderElect: true
# Defaults to the release's full name.
leaseName: ""
# The address for probes and metrics. On an IPv6-only cluster, use "[::]:8080".
listen: 0.0.0.0:8080
logFormat: text
logLevel: info

# The default is the image that `make image` builds. `digest` takes precedence over `tag`, which
# defaults to the chart's appVersion.
image:
  repository: configrollout
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# More than one adds warm standbys, spread over nodes, and a PodDisruptionBudget.
replicas: 1
# The memory request is enough for 30,000 Pods. The limit is three times the usage for 150,000.
resources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    memory: 256Mi
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
# Added to every object, Pods included.
extraLabels: {}
fullnameOverride: ""

crd:
  # Upgrades update the CRD, and uninstalling keeps it. A CRD that another release or tool installed
  # is not modified.
  install: true
rbac:
  # Add ConfigRollouts to the default view, edit and admin ClusterRoles. Defaults to true unless
  # `namespaces` is set.
  aggregate: null

# These two need the Prometheus Operator's CRDs. `labels` is what your Prometheus selects on.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  staleAfterSeconds: 3600
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
grafanaDashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
networkPolicy:
  enabled: false
  # NetworkPolicy peers that may read metrics. Empty allows all peers.
  metricsFrom: []
  # The only ports that the operator may connect to.
  apiServerPorts: [443, 6443]
