"""The tests that need no cluster. Their folders mirror the source."""
