"""The custom resources, whole: their names, specs, statuses and definitions."""
