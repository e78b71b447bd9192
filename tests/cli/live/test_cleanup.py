"""`cleanup` on the fake cluster, after the operator has run there."""

import contextlib

import pytest

from dgd_admission.api.meta import Key, annotations_of, key_of
from dgd_admission.api.names import DRAIN_LABEL, MANAGER, THRESHOLDS_ANNOTATION
from dgd_admission.cli.errors import CommandError
from dgd_admission.cli.live.cleanup import clean_up
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.injection.edit import write
from dgd_admission.injection.record import InjectedEntry, read_record, with_files
from tests.controller.shedder.test_loop import KV, TOKENS, holding
from tests.injection.test_router_file import FILE
from tests.support.builders import REQUEST, as_v1alpha1, dgd, frontend, mounted, worker
from tests.support.fake.cluster import NAMESPACE, Cluster
from tests.support.fake.session import Session
from tests.support.fake.store import labels_of


@pytest.fixture
def cluster():
    with contextlib.closing(Cluster("standalone")) as made:
        yield made


def cleanup(cluster, *namespaces):
    api, client = Session(cluster.server, "cleanup").api(), cluster.frontends.client()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dgd_admission.cli.live.cleanup._now", cluster.clock.now)
        cluster.clock.run(clean_up(api, client, Key(MANAGER, MANAGER), namespaces, 60))


def mark_for_draining(cluster, pod):
    cluster.patch("Pod", key_of(pod).name, {"metadata": {"labels": {DRAIN_LABEL: "true"}}})


def marked(cluster):
    pods = cluster.all("Pod")
    notes = (DRAIN_LABEL, THRESHOLDS_ANNOTATION)
    return [p for p in pods if any(n in labels_of(p) | annotations_of(p) for n in notes)]


@pytest.mark.parametrize("kill", [False, True], ids=["stopped", "killed"])
def test_frontends_get_their_own_thresholds_back_and_no_worker_keeps_the_drain_label(
    cluster, kill, capsys
):
    cluster.frontends.start = {KV: 0.9}
    mock = holding(cluster)
    mark_for_draining(cluster, cluster.pods("chat", "aggregated")[0])
    assert mock.kv_share() < 0.6
    uids = {pod["metadata"]["uid"] for pod in cluster.all("Pod")}
    cluster.stop_operator(kill)

    cleanup(cluster)

    assert (mock.kv_share(), marked(cluster)) == (0.9, [])
    assert mock.thresholds["m"][TOKENS] > 10**12
    assert {pod["metadata"]["uid"] for pod in cluster.all("Pod")} == uids
    assert "no longer has Live's thresholds" in capsys.readouterr().out


def test_cleanup_changes_nothing_while_an_operator_leads(cluster):
    mock = holding(cluster)
    with pytest.raises(CommandError, match="an operator holds the Lease"):
        cleanup(cluster)
    assert mock.kv_share() < 0.6
    assert marked(cluster)


def test_cleanup_leaves_the_graphs_of_another_install_alone(cluster):
    mock, start = holding(cluster), cluster.clock.seconds
    cleanup(cluster, "elsewhere")
    assert mock.kv_share() < 0.6
    assert cluster.clock.seconds - start < 1


def test_a_frontend_that_hangs_is_named_in_time_and_stops_nothing_else(cluster):
    holding(cluster).hangs = True
    mark_for_draining(cluster, cluster.pods("chat", "aggregated")[0])
    cluster.stop_operator()
    (pod,), start = cluster.pods("chat", "frontend"), cluster.clock.seconds

    with pytest.raises(CommandError, match=f"{key_of(pod).name} still has .*; delete that pod"):
        cleanup(cluster, NAMESPACE)

    assert marked(cluster) == [pod]
    assert cluster.clock.seconds - start < 75


def test_a_frontend_that_has_crashed_is_no_failure(cluster):
    holding(cluster).hangs = True
    cluster.stop_operator()
    (pod,) = cluster.pods("chat", "frontend")
    crashed = [{"name": "main", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]
    cluster.store.set_status("kubelet", pod, pod["status"] | {"containerStatuses": crashed})
    cleanup(cluster)
    assert not marked(cluster)


def test_a_worker_that_is_draining_keeps_its_drain_label(cluster):
    holding(cluster)
    cluster.nodes.drain_seconds = 600
    pod, _ = cluster.pods("chat", "aggregated")
    cluster.request_eviction(pod)
    cluster.run(1)
    cluster.stop_operator()
    cleanup(cluster)
    assert list(map(key_of, marked(cluster))) == [key_of(pod)]


LIMITS = {"worker": InjectedEntry(env={REQUEST: "4"})}
WRITTEN = dgd(frontend(**mounted("/files")), worker())


def left_with_a_file(cluster, written):
    """Sets up a DGD as companion mode leaves it, in a cluster with no webhook."""
    cluster.stop_operator()
    cluster.server.mutators.clear()
    cluster.server.validators.clear()
    cluster.create(write(written, with_files(LIMITS, {"frontend": FILE})))
    return cluster.all(DGD)[0]


def test_a_v1alpha1_graph_loses_the_routers_file_and_keeps_its_limits(cluster):
    written = as_v1alpha1(WRITTEN)
    left_with_a_file(cluster, written)
    cleanup(cluster)
    (stored,), limited = cluster.all(DGD), write(written, LIMITS)
    assert (stored["spec"], read_record(stored)) == (limited["spec"], read_record(limited))


def test_a_v1beta1_graph_keeps_the_file_and_so_its_frontends(cluster):
    before = left_with_a_file(cluster, WRITTEN)
    cleanup(cluster)
    assert cluster.all(DGD) == [before]
