"""Holds latency objectives live, by setting the frontends' busy thresholds once a second."""
