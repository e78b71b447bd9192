"""`dgd-admission compare`: an A/B run of two settings on one graph."""
