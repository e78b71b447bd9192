# Sizes the pool `worker` of the DGD `chat`, which needs `scalingAdapter: {}`, by the load that is
# offered to it. Change the namespace in the query, and Prometheus's address.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: chat-worker
spec:
  scaleTargetRef:
    apiVersion: nvidia.com/v1alpha1
    kind: DynamoGraphDeploymentScalingAdapter
    name: chat-worker
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: max(dgd_admission_desired_replicas{namespace="default",graph="chat",component="worker"})
        threshold: "1"
        # By default KEDA reads an absent metric as 0, and would scale the pool down.
        ignoreNullValues: "false"
