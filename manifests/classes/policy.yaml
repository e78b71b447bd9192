apiVersion: dgd-admission.dev/v1alpha1
kind: DynamoAdmissionPolicy
metadata:
  name: chat
spec:
  target: {name: chat}
  tuning:
    mode: Live
    ttft: 1s
    itl: 100ms
    classes:
      - {name: chat, frontends: [frontend], priority: 1}
      - {name: batch, frontends: [batch], ttft: 30s}
