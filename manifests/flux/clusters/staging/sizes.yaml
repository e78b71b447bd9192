apiVersion: v1
kind: ConfigMap
metadata:
  name: sizes
  namespace: flux-system
data:
  SEQUENCES: "16"
