# One address for all clients. A request with `x-traffic-class: chat` is chat, and any other is batch.
# Any client can send that header, so something before this gateway must set it: see docs/classes.md.
# The paths are exact, which keeps /metrics and the admin routes from clients however they are spelled.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: chat-by-header
spec:
  parentRefs: [{name: gateway, sectionName: shared}]
  rules:
    - matches:
        - path: {type: Exact, value: /v1/chat/completions}
          method: POST
          headers: [{name: x-traffic-class, value: chat}]
        - path: {type: Exact, value: /v1/completions}
          method: POST
          headers: [{name: x-traffic-class, value: chat}]
      backendRefs: [{name: chat-frontend, port: 8000}]
    - matches:
        - {method: POST, path: {type: Exact, value: /v1/chat/completions}}
        - {method: POST, path: {type: Exact, value: /v1/completions}}
        - {method: GET, path: {type: Exact, value: /v1/models}}
      backendRefs: [{name: chat-batch, port: 8000}]
