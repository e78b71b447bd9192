apiVersion: nvidia.com/v1beta1
kind: DynamoGraphDeployment
metadata:
  name: chat
spec:
  components:
    - name: frontend
      type: frontend
    - name: worker
      type: worker
      replicas: 1
      podTemplate:
        spec:
          containers:
            - name: main
              command: [python3, -m, dynamo.vllm]
              args: [--model, Qwen/Qwen3-0.6B, --config, /etc/engine/engine.yaml]
              resources:
                limits:
                  nvidia.com/gpu: "1"
              volumeMounts:
                - {name: engine, mountPath: /etc/engine}
          volumes:
            - name: engine
              configMap:
                name: engine
