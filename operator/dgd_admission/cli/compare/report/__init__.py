"""The pure half of a comparison: the load to send, its figures, and the report."""
