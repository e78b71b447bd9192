# Small CRDs under NVIDIA's names, which put the operator in companion mode.
#
# They declare what decides how an apply merges with our webhook: which lists merge by key, which
# are replaced whole, and that a spec keeps nothing of the other version's shape. Inside a
# component, anything else is let through. test_upstream_corpus.py compares them with NVIDIA's own.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dynamographdeployments.nvidia.com
spec:
  group: nvidia.com
  scope: Namespaced
  names: {kind: DynamoGraphDeployment, plural: dynamographdeployments, shortNames: [dgd]}
  versions:
    - name: v1alpha1
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                annotations: &strings {type: object, additionalProperties: {type: string}}
                labels: *strings
                backendFramework: {type: string}
                restart: &open {type: object, x-kubernetes-preserve-unknown-fields: true}
                pvcs: {type: array, items: *open}
                envs: &whole-env
                  type: array
                  items: &variable
                    type: object
                    required: [name]
                    properties: {name: {type: string}, value: {type: string}, valueFrom: *open}
                services:
                  type: object
                  additionalProperties:
                    <<: *open
                    properties:
                      replicas: {type: integer}
                      envs: *whole-env
                      extraPodSpec:
                        <<: *open
                        properties:
                          mainContainer:
                            <<: *open
                            properties: &container-fields
                              name: {type: string}
                              command: &words {type: array, items: {type: string}}
                              args: *words
                              env:
                                <<: &by-name
                                  type: array
                                  x-kubernetes-list-type: map
                                  x-kubernetes-list-map-keys: [name]
                                items: *variable
                          containers: &containers
                            <<: *by-name
                            items: {<<: *open, required: [name], properties: *container-fields}
                          initContainers: *containers
            status: &status
              <<: *open
              properties:
                state: {type: string, default: initializing}
                observedGeneration: {type: integer}
                rollingUpdate: {<<: *open, properties: {phase: {type: string}}}
    - name: v1beta1
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                annotations: *strings
                labels: *strings
                backendFramework: {type: string}
                restart: *open
                env: *whole-env
                components:
                  <<: *by-name
                  items:
                    <<: *open
                    required: [name]
                    properties:
                      name: {type: string}
                      replicas: {type: integer}
                      podTemplate:
                        <<: *open
                        properties:
                          spec:
                            <<: *open
                            properties: {containers: *containers, initContainers: *containers}
            status: *status
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dynamoworkermetadatas.nvidia.com
spec:
  group: nvidia.com
  scope: Namespaced
  names: {kind: DynamoWorkerMetadata, plural: dynamoworkermetadatas}
  versions:
    - name: v1alpha1
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
