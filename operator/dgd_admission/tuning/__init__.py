"""The tuner of `Recommend` and `Apply`: finds a gate's limits from what Prometheus has recorded."""
