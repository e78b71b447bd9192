# A plain graph of Dynamo's mocker, which serves about 4 prompts of 256 tokens a second within the
# objective of policy.yaml. It names no image, so it runs the chart's `engineImage`.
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
      podTemplate:
        spec:
          containers:
            - name: main
              command: [python3, -m, dynamo.mocker]
              args: [--model-path, /opt/model, --model-name, demo, --max-num-seqs, "64",
                     --block-size, "16", --num-gpu-blocks-override, "1280", --speedup-ratio, "0.25"]
              resources:
                limits: {nvidia.com/gpu: "1"}
