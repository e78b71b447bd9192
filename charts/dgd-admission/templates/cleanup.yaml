{{- /*
This hook runs after the release's objects are gone, with rights of its own. So it needs no healthy
operator, and a failure cannot keep the release installed.
*/ -}}
{{- /* An upgrade with --reuse-values brings no new default. */ -}}
{{- $values := .Values.cleanup | default dict }}
{{- if dig "enabled" true $values }}
{{- $timeout := dig "timeoutSeconds" 60 $values | int }}
{{- $operator := include "dgd-admission.name" . }}
{{- $name := printf "%s-cleanup" $operator }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $ours := include "dgd-admission.labels" . | fromYaml }}
{{- $labels := merge (dict "app.kubernetes.io/name" (print .Chart.Name "-cleanup")) $ours }}
{{- $wide := dict "name" $name "labels" $labels "annotations" $hook }}
{{- $own := merge (dict "namespace" .Release.Namespace) $wide }}
{{- $subject := dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace }}
{{- $lease := merge (dict "name" (print $name "-lease")) $own }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $own | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- toYaml $lease | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $operator }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- toYaml $lease | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $lease.name }}}
subjects: [{{ toJson $subject }}]
{{- range .Values.watchNamespaces | default (list "") }}
{{- $kind := ternary "ClusterRole" "Role" (empty .) }}
{{- $metadata := ternary $wide (merge (dict "namespace" .) $wide) (empty .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch]
  - apiGroups: [nvidia.com]
    resources: [dynamographdeployments]
    verbs: [get, list, patch]
  - apiGroups: [nvidia.com]
    resources: [dynamoworkermetadatas]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects: [{{ toJson $subject }}]
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- merge (dict "annotations" (dict "helm.sh/hook-weight" "1")) $own | toYaml | nindent 2 }}
spec:
  backoffLimit: 0
  # This keeps Helm from waiting longer for a pod that cannot start.
  activeDeadlineSeconds: {{ add $timeout 30 }}
  template:
    metadata:
      # The operator's labels, so that a NetworkPolicy for reaching frontends covers this pod too.
      labels:
        {{- merge (dict) $ours .Values.podLabels | toYaml | nindent 8 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- include "dgd-admission.podSettings" . | nindent 6 }}
      containers:
        - name: cleanup
          {{- include "dgd-admission.containerSettings" . | nindent 10 }}
          command: [dgd-admission, cleanup]
          args:
            - --name={{ $operator }}
            - --namespace={{ .Release.Namespace }}
            - --timeout={{ $timeout }}
            {{- range .Values.watchNamespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
