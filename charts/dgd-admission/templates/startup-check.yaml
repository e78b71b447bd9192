{{- /* Ready pods are not enough: the API server must also have the route and the caBundle. */ -}}
{{- if .Values.startupCheck.enabled }}
{{- $name := printf "%s-startup-check" (include "dgd-admission.name" .) }}
{{- $served := .Values.watchNamespaces | first | default .Release.Namespace }}
{{- $hook := dict "helm.sh/hook" "post-install,post-upgrade,post-rollback" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- /* This name differs from the operator's, whose Service and PodDisruptionBudget must not select this pod. */}}
{{- $labels := merge (dict "app.kubernetes.io/name" (print .Chart.Name "-startup-check")) (include "dgd-admission.labels" . | fromYaml) }}
{{- $own := dict "name" $name "namespace" .Release.Namespace "labels" $labels "annotations" $hook }}
{{- $there := merge (dict "namespace" $served) $own }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $own | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- toYaml $there | nindent 2 }}
rules:
  # The check creates a policy in a dry run.
  - apiGroups: [dgd-admission.dev]
    resources: [dynamoadmissionpolicies]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- toYaml $there | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- merge (dict "annotations" (dict "helm.sh/hook-weight" "1")) $own | toYaml | nindent 2 }}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        {{- merge (dict) $labels .Values.podLabels | toYaml | nindent 8 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- include "dgd-admission.podSettings" . | nindent 6 }}
      containers:
        - name: ping
          {{- include "dgd-admission.containerSettings" . | nindent 10 }}
          command: [dgd-admission, ping]
          args: [--namespace={{ $served }}, --timeout={{ .Values.startupCheck.timeoutSeconds }}]
          terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
