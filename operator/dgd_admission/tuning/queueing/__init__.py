"""The queueing model behind a recommendation."""
