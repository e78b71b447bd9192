# In place of route-by-header.yaml. Any client can send any host name, so chat's host is served only
# by the gateway's listener `trusted`, which batch clients must not reach: see docs/classes.md.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: chat-by-host
spec:
  parentRefs: [{name: gateway, sectionName: trusted}]
  hostnames: [chat.example.com]
  rules:
    - matches:
        - {method: POST, path: {type: Exact, value: /v1/chat/completions}}
        - {method: POST, path: {type: Exact, value: /v1/completions}}
        - {method: GET, path: {type: Exact, value: /v1/models}}
      backendRefs: [{name: chat-frontend, port: 8000}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: chat-any-other-host
spec:
  parentRefs: [{name: gateway, sectionName: shared}, {name: gateway, sectionName: trusted}]
  rules:
    - matches:
        - {method: POST, path: {type: Exact, value: /v1/chat/completions}}
        - {method: POST, path: {type: Exact, value: /v1/completions}}
        - {method: GET, path: {type: Exact, value: /v1/models}}
      backendRefs: [{name: chat-batch, port: 8000}]
