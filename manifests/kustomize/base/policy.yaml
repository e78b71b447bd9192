apiVersion: dgd-admission.dev/v1alpha1
kind: DynamoAdmissionPolicy
metadata:
  name: chat
spec:
  target:
    name: chat
  defaults:
    requestLimit: auto
