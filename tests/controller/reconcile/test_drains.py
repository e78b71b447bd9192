"""Workers stay in discovery while they drain, and no longer."""

import pytest

from dgd_admission.api.meta import key_of
from dgd_admission.api.names import DYNAMO_TYPE_LABEL, HELD_LABEL
from dgd_admission.in_force.worker_report import offers_model
from tests.support.fake import dynamo
from tests.support.fake.graphs import IMAGE, deployments, graph, limiting, pod_spec, serving
from tests.support.fake.store import labels_of


@pytest.fixture
def cluster(either):
    either.apply(limiting(4, rollout={"drain": True}), graph())
    either.settle()
    return either


def name_of(pod):
    return key_of(pod).name


def held(cluster):
    """The workers that a discovery Service lists whatever their state."""
    services = [s for s in cluster.all("Service") if s["spec"].get("publishNotReadyAddresses")]
    assert all(labels_of(s)["nvidia.com/dynamo-discovery-enabled"] == "true" for s in services)
    return {
        name_of(pod)
        for pod in cluster.all("Pod")
        for service in services
        if service["spec"]["selector"].items() <= labels_of(pod).items()
        if labels_of(pod)[DYNAMO_TYPE_LABEL] != "frontend"
    }


def offering(cluster):
    return {name_of(each) for each in cluster.all("DynamoWorkerMetadata") if offers_model(each)}


def test_a_deleted_worker_stays_in_discovery_and_withdraws_its_model(cluster):
    first, second = cluster.pods("chat", "aggregated")
    assert held(cluster) == offering(cluster) == {name_of(first), name_of(second)}

    cluster.evict(first)
    cluster.run(1)

    assert name_of(first) in held(cluster)
    assert offering(cluster) == {name_of(second)}


def test_an_unready_worker_leaves_discovery_until_it_is_back(cluster):
    first, second = cluster.pods("chat", "aggregated")
    cluster.nodes.flap([first], 10)
    cluster.run(1)
    assert held(cluster) == {name_of(second)}

    cluster.run(10)
    assert held(cluster) == offering(cluster) == {name_of(first), name_of(second)}


def test_a_worker_that_does_not_run_dry_leaves_discovery_with_half_its_grace_period_left(cluster):
    cluster.nodes.drain_seconds = 600
    pod, _ = cluster.pods("chat", "aggregated")
    cluster.evict(pod)

    cluster.run(295)
    assert name_of(pod) in held(cluster)
    cluster.run(10)
    assert name_of(pod) not in held(cluster)


def test_a_new_leader_withdraws_a_worker_that_was_deleted_before_its_time(cluster):
    cluster.nodes.drain_seconds = 600
    pod, _ = cluster.pods("chat", "aggregated")
    cluster.stop_operator(kill=True)
    cluster.evict(pod)
    cluster.start_operator()
    cluster.until(lambda: name_of(pod) not in offering(cluster), timeout=30)
    assert name_of(pod) in held(cluster)


def test_a_pod_that_offers_no_model_is_not_held_until_it_does(standalone):
    standalone.nodes.registration = lambda pod: None
    standalone.apply(graph())
    standalone.run(20)
    assert not held(standalone)

    pod, _ = standalone.pods("chat", "aggregated")
    standalone.store.create("kubelet", dynamo.registration(pod))
    standalone.run(3)
    assert held(standalone) == {name_of(pod)}


def test_the_engine_of_a_failover_pod_is_withdrawn_under_its_own_name(companion):
    def register(pod):
        if found := dynamo.registration(pod):
            found["metadata"]["name"] += "-engine-1"
        return found

    companion.nodes.registration = register
    written = graph()
    pod_spec(written)["containers"] += [{"name": f"engine-{n}", "image": IMAGE} for n in (0, 1)]
    companion.apply(limiting(4, rollout={"drain": True}), written)
    companion.settle()
    first, second = companion.pods("chat", "aggregated")

    companion.evict(first)
    companion.run(1)

    assert offering(companion) == {f"{name_of(second)}-engine-1"}


def test_nvidias_pods_are_left_alone_without_a_drain(companion):
    companion.apply(limiting(4), graph())
    companion.settle()
    assert companion.pods("chat", "aggregated", ready=True)
    assert not any(HELD_LABEL in labels_of(pod) for pod in companion.all("Pod"))
    assert not companion.all("Service")


def test_a_copy_of_a_worker_is_not_ours_to_hold(standalone):
    serving(standalone)
    (ours,) = deployments(standalone)
    copy = {key: ours[key] for key in ("apiVersion", "kind", "spec")}
    standalone.apply(copy | {"metadata": {"name": "copy", "labels": labels_of(ours)}})
    standalone.run(30)

    copies = {name for name in offering(standalone) if name.startswith("copy-")}
    assert copies
    assert held(standalone) == offering(standalone) - copies


def test_a_new_installation_holds_the_workers_again(cluster):
    before = held(cluster)
    cluster.stop_operator()
    for service in cluster.all("Service"):
        if HELD_LABEL in labels_of(service):
            cluster.delete("Service", name_of(service))
    assert not held(cluster)

    cluster.start_operator()
    cluster.run(30)

    assert held(cluster) == before
