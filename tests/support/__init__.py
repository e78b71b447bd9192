"""Builders, samples and models that tests/ and e2e/ share."""
