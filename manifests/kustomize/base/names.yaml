# Where DGDs and policies name other objects, so that kustomize renames those too.
nameReference:
  - kind: DynamoGraphDeployment
    fieldSpecs:
      - kind: DynamoAdmissionPolicy
        path: spec/target/name
  - kind: ConfigMap
    version: v1
    fieldSpecs:
      - kind: DynamoGraphDeployment
        path: spec/components/podTemplate/spec/volumes/configMap/name
      - kind: DynamoGraphDeployment
        path: spec/components/podTemplate/spec/containers/envFrom/configMapRef/name
      - kind: DynamoGraphDeployment
        path: spec/components/podTemplate/spec/containers/env/valueFrom/configMapKeyRef/name
