"""Kubernetes, Prometheus and Dynamo frontends, for the operator and the command line."""
