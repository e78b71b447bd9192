# The quickstart's graph with a second frontend on the same worker. Each frontend gets a Service:
# `chat-frontend` and `chat-batch`. The worker is Dynamo's mocker, which serves about 4 requests a
# second within the objective of policy.yaml.
apiVersion: nvidia.com/v1beta1
kind: DynamoGraphDeployment
metadata:
  name: chat
spec:
  components:
    - name: frontend
      type: frontend
    - name: batch
      type: frontend
    - name: worker
      type: worker
      podTemplate:
        spec:
          containers:
            - name: main
              command: [python3, -m, dynamo.mocker]
              args: [--model-path, /opt/model, --model-name, demo, --max-num-seqs, "64",
                     --block-size, "16", --num-gpu-blocks-override, "1280", --speedup-ratio, "0.25"]
              resources:
                limits: {nvidia.com/gpu: "1"}
