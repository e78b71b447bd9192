"""`dgd-admission report`: what the operator's counters in Prometheus say of a span of time."""
