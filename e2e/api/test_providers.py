"""A cluster is used only when asked for."""

import pytest

from e2e.cluster import providers
from e2e.harness import graphs
from e2e.host.cache import REPOSITORY
from e2e.host.commands import HarnessError, HostLimitError
from e2e.host.wait import wait_until

PURPOSE = "providers"


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("CLUSTER", "CLUSTER_CONTEXT", "CLUSTER_REGISTRY", "KEEP"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("provider", "remedy"),
    [("existing", "needs CLUSTER_CONTEXT"), ("minikube", "use one of existing, kind, namespaces")],
)
def test_a_bad_choice_is_an_error_and_never_a_skip(monkeypatch, provider, remedy):
    monkeypatch.setenv("CLUSTER", provider)

    with pytest.raises(HarnessError, match=remedy) as raised, providers.running_cluster(PURPOSE):
        pass

    assert not isinstance(raised.value, HostLimitError)


def test_an_existing_cluster_is_used_by_name_unless_it_runs_graphs(monkeypatch, control_plane):
    monkeypatch.setenv("KUBECONFIG", str(control_plane.kubeconfig))
    monkeypatch.setenv("CLUSTER", "existing")
    monkeypatch.setenv("CLUSTER_CONTEXT", "e2e")
    monkeypatch.setenv("CLUSTER_REGISTRY", "localhost/unused")

    with providers.running_cluster(PURPOSE) as cluster:
        cluster.kubectl("apply", "--filename", REPOSITORY / "crds" / "standalone")
    assert not cluster.kubeconfig.exists()

    theirs = graphs.dgd("theirs", graphs.frontend())
    wait_until(lambda: control_plane.kubectl.apply(theirs) == "", "the CRD to be served")
    with pytest.raises(HarnessError, match="default/theirs"), providers.running_cluster(PURPOSE):
        pass
