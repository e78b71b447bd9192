"""A real API server with stand-ins for NVIDIA's CRDs, once for each API version."""

import pytest

from e2e.cluster.control_plane import control_plane
from e2e.harness.local_operator import LocalOperator
from e2e.stand_in import nvidia


@pytest.fixture(scope="package", params=nvidia.VERSIONS[::-1])
def version(request):
    return request.param


@pytest.fixture(scope="package")
def plane(version):
    with control_plane() as plane:
        nvidia.install_crds(plane.kubectl, version)
        yield plane


@pytest.fixture(scope="module")
def companion(plane):
    with LocalOperator(plane) as operator:
        yield operator


@pytest.fixture
def kube(plane, companion):
    with plane.kubectl.new_namespace("companion") as kube:
        yield kube
