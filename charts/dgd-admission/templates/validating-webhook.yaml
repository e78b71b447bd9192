{{- $webhook := include "dgd-admission.webhook" (dict "root" . "path" "/validate") -}}
{{- $hold := include "dgd-admission.webhook" (dict "root" . "path" "/hold" "sideEffects" "NoneOnDryRun" "timeoutSeconds" 5) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "dgd-admission.name" . }}
  labels:
    {{- include "dgd-admission.labels" . | nindent 4 }}
webhooks:
  - name: validate.dgd-admission.dev
    {{- $webhook | nindent 4 }}
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    rules:
      - {{ include "dgd-admission.graphRule" . | indent 8 | trim }}
      - {{ include "dgd-admission.policyRule" (dict "root" . "operations" "CREATE, UPDATE") | indent 8 | trim }}
    matchConditions:
      - {{ include "dgd-admission.notBeingDeleted" . | indent 8 | trim }}
  # This webhook only warns which pools will restart, and never blocks a deletion.
  - name: delete.dgd-admission.dev
    {{- $webhook | nindent 4 }}
    failurePolicy: Ignore
    rules:
      - {{ include "dgd-admission.policyRule" (dict "root" . "operations" "DELETE") | indent 8 | trim }}
  # The next two webhooks keep a worker in Dynamo's discovery while it drains, and refuse nothing.
  - name: hold.dgd-admission.dev
    {{- $hold | nindent 4 }}
    failurePolicy: Ignore
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE], scope: Namespaced}
    objectSelector:
      matchExpressions:
        - {key: nvidia.com/dynamo-graph-deployment-name, operator: Exists}
        - {key: nvidia.com/dynamo-component-type, operator: NotIn, values: [frontend]}
    matchConditions:
      - {{ include "dgd-admission.notBeingDeleted" . | indent 8 | trim }}
      - name: namespace-stays
        expression: request.userInfo.username != 'system:serviceaccount:kube-system:namespace-controller'
  # An eviction does not carry its pod's labels, so no selector can narrow this webhook.
  - name: evict.dgd-admission.dev
    {{- $hold | nindent 4 }}
    {{- if not .Values.watchNamespaces }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
    {{- end }}
    failurePolicy: Ignore
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE], scope: Namespaced}
  {{- if not .Values.watchNamespaces }}
  # A namespace's labels decide which cluster policies apply to it. This webhook only warns.
  - name: namespace.dgd-admission.dev
    {{- $webhook | nindent 4 }}
    failurePolicy: Ignore
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [UPDATE], scope: Cluster}
    matchConditions:
      - name: labels-change
        expression: object.metadata.labels != oldObject.metadata.labels
  {{- end }}
