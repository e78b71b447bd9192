"""The reconcile of a graph or a policy: observe, decide, write, report."""
