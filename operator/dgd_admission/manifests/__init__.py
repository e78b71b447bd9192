"""Manifests as text: reading them as kubectl does, and editing them in place."""
