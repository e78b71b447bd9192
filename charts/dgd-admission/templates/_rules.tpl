{{/* The operator's rights wherever it serves DGDs. docs/reference/security.md says why it needs each. */}}
{{- define "dgd-admission.servingRules" -}}
- apiGroups: [nvidia.com]
  resources: [dynamographdeployments]
  verbs: [get, list, watch, patch]
- apiGroups: [dgd-admission.dev]
  resources: [dynamoadmissionpolicies]
  verbs: [get, list, watch]
- apiGroups: [dgd-admission.dev]
  resources: [dynamoadmissionpolicies/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, patch]
- apiGroups: [""]
  resources: [pods/log, configmaps]
  verbs: [get]
- apiGroups: [nvidia.com]
  resources: [dynamoworkermetadatas]
  verbs: [get, patch]
- apiGroups: [""]
  resources: [events, services]
  verbs: [create]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list]
{{- if ne .Values.operatingMode "companion" }}
- apiGroups: [nvidia.com]
  resources: [dynamographdeployments/status]
  verbs: [patch]
- apiGroups: [nvidia.com]
  resources: [dynamographdeploymentscalingadapters]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [nvidia.com]
  resources: [dynamographdeploymentscalingadapters/status]
  verbs: [patch]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [services, serviceaccounts]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, rolebindings]
  verbs: [get, list, watch, create, patch, delete]
# Dynamo's discovery needs these, and RBAC lets the operator grant only rights that it has.
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
- apiGroups: [nvidia.com]
  resources: [dynamoworkermetadatas]
  verbs: [list, watch, create, patch]
{{- end }}
{{- end }}

{{/* The operator's rights over cluster-wide objects. */}}
{{- define "dgd-admission.clusterRules" -}}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
  resourceNames: [{{ include "dgd-admission.name" . }}]
  verbs: [get, patch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
    - dynamographdeployments.nvidia.com
    - dynamographdeploymentscalingadapters.nvidia.com
    - dynamoworkermetadatas.nvidia.com
  {{- if eq .Values.operatingMode "companion" }}
  verbs: [get, list, watch]
  {{- else }}
  verbs: [get, list, watch, patch]
# RBAC cannot limit `create` by name.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [create]
- apiGroups: [""]
  resources: [nodes]
  verbs: [get]
  {{- end }}
{{- if not .Values.watchNamespaces }}
- apiGroups: [dgd-admission.dev]
  resources: [clusterdynamoadmissionpolicies]
  verbs: [get, list, watch]
- apiGroups: [dgd-admission.dev]
  resources: [clusterdynamoadmissionpolicies/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
{{- end }}
{{- end }}

{{/* The operator's rights in its own namespace. */}}
{{- define "dgd-admission.ownRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "dgd-admission.name" . }}]
  verbs: [get, patch]
{{- if eq .Values.webhook.certificate.source "operator" }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ include "dgd-admission.name" . }}-tls]
  verbs: [get, patch]
{{- end }}
{{- end }}

{{/* A role and its binding to the operator. Takes root, suffix, rules (a template) and namespace. */}}
{{- define "dgd-admission.grant" -}}
{{- $account := include "dgd-admission.name" .root }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $metadata := dict "name" (print $account .suffix) "labels" (include "dgd-admission.labels" .root | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- include .rules .root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}
