"""What pods say of themselves, and whether their limits are in force."""
