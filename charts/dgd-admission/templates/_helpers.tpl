{{/* The name of the release's objects. It leaves room for the longest suffix. */}}
{{- define "dgd-admission.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Chart.Name .Release.Name) (hasPrefix .Chart.Name .Release.Name) -}}
{{- default $name .Values.fullnameOverride | replace "." "-" | trunc 48 | trimSuffix "-" -}}
{{- end }}

{{/* Selects the operator's pods. */}}
{{- define "dgd-admission.selectorLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "dgd-admission.labels" -}}
{{ include "dgd-admission.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "dgd-admission.image" -}}
{{- with .Values.image -}}
{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}
{{- end -}}
{{- end }}

{{/* The Secret to mount the certificate from. Empty where the operator makes its own. */}}
{{- define "dgd-admission.certificateSecret" -}}
{{- with .Values.webhook.certificate -}}
{{- if eq .source "secret" -}}
{{ required "webhook.certificate.source is `secret`: set webhook.certificate.secretName" .secretName }}
{{- else if eq .source "certManager" -}}
{{ .secretName | default (printf "%s-cert" (include "dgd-admission.name" $)) }}
{{- else if or .secretName .issuerRef -}}
{{ fail "webhook.certificate.secretName and issuerRef need webhook.certificate.source: `secret` or `certManager`" }}
{{- end -}}
{{- end -}}
{{- end }}

{{/* The metadata of an object in the release's namespace that has the release's name. */}}
{{- define "dgd-admission.metadata" -}}
name: {{ include "dgd-admission.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "dgd-admission.labels" . | nindent 2 }}
{{- end }}

{{/* What the operator's pods and the pods of the hooks have in common. */}}
{{- define "dgd-admission.podSettings" -}}
enableServiceLinks: false
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with get $.Values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "dgd-admission.containerSettings" -}}
image: {{ include "dgd-admission.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
resources:
  {{- toYaml .Values.resources | nindent 2 }}
{{- end }}
