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
              # One item, because Flux would make a number of a variable that stands alone.
              args: [--model, Qwen/Qwen3-0.6B, "--max-num-seqs=${SEQUENCES:=32}"]
              resources:
                limits:
                  nvidia.com/gpu: "1"
