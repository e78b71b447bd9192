"""One pass over a graph or a policy: observe, decide, write, report."""
