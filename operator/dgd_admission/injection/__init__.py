"""Limits into a DGD, and out again."""
