{{- $name := include "dgd-admission.name" . }}
{{- $labels := merge (include "dgd-admission.labels" . | fromYaml) .Values.monitoring.labels }}
{{- with .Values.monitoring }}
{{- if .podMonitors.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels:
      {{- include "dgd-admission.selectorLabels" $ | nindent 6 }}
  podMetricsEndpoints:
  - port: metrics
    # The `namespace` of a graph's series is the graph's, not the operator's.
    honorLabels: true
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}-graphs
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  namespaceSelector:
    {{- if $.Values.watchNamespaces }}
    matchNames: {{ toJson $.Values.watchNamespaces }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchExpressions:
    - {key: nvidia.com/dynamo-graph-deployment-name, operator: Exists}
    - {key: nvidia.com/metrics-enabled, operator: In, values: ["true"]}
  podMetricsEndpoints:
  {{- range $port, $types := dict "http" "frontend" "system" "worker|prefill|decode" }}
  - port: {{ $port }}
    interval: {{ $.Values.monitoring.podMonitors.interval }}
    relabelings:
    - action: keep
      sourceLabels: [__meta_kubernetes_pod_label_nvidia_com_dynamo_component_type]
      regex: {{ $types }}
    # Dynamo's own series have no label for their graph or pool.
    - action: replace
      sourceLabels: [__meta_kubernetes_pod_label_nvidia_com_dynamo_graph_deployment_name]
      targetLabel: dgd
    - action: replace
      sourceLabels: [__meta_kubernetes_pod_label_nvidia_com_dynamo_component]
      targetLabel: dgd_component
  {{- end }}
{{- end }}
{{- if .alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}
data:
  dgd-admission.json: {{ $.Files.Get "files/dashboard.json" | fromJson | toJson | quote }}
{{- end }}
{{- end }}
