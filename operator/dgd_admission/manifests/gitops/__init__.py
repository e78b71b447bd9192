"""Works out what Flux and Argo CD will apply, as far as the input shows."""
