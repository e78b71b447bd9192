"""Fake clusters with the operator running. A test fails if anything in the operator crashed."""

import contextlib

import pytest

from tests.support.fake.clock import Clock
from tests.support.fake.cluster import Cluster


def _cluster(mode):
    with contextlib.closing(Cluster(mode)) as cluster:
        yield cluster
        assert not cluster.crashes


@pytest.fixture
def standalone():
    yield from _cluster("standalone")


@pytest.fixture
def companion():
    yield from _cluster("companion")


@pytest.fixture(params=["standalone", "companion"])
def either(request):
    yield from _cluster(request.param)


@pytest.fixture
def fake_clock():
    with contextlib.closing(Clock()) as clock:
        yield clock
