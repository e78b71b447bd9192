"""Fixtures for the tests that need a real cluster."""

import contextlib
import os

import pytest

from e2e.cluster import control_plane as bare
from e2e.cluster.kubectl import Kubectl
from e2e.cluster.providers import running_cluster
from e2e.harness.diagnostics import describe
from e2e.harness.local_operator import LocalOperator
from e2e.harness.release import Release
from e2e.host.commands import HostLimitError
from e2e.images import recipes

IMAGES_OF_FIXTURES = {"legacy_image": recipes.LEGACY_ENGINE, "prometheus_image": recipes.PROMETHEUS}


@pytest.fixture(scope="session")
def cluster(request):
    """One cluster with nodes for the whole run. Runs under different names can overlap."""
    name = os.environ.get("E2E_CLUSTER_NAME", "e2e")
    wanted = {fixture for item in request.session.items for fixture in item.fixturenames}
    images = [recipes.OPERATOR, recipes.ENGINE, recipes.GUARD]
    images += [image for fixture, image in IMAGES_OF_FIXTURES.items() if fixture in wanted]
    shown = request.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled
    with contextlib.ExitStack() as exits:
        with shown():
            print()
            running = exits.enter_context(running_cluster(name, images))
        yield running


@pytest.fixture(scope="session")
def legacy_image(cluster):
    """The name of the engine's `cpu` target with Dynamo 1.6.1."""
    return cluster.load(recipes.LEGACY_ENGINE)


@pytest.fixture(scope="session")
def prometheus_image(cluster):
    return cluster.load(recipes.PROMETHEUS)


@pytest.fixture(scope="module")
def operator(cluster):
    """The Helm release. A module may change or remove it: the next one gets the defaults back."""
    release = Release(cluster)
    try:
        release.install()
    except Exception as error:
        error.add_note(describe(release.kube))
        raise
    return release


@pytest.fixture
def kube(cluster):
    """kubectl in a namespace of this test's own."""
    with cluster.kubectl.new_namespace("e2e") as namespace:
        yield namespace


@pytest.fixture(scope="module")
def module_kube(cluster):
    """kubectl in a namespace that a module's tests share."""
    with cluster.kubectl.new_namespace("e2e") as namespace:
        yield namespace


@pytest.fixture(scope="module")
def control_plane():
    """An API server and Kubernetes' own controllers, with no nodes."""
    with bare.control_plane(controllers=True) as plane:
        yield plane


@pytest.fixture(scope="module")
def local_operator(control_plane):
    with LocalOperator(control_plane) as process:
        yield process


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Skips for a limit of the host, and adds the state of the cluster to a failure."""
    if call.excinfo and call.excinfo.errisinstance(HostLimitError):
        try:
            pytest.skip(f"HOST LIMIT: {call.excinfo.value}")
        except pytest.skip.Exception:
            call.excinfo = pytest.ExceptionInfo.from_current()
    report = yield
    if report.failed and call.when != "teardown":
        for value in (getattr(item, "funcargs", None) or {}).values():
            if isinstance(value, LocalOperator):
                report.sections.append(("the operator's log", value.logs()[-8000:]))
            elif isinstance(value, Kubectl | Release):
                kube = value.kube if isinstance(value, Release) else value
                report.sections.append((f"namespace {kube.namespace}", describe(kube)))
    return report
