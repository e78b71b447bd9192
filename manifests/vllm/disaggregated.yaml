# vLLM with prefill and decode on a GPU each, with the bundled engine's `gpu` target. Overload is
# shed at prefill, because a request that decode refuses has already cost its prefill. The numbers
# are a starting point: with Prometheus set up, the policy's status recommends better ones.
apiVersion: nvidia.com/v1beta1
kind: DynamoGraphDeployment
metadata:
  name: chat
spec:
  backendFramework: vllm
  components:
    - name: frontend
      type: frontend
      podTemplate:
        spec:
          containers:
            - name: main
              command: [python3, -m, dynamo.frontend]
              args: [--router-mode, kv]
    - name: prefill
      type: prefill
      podTemplate:
        spec:
          containers:
            - name: main
              command: [python3, -m, dynamo.vllm]
              args:
                - --model=Qwen/Qwen3-0.6B
                - --disaggregation-mode=prefill
                - --max-num-seqs=32
                - '--kv-transfer-config={"kv_connector":"NixlConnector","kv_role":"kv_both"}'
              resources:
                limits: {nvidia.com/gpu: "1"}
    - name: decode
      type: decode
      podTemplate:
        spec:
          containers:
            - name: main
              command: [python3, -m, dynamo.vllm]
              args:
                - --model=Qwen/Qwen3-0.6B
                - --disaggregation-mode=decode
                - --max-num-seqs=256
                - '--kv-transfer-config={"kv_connector":"NixlConnector","kv_role":"kv_both"}'
              resources:
                limits: {nvidia.com/gpu: "1"}
---
apiVersion: dgd-admission.dev/v1alpha1
kind: DynamoAdmissionPolicy
metadata:
  name: chat
spec:
  target: {name: chat}
  prefill: {requestLimit: 8, queueLimit: 8}
  decode: {requestLimit: 256, waitingLimit: 32, queueLimit: 512}
  tuning: {mode: Recommend, ttft: 1s, itl: 100ms}
