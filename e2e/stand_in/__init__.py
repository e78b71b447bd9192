"""A stand-in for NVIDIA's operator, for the tests of companion mode."""
