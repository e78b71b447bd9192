apiVersion: dgd-admission.dev/v1alpha1
kind: ClusterDynamoAdmissionPolicy
metadata:
  name: fleet
spec:
  target:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: models}
  defaults:
    requestLimit: auto
