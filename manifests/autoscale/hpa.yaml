# As keda.yaml, where an adapter such as prometheus-adapter serves the metric as an external one.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: chat-worker
spec:
  scaleTargetRef:
    apiVersion: nvidia.com/v1alpha1
    kind: DynamoGraphDeploymentScalingAdapter
    name: chat-worker
  minReplicas: 1
  maxReplicas: 8
  metrics:
    - type: External
      external:
        metric:
          name: dgd_admission_desired_replicas
          selector:
            matchLabels: {graph: chat, component: worker}
        target: {type: AverageValue, averageValue: "1"}
