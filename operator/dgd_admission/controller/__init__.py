"""The operator: the loops that carry out what the pure packages decide."""
