# Who runs the pods of a DynamoGraphDeployment (DGD).
#   standalone: this operator. It installs its own DGD CRD where there is none.
#   companion:  NVIDIA's operator. This one only writes limits into DGDs.
#   auto:       whoever owns the DGD CRD, now or later.
operatingMode: auto

# Serve only these namespaces, with rights in no other. They must exist. Empty: all.
# Cluster policies need all.
watchNamespaces: []

# No image is published: build both into your own registry (docs/reference/install.md).
image:
  repository: localhost/dgd-admission
  # Empty: the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Standalone mode: the image of components that name none. A running pool keeps the one that it
# started with, so changing this restarts nothing.
engineImage: localhost/dgd-admission-engine:1.7.0.dev20261026

# Standalone mode: a stock HAProxy in each frontend pod. It keeps clients from the admin API, adds
# Retry-After to refusals, and lets a pod be replaced without failing a request. A frontend takes
# these values at its next rollout, so changing them restarts nothing.
frontendGuard:
  enabled: true
  # HAProxy 2.6 or later, with sh, grep and sleep. It is pulled with the frontend's pull secrets.
  image: docker.io/library/haproxy:3.2.27-alpine
  # null where the platform assigns the id, as OpenShift does.
  runAsUser: 99

# Every replica answers webhooks. One, the holder of a Lease, writes.
replicas: 2

webhook:
  # Ignore lets DGDs and policies pass unchecked while no replica answers. It does not open the
  # mutating webhook of companion mode, because one apply past that would strip the limits.
  failurePolicy: Fail
  timeoutSeconds: 10
  certificate:
    # operator:    the operator makes and renews the certificate.
    # certManager: the chart asks cert-manager for it.
    # secret:      you keep tls.crt, tls.key and ca.crt in the Secret `secretName`.
    source: operator
    secretName: ""
    # For certManager, such as {kind: ClusterIssuer, name: internal}. It must fill in ca.crt.
    # Empty: the chart makes a CA of its own.
    issuerRef: {}

# Where the tuner reads its metrics.
prometheus:
  url: ""
  # Secrets in the operator's namespace, with a bearer token and with a CA bundle.
  tokenSecret: {name: "", key: token}
  caSecret: {name: "", key: ca.crt}
  # Sent with every query, such as {X-Scope-OrgID: team}. They are visible in the pod's spec.
  headers: {}

# The first two need the Prometheus Operator's CRDs (docs/reference/monitoring.md).
monitoring:
  # Scrape the operator, and the frontends and workers of DGDs.
  podMonitors: {enabled: false, interval: 5s}
  alerts: {enabled: false}
  # A ConfigMap for Grafana's sidecar.
  dashboard: {enabled: false}
  # What your Prometheus selects these objects by, such as {release: kube-prometheus-stack}.
  labels: {}

crds:
  # Install and upgrade the policies' CRDs with the chart.
  enabled: true
  # Keep them, and so every policy, when the chart is uninstalled.
  keep: true

rbac:
  # Let the built-in roles `view`, `edit` and `admin` cover policies.
  aggregate: true

# A hook that holds an install or upgrade until the API server reaches the webhook.
startupCheck:
  enabled: true
  timeoutSeconds: 240

# A hook that runs after an uninstall. It gives frontends their own thresholds back, and ends the
# holds on workers (docs/upgrade.md). Helm waits for it at most 30 s longer than this timeout.
cleanup:
  enabled: true
  timeoutSeconds: 60

# Keeps one replica through node drains. Made only where there are two or more.
podDisruptionBudget:
  enabled: true

log:
  level: info
  format: json

resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 512Mi}

# On OpenShift, set the two ids to null. The DGDs need a setting too: see docs/reference/install.md.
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
