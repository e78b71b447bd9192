"""The leader's slow loop, which moves limits that need a restart."""
