# Which operator runs the pods of a DynamoGraphDeployment (DGD).
#   standalone: this operator. It installs its own DGD CRD if the cluster has none.
#   companion:  NVIDIA's operator. This operator then only writes limits into DGDs.
#   auto:       the operator that owns the DGD CRD, even if that changes later.
operatingMode: auto

# The namespaces to watch, which must exist. The operator gets no rights in other namespaces.
# Empty: all namespaces. Cluster policies work only if this is empty.
watchNamespaces: []

# No image is published yet. Build this image and `engineImage`, and push them to your own
# registry (docs/reference/install.md).
image:
  repository: localhost/dgd-admission
  # Empty: the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Standalone mode: the image for components that name no image. A running pool keeps the image
# that it started with, so changing this value restarts nothing.
engineImage: localhost/dgd-admission-engine:1.7.0.dev20261026

# Standalone mode: the guard, a stock HAProxy in each frontend pod. It hides the admin API, adds
# Retry-After to refusals, and lets a pod be replaced without failing a request. A frontend takes
# these values at its next rollout, so changing them restarts nothing.
frontendGuard:
  enabled: true
  # HAProxy 2.6 or later, with sh, grep and sleep. It is pulled with the frontend's pull secrets.
  image: docker.io/library/haproxy:3.2.27-alpine
  # Set this to null if the platform assigns the user id, as OpenShift does.
  runAsUser: 99

# Every replica answers webhooks. Only the leader, which is elected by a Lease, reconciles.
replicas: 2

webhook:
  # With Ignore, DGDs and policies are accepted unchecked while no replica answers. The webhook
  # that injects limits in companion mode always uses Fail, because an apply that bypassed it
  # would remove the limits.
  failurePolicy: Fail
  timeoutSeconds: 10
  certificate:
    # operator:    the operator makes and renews the certificate.
    # certManager: cert-manager issues the certificate.
    # secret:      you keep tls.crt, tls.key and ca.crt in the Secret `secretName`.
    source: operator
    secretName: ""
    # The issuer for certManager, such as {kind: ClusterIssuer, name: internal}. It must set ca.crt.
    # Empty: the chart makes a CA of its own.
    issuerRef: {}

# The Prometheus that the tuning modes Recommend and Apply read. Live does not need it.
prometheus:
  url: ""
  # Secrets in the operator's namespace, with a bearer token and with a CA bundle.
  tokenSecret: {name: "", key: token}
  caSecret: {name: "", key: ca.crt}
  # Headers for every query, such as {X-Scope-OrgID: team}. They are visible in the pod's spec.
  headers: {}

# podMonitors and alerts need the Prometheus Operator's CRDs (docs/reference/monitoring.md).
monitoring:
  # Scrape the operator, and the frontends and workers of DGDs.
  podMonitors: {enabled: false, interval: 5s}
  alerts: {enabled: false}
  # A ConfigMap with a dashboard, for Grafana's sidecar to load.
  dashboard: {enabled: false}
  # The labels by which Prometheus selects these objects, such as {release: kube-prometheus-stack}.
  labels: {}

crds:
  # Install and upgrade the policies' CRDs with the chart.
  enabled: true
  # Keep the CRDs, and so every policy, when the chart is uninstalled.
  keep: true

rbac:
  # Let the built-in roles `view`, `edit` and `admin` cover policies.
  aggregate: true

# A hook that makes an install or upgrade wait until the API server reaches the webhook.
startupCheck:
  enabled: true
  timeoutSeconds: 240

# A hook that runs after an uninstall. It restores the frontends' original thresholds, and removes
# the drain label from workers (docs/upgrade.md). Helm waits at most 30 s longer than this timeout.
cleanup:
  enabled: true
  timeoutSeconds: 60

# Keeps one replica running during node drains. It is created only with two or more replicas.
podDisruptionBudget:
  enabled: true

log:
  level: info
  format: json

resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 512Mi}

# On OpenShift, set runAsUser and runAsGroup to null. The DGDs need a setting too: see docs/reference/install.md.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
# Empty: the replicas prefer different nodes.
topologySpreadConstraints: []

# More flags for `dgd-admission run`, and more variables for its container.
extraArgs: []
extraEnv: []

# The name of the release's objects. Empty: made from the release's name.
fullnameOverride: ""
