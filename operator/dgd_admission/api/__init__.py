"""The custom resources: their names, specs, statuses and definitions."""
