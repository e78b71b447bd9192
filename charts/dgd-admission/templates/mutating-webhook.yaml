apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "dgd-admission.name" . }}
  labels:
    {{- include "dgd-admission.labels" . | nindent 4 }}
webhooks:
  # This webhook comes first, so that later webhooks see the tuned limits that it restores.
  - name: keep.dgd-admission.dev
    {{- include "dgd-admission.webhook" (dict "root" . "path" "/keep") | nindent 4 }}
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    reinvocationPolicy: Never
    rules:
      - {{ include "dgd-admission.graphRule" . | indent 8 | trim }}
    matchConditions:
      - {{ include "dgd-admission.notBeingDeleted" . | indent 8 | trim }}
      - name: loses-tuned-limits
        expression: >-
          oldObject != null
          && has(oldObject.metadata.annotations)
          && 'dgd-admission.dev/tuned' in oldObject.metadata.annotations
          && !(has(object.metadata.annotations)
          && 'dgd-admission.dev/tuned' in object.metadata.annotations)
  {{- if ne .Values.operatingMode "standalone" }}
  - name: mutate.dgd-admission.dev
    {{- include "dgd-admission.webhook" (dict "root" . "path" "/mutate") | nindent 4 }}
    # An apply that bypassed this webhook would remove the limits and restart every pool.
    failurePolicy: Fail
    reinvocationPolicy: Never
    rules:
      - {{ include "dgd-admission.graphRule" . | indent 8 | trim }}
    matchConditions:
      - {{ include "dgd-admission.notBeingDeleted" . | indent 8 | trim }}
      {{- if eq .Values.operatingMode "auto" }}
      # Our DGD CRD defaults this field and NVIDIA's prunes it, so standalone mode skips the call.
      - name: not-standalone
        expression: "!has(object.status) || !has(object.status.managedBy)"
      {{- end }}
  {{- end }}
