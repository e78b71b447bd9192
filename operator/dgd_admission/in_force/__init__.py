"""What pods report about themselves, and whether their limits are in force."""
