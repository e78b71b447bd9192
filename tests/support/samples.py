"""Manifests as text, for tests of the offline commands."""

REQUEST = "DYN_BACKEND_ADMISSION_ENGINE_REQUEST_LIMIT"

GRAPH = """\
# The chat model.
apiVersion: nvidia.com/v1beta1
kind: DynamoGraphDeployment
metadata:
  name: chat
spec:
  components:
    - name: frontend
      type: frontend
    - name: decode  # the big one
      type: decode
      podTemplate:
        spec:
          containers:
            - name: main
              command: [sh, -c]
              args:
                - |
                  exec python3 -m dynamo.vllm \\
                    --max-num-seqs 128 \\
                    --model 'Qwen/Qwen3-0.6B'
"""
BROKEN = GRAPH.replace("name: chat", "name: broken").replace(
    "--model", "--max-num-active-seqs 129 --model"
)

MERGED = """\
apiVersion: nvidia.com/v1alpha1
kind: DynamoGraphDeployment
metadata: {name: chat}
spec:
  services:
    prefill: &prefill
      componentType: worker
      subComponentType: prefill
      extraPodSpec:
        mainContainer:
          command: [python3, -m, dynamo.vllm]
          args: ["--max-num-seqs", "64"]
          env:
            - name: HF_HOME
              value: "${HF_HOME}"
    decode:
      <<: *prefill
      subComponentType: decode
"""


def policy(spec="decode: {maxNumActiveSeqs: 16}", target="{name: chat}", name="limits"):
    return (
        "apiVersion: dgd-admission.dev/v1alpha1\nkind: DynamoAdmissionPolicy\n"
        f"metadata: {{name: {name}}}\nspec:\n  target: {target}\n  {spec}\n"
    )


def with_variable(value, graph=GRAPH):
    return (
        f"{graph}              env:\n                - name: {REQUEST}\n{' ' * 18}value: {value}\n"
    )


def stream(*documents):
    return "---\n".join(documents)
