namespace: prod
resources: [../base]
configMapGenerator:
  - name: engine
    behavior: replace
    files: [engine.yaml]
patches:
  - target: {kind: DynamoGraphDeployment}
    patch: |
      - {op: replace, path: /spec/components/1/replicas, value: 4}
