{{- /* A template, because Helm never upgrades what is in a chart's crds/ folder. */ -}}
{{- if .Values.crds.enabled }}
{{- range ternary (list "policy" "cluster-policy") (list "policy") (empty .Values.watchNamespaces) }}
{{- $crd := printf "files/%s-crd.yaml" . | $.Files.Get | fromYaml }}
{{- $_ := set $crd.metadata "labels" (include "dgd-admission.labels" $ | fromYaml) }}
{{- if $.Values.crds.keep }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false") }}
{{- end }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
