"""The leader's in-memory state. None of it has to outlast the process."""
