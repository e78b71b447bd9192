"""Beside NVIDIA's operator: what to write into a DGD, and when. It creates no workload."""
