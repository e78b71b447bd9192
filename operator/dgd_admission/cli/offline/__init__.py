"""The commands that read manifests and need no cluster."""
