"""Workers have the drain label while they drain, and at no other time."""

import pytest

from dgd_admission.api.meta import key_of
from dgd_admission.api.names import DRAIN_LABEL, DYNAMO_TYPE_LABEL
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.controller.reconcile.drain_marks import MARK_SECONDS
from dgd_admission.in_force.worker_report import offers_model
from tests.support.fake import dynamo
from tests.support.fake.graphs import IMAGE, deployments, graph, limiting, pod_spec, serving
from tests.support.fake.nodes import is_ready
from tests.support.fake.store import deleting, labels_of


@pytest.fixture
def cluster(either):
    either.apply(limiting(4, rollout={"drain": True}), graph())
    either.settle()
    return either


def name_of(pod):
    return key_of(pod).name


def marked(cluster):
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


def deletions(cluster):
    """Returns a growing list: for each ready worker that is deleted, whether it was listed."""
    listed = []

    def note(change):
        begins = change.kind == "Pod" and change.new and deleting(change.new)
        if (
            begins
            and is_ready(change.old)
            and labels_of(change.old)[DYNAMO_TYPE_LABEL] != "frontend"
        ):
            endpoints = (e for each in cluster.all("EndpointSlice") for e in each["endpoints"])
            listed.append(change.key.name in {each["targetRef"]["name"] for each in endpoints})

    cluster.store.listeners.append(note)
    return listed


def test_a_worker_that_crashes_while_no_operator_runs_leaves_discovery(cluster):
    first, _ = cluster.pods("chat", "aggregated")
    cluster.stop_operator(kill=True)
    cluster.nodes.flap([first], 60)
    cluster.run(1)
    assert not marked(cluster)


@pytest.mark.parametrize("how", ["delete", "eviction"])
def test_a_worker_is_listed_before_it_is_deleted_and_then_withdraws_its_model(cluster, how):
    first, second = cluster.pods("chat", "aggregated")
    listed, cluster.endpoints.delay = deletions(cluster), 1

    cluster.delete("Pod", name_of(first)) if how == "delete" else cluster.request_eviction(first)
    cluster.run(1)

    assert (listed, marked(cluster)) == ([True], {name_of(first)})
    assert offering(cluster) == {name_of(second)}


def test_a_replica_that_does_not_lead_marks_a_worker_too(cluster):
    standby = cluster.start_operator()
    cluster.run(5)
    listed = deletions(cluster)
    cluster.request_eviction(cluster.pods("chat", "aggregated")[0])
    assert (listed, standby.operator.election.is_leader()) == ([True], False)


def test_a_second_review_of_one_delete_does_not_write_the_pod_again(cluster):
    first, _ = cluster.pods("chat", "aggregated")
    cluster.endpoints.delay = 2
    cluster.writes()
    cluster.delete("Pod", name_of(first))
    assert len([write for write in cluster.writes() if write.kind == "Pod"]) == 1


def test_a_dry_run_marks_nothing(cluster):
    cluster.request_eviction(cluster.pods("chat", "aggregated")[0], dry_run=True)
    assert not marked(cluster)


@pytest.mark.parametrize("fault", ["no listing", "no label"])
def test_a_drain_mark_that_fails_does_not_keep_a_pod_from_being_deleted(cluster, fault):
    first, _ = cluster.pods("chat", "aggregated")
    if fault == "no label":
        cluster.fail("Pod")
    cluster.endpoints.delay, start = 600, cluster.clock.seconds
    cluster.request_eviction(first)
    assert deleting(cluster.get("Pod", name_of(first)))
    assert cluster.clock.seconds - start < 4


def test_a_deletion_that_the_webhook_has_missed_is_marked_at_once(cluster):
    first, second = cluster.pods("chat", "aggregated")
    cluster.evict(first)
    cluster.run(0.1)
    assert (marked(cluster), offering(cluster)) == ({name_of(first)}, {name_of(second)})


@pytest.mark.parametrize("change", [limiting(5), graph(replicas=1)], ids=["rollout", "scale-down"])
def test_our_own_steps_mark_a_worker_without_the_webhook_and_unmark_the_rest(standalone, change):
    serving(standalone, replicas=3)
    listed, standalone.endpoints.delay = deletions(standalone), 1
    standalone.apply(change)
    standalone.settle()
    assert len(listed) >= 2
    assert all(listed)
    assert not marked(standalone)


def test_a_rollout_goes_on_where_pods_may_not_be_labelled(standalone):
    serving(standalone)
    standalone.fail("Pod", error=ApiError(403, "a policy forbids that label"))
    standalone.apply(graph(replicas=1))
    standalone.run(30)
    assert len(standalone.pods("chat", "aggregated")) == 1


