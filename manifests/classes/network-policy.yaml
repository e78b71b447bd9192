# Clients reach the graph only through the gateway. Put in the names of your own namespaces.
# It selects the workers too, since they take requests from anyone who reaches them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: chat
spec:
  podSelector:
    matchLabels: {nvidia.com/dynamo-graph-deployment-name: chat}
  policyTypes: [Ingress]
  ingress:
    # Requests, answers and shared bookings pass between the graph's pods, on ports chosen at start.
    - from:
        - podSelector:
            matchLabels: {nvidia.com/dynamo-graph-deployment-name: chat}
    # The namespace of the gateway's pods.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: gateway}
      ports: [{port: 8000}]
    # The operator reads the metrics of frontends and workers, and sets thresholds on port 8002.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dgd-admission}
      ports: [{port: 8000}, {port: 8002}, {port: 9090}]
    # Prometheus. A frontend serves its metrics on the clients' port, so these pods can be any class.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: 8000}, {port: 9090}]
