"""The part of a comparison that does no I/O: the load to send, its figures, and the report."""
