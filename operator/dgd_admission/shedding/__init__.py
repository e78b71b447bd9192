"""The control law of `Live`: pure functions from the frontends' metrics to their thresholds."""
