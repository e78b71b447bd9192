"""`dgd-admission report`: attainment over a period, from the operator's Prometheus counters."""
