apiVersion: nvidia.com/v1beta1
kind: DynamoGraphDeployment
metadata:
  name: {{ .Release.Name }}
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
              command: [python3, -m, dynamo.vllm]
              args: [--model, {{ quote .Values.model }}, --max-num-seqs, {{ quote .Values.maxNumSeqs }}]
              resources:
                limits:
                  nvidia.com/gpu: "1"
---
apiVersion: dgd-admission.dev/v1alpha1
kind: DynamoAdmissionPolicy
metadata:
  name: {{ .Release.Name }}
spec:
  target:
    name: {{ .Release.Name }}
  defaults:
    requestLimit: {{ .Values.requestLimit }}
