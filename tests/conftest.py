"""Settings of the garbage collector, whose defaults cost about a tenth of the suite's time."""

import gc

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Excludes the imported modules and the test items from garbage collection."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()
