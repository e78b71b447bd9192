"""Replacing one revision by the next without failing a request."""
