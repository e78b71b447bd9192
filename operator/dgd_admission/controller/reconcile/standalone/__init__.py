"""Reads and writes a graph's own objects in standalone mode."""
