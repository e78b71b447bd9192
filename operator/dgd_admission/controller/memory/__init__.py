"""What only the leader knows. None of it has to outlast the process."""