@pytest.fixture
def refused(standalone):
    """A worker whose eviction the disruption budget has just refused, while the other drains."""
    serving(standalone).nodes.start_seconds = 600
    first, second = standalone.pods("chat", "aggregated")
    standalone.evict(first)
    standalone.run(10)
    with pytest.raises(ApiError, match="disruption budget"):
        standalone.request_eviction(second)
    assert marked(standalone) == {name_of(second)}
    return second


def test_a_drain_mark_expires_without_a_deletion_unless_it_is_renewed(standalone, refused):
    standalone.run(MARK_SECONDS - 2)
    with pytest.raises(ApiError, match="disruption budget"):
        standalone.request_eviction(refused)
    standalone.run(MARK_SECONDS - 2)
    assert marked(standalone) == offering(standalone) == {name_of(refused)}
    standalone.run(3)
    assert not marked(standalone)


def test_a_marked_worker_that_turns_unready_leaves_discovery_at_once(standalone, refused):
    standalone.nodes.flap([refused], 10)
    standalone.run(1)
    assert not marked(standalone)


def test_the_permanent_drain_labels_of_an_earlier_release_are_removed(cluster):
    cluster.stop_operator()
    pods = {name_of(pod) for pod in cluster.pods("chat", "aggregated")}
    for name in pods:
        cluster.patch("Pod", name, {"metadata": {"labels": {DRAIN_LABEL: "true"}}})
    cluster.start_operator()
    cluster.run(MARK_SECONDS + 10)
    assert (marked(cluster), offering(cluster)) == (set(), pods)


def test_a_worker_that_never_becomes_idle_leaves_discovery_with_half_its_grace_period_left(cluster):
    cluster.nodes.drain_seconds = 600
    pod, _ = cluster.pods("chat", "aggregated")
    cluster.evict(pod)

    cluster.run(295)
    assert name_of(pod) in marked(cluster)
    cluster.run(10)
    assert name_of(pod) not in marked(cluster)


def test_a_new_leader_withdraws_a_worker_that_was_deleted_under_the_last_leader(cluster):
    cluster.nodes.drain_seconds = 600
    pod, _ = cluster.pods("chat", "aggregated")
    cluster.stop_operator(kill=True)
    cluster.evict(pod)
    cluster.start_operator()
    cluster.until(lambda: name_of(pod) not in offering(cluster), timeout=30)
    assert name_of(pod) in marked(cluster)


def test_a_pod_that_offers_no_model_is_not_marked(cluster):
    pod, _ = cluster.pods("chat", "aggregated")
    cluster.delete("DynamoWorkerMetadata", name_of(pod))
    cluster.request_eviction(pod)
    cluster.run(1)
    assert not marked(cluster)


def test_a_pod_with_our_hook_is_marked_also_after_its_policy_has_gone(companion):
    companion.apply(limiting(4, rollout={"drain": True}), graph())
    companion.settle()
    pod, _ = companion.pods("chat", "aggregated")
    companion.nodes.start_seconds = 600
    companion.delete("DynamoAdmissionPolicy", "chat")
    companion.until(lambda: len(companion.pods("chat", "aggregated")) > 2)
    listed = deletions(companion)
    companion.delete("Pod", name_of(pod))
    assert listed == [True]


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
    companion.request_eviction(companion.pods("chat", "aggregated", ready=True)[0])
    companion.run(1)
    assert not any(DRAIN_LABEL in labels_of(pod) for pod in companion.all("Pod"))
    assert not companion.all("Service")


def test_a_copy_of_a_worker_is_not_marked(standalone):
    serving(standalone)
    (ours,) = deployments(standalone)
    copy = {key: ours[key] for key in ("apiVersion", "kind", "spec")}
    standalone.apply(copy | {"metadata": {"name": "copy", "labels": labels_of(ours)}})
    standalone.run(30)

    copied = next(pod for pod in standalone.all("Pod") if name_of(pod).startswith("copy-"))
    standalone.request_eviction(copied)
    standalone.run(1)

    assert name_of(copied) in offering(standalone)
    assert not marked(standalone)


def test_a_new_installation_has_the_service_before_it_is_needed(cluster):
    cluster.stop_operator()
    for service in cluster.all("Service"):
        if DRAIN_LABEL in labels_of(service):
            cluster.delete("Service", name_of(service))
    cluster.start_operator()
    cluster.run(30)

    listed = deletions(cluster)
    cluster.request_eviction(cluster.pods("chat", "aggregated")[0])
    assert listed == [True]
