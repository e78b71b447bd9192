"""Settings that make the whole suite faster."""

import gc
import os

import pytest


def pytest_xdist_auto_num_workers():
    """Starts one process more than there are cores, because some tests wait in real time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (cores or 1) + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Excludes the imported modules and the test items from garbage collection.

    With its default settings, the garbage collector takes about a tenth of the suite's time.
    """
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()
