"""What any controller needs: a queue, a Lease, probes, logs and settings."""
