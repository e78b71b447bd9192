"""Live thresholds: a pure law that turns what frontends measure into what they should refuse."""
