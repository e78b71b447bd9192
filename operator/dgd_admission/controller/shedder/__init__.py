"""Runs `Live`, which meets latency objectives by setting frontends' thresholds once a second."""
