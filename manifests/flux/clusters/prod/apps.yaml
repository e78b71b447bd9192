apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: policies
  namespace: flux-system
spec:
  interval: 30m
  prune: true
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./policies
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: chat
  namespace: flux-system
spec:
  interval: 30m
  prune: true
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./apps/chat
  dependsOn:
    - name: policies
  targetNamespace: models
  postBuild:
    substituteFrom:
      - {kind: ConfigMap, name: sizes}
  patches:
    - target: {kind: DynamoGraphDeployment}
      patch: |
        - {op: replace, path: /spec/components/1/replicas, value: 4}
