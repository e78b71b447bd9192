resources: [graph.yaml, policy.yaml]
configurations: [names.yaml]
configMapGenerator:
  - name: engine
    files: [engine.yaml]
