{{- $certificate := include "dgd-admission.certificateSecret" . }}
{{- $prometheus := .Values.prometheus }}
{{- $secrets := dict }}
{{- range $flag, $secret := dict "token" $prometheus.tokenSecret "ca" $prometheus.caSecret }}
{{- if $secret.name }}{{ $_ := set $secrets $flag $secret }}{{ end }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "dgd-admission.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "dgd-admission.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "dgd-admission.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "dgd-admission.name" . }}
      {{- include "dgd-admission.podSettings" . | nindent 6 }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "dgd-admission.selectorLabels" . | nindent 14 }}
        {{- end }}
      containers:
        - name: operator
          {{- include "dgd-admission.containerSettings" . | nindent 10 }}
          command: [dgd-admission, run]
          args:
            - --name={{ include "dgd-admission.name" . }}
            - --mode={{ .Values.operatingMode }}
            - {{ print "--engine-image=" .Values.engineImage | quote }}
            {{- with .Values.frontendGuard }}
            - {{ print "--guard-image=" (ternary .image "" .enabled) | quote }}
            - --guard-user={{ with .runAsUser }}{{ int64 . }}{{ end }}
            {{- end }}
            - --log-level={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
            {{- range .Values.watchNamespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
            {{- if $certificate }}
            - --cert-dir=/etc/dgd-admission/tls
            {{- end }}
            {{- with $prometheus.url }}
            - {{ print "--prometheus-url=" . | quote }}
            {{- end }}
            {{- range $flag, $_ := $secrets }}
            - --prometheus-{{ $flag }}-file=/etc/dgd-admission/prometheus-{{ $flag }}/value
            {{- end }}
            {{- range $name, $value := $prometheus.headers }}
            - {{ printf "--prometheus-header=%s=%s" $name $value | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $certificate }}
            - {name: tls, mountPath: /etc/dgd-admission/tls, readOnly: true}
            {{- end }}
            {{- range $flag, $_ := $secrets }}
            - {name: prometheus-{{ $flag }}, mountPath: /etc/dgd-admission/prometheus-{{ $flag }}, readOnly: true}
            {{- end }}
      volumes:
        # In memory, because the serving key passes through it.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        {{- if $certificate }}
        - name: tls
          secret:
            secretName: {{ quote $certificate }}
        {{- end }}
        {{- range $flag, $secret := $secrets }}
        - name: prometheus-{{ $flag }}
          secret:
            secretName: {{ quote $secret.name }}
            # A missing Secret then stops only the tuner, which reports it, and not the webhook.
            optional: true
            items:
              - {key: {{ quote $secret.key }}, path: value}
        {{- end }}
