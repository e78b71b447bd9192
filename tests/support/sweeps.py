"""Divides the seeds of a long random test between `make unit` and `make sweeps`."""

import pytest


def seeds(count, *, quick):
    """Returns `count` seeds as parameters. `make unit` runs only the first `quick` of them."""
    return [pytest.param(n, marks=() if n < quick else pytest.mark.sweep) for n in range(count)]
