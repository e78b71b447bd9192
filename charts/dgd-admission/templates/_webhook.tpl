{{/* What every webhook shares. The operator fills in the caBundle. Takes root and path, and
may take sideEffects and timeoutSeconds. */}}
{{- define "dgd-admission.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: {{ .sideEffects | default "None" }}
timeoutSeconds: {{ .timeoutSeconds | default .root.Values.webhook.timeoutSeconds }}
clientConfig:
  service:
    name: {{ include "dgd-admission.name" .root }}
    namespace: {{ quote .root.Release.Namespace }}
    path: {{ .path }}
{{- with .root.Values.watchNamespaces }}
namespaceSelector:
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
{{- end }}
{{- end }}

{{- define "dgd-admission.graphRule" -}}
apiGroups: [nvidia.com]
apiVersions: [v1alpha1, v1beta1]
resources: [dynamographdeployments]
operations: [CREATE, UPDATE]
scope: Namespaced
{{- end }}

{{- define "dgd-admission.policyRule" -}}
apiGroups: [dgd-admission.dev]
apiVersions: [v1alpha1]
resources: [dynamoadmissionpolicies{{ if not .root.Values.watchNamespaces }}, clusterdynamoadmissionpolicies{{ end }}]
operations: [{{ .operations }}]
scope: "*"
{{- end }}

{{/* Removing a finalizer is an update, and must work while no replica answers. */}}
{{- define "dgd-admission.notBeingDeleted" -}}
name: not-being-deleted
expression: oldObject == null || !has(oldObject.metadata.deletionTimestamp)
{{- end }}
