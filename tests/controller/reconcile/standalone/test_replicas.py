"""A pool that runs shrinks only when somebody gives it a lower number."""

import pytest

from dgd_admission.api.names import RECORD_ANNOTATION
from dgd_admission.clients.kube.kinds import ADAPTER
from tests.support import dgds
from tests.support.builders import as_v1alpha1
from tests.support.fake.graphs import IMAGE, deployments, graph, limiting, pod_names
from tests.support.fake.nodes import MISSING, is_ready
from tests.support.fake.store import labels_of

AUTOSCALED = {"scalingAdapter": {}}


def pool(name="aggregated", *flags, role="aggregated", image=IMAGE, **fields):
    made = dgds.mocker(role, *flags, name=name, image=image)
    del made["replicas"]
    return made | fields


def chat(*pools):
    return dgds.dgd("chat", dgds.frontend(image=IMAGE), *pools)


def scale(cluster, name, replicas):
    cluster.patch(ADAPTER, f"chat-{name.lower()}", {"spec": {"replicas": replicas}})


def size(cluster, name):
    return len(cluster.pods("chat", name, ready=True))


def adapters(cluster):
    return {each["metadata"]["name"]: each["spec"]["replicas"] for each in cluster.all(ADAPTER)}


def ready_workers(cluster):
    """Returns a growing list of the number of workers after each change in the cluster."""
    counts = []

    def note(_):
        pods = filter(is_ready, cluster.all("Pod"))
        counts.append(sum(labels_of(pod)["dgd-admission.dev/role"] != "frontend" for pod in pods))

    cluster.store.listeners.append(note)
    return counts


@pytest.fixture
def four(standalone):
    """An adapter has scaled the pool to four pods, and its manifest states no `replicas`."""
    standalone.apply(limiting(4), chat(pool(**AUTOSCALED)))
    standalone.settle()
    scale(standalone, "aggregated", 4)
    standalone.settle()
    return standalone


@pytest.mark.parametrize(
    "renamed",
    [
        pool("workers", **AUTOSCALED),
        pool("workers", replicas=1, **AUTOSCALED),
        pool("workers", "--model-name", "next", **AUTOSCALED),
        pool("Aggregated", **AUTOSCALED),
    ],
    ids=["plain", "stale replicas", "new model", "case only"],
)
def test_a_renamed_pool_keeps_its_size_and_its_new_adapter_works(four, renamed):
    counts, name = ready_workers(four), renamed["name"]
    warnings = four.apply(chat(renamed))
    four.settle()

    adapter = f"chat-{name.lower()}"
    assert (size(four, name), size(four, "aggregated"), min(counts)) == (4, 0, 4)
    assert adapters(four) == {adapter: 4}
    assert any(
        f"4 replicas of aggregated; aim its autoscaler at dgdsa/{adapter}" in w for w in warnings
    )
    scale(four, name, 2)
    four.settle()
    assert size(four, name) == 2


@pytest.mark.parametrize("name", ["aggregated", "workers"])
def test_a_pool_that_loses_its_adapter_keeps_its_size_through_later_applies(four, name):
    counts = ready_workers(four)
    warnings = four.apply(chat(pool(name)))
    four.settle()
    four.restart_operator()
    four.run(5)
    four.replace(chat(pool(name, "--max-num-seqs", "32")))
    four.settle()

    assert (size(four, name), min(counts), adapters(four)) == (4, 4, {})
    assert any(f"{name} states no `replicas`, so it keeps the 4" in each for each in warnings)


def test_an_adapter_that_is_switched_off_in_v1alpha1_leaves_the_size(four):
    pods, dgd = pod_names(four), as_v1alpha1(chat(pool()))
    dgd["spec"]["services"]["aggregated"]["scalingAdapter"] = {"enabled": False}
    four.replace(dgd)
    four.settle()
    assert (pod_names(four), adapters(four)) == (pods, {})


def test_an_orphaned_adapter_does_not_scale_a_pool_that_no_longer_asks_for_one(four):
    four.delete("DynamoGraphDeployment", "chat", orphan=True)
    four.run(5)
    four.apply(chat(pool()))
    four.settle()
    scale(four, "aggregated", 1)
    four.settle()
    assert size(four, "aggregated") == 4


def test_a_scale_that_no_reconcile_has_seen_outlasts_the_adapter(four):
    four.server.validators.clear()
    four.stop_operator()
    scale(four, "aggregated", 5)
    four.apply(chat(pool()))
    four.start_operator()
    four.settle()
    assert (size(four, "aggregated"), adapters(four)) == (5, {})


@pytest.mark.parametrize("fields", [{}, AUTOSCALED], ids=["plain", "for an adapter"])
def test_replicas_that_are_dropped_in_the_middle_of_a_rollout_stay(standalone, fields):
    standalone.apply(limiting(4), graph(replicas=6))
    standalone.settle()
    standalone.apply(limiting(5))
    standalone.until(lambda: max(d["spec"]["replicas"] for d in deployments(standalone)) < 5)
    standalone.apply(chat(pool(**fields)))
    standalone.settle()
    assert size(standalone, "aggregated") == 6


def test_a_damaged_record_does_not_shrink_the_pool(four):
    four.apply(chat(pool()))
    four.settle()
    pods, (deployment,) = pod_names(four), deployments(four)
    damage = {"metadata": {"annotations": {RECORD_ANNOTATION: "{"}}}
    four.patch("Deployment", deployment["metadata"]["name"], damage)
    four.settle()
    assert pod_names(four) == pods


@pytest.mark.parametrize("fields", [{}, AUTOSCALED], ids=["plain", "with an adapter"])
def test_a_pool_that_is_renamed_while_its_record_is_damaged_keeps_its_size(four, fields):
    (deployment,) = deployments(four)
    damage = {"metadata": {"annotations": {RECORD_ANNOTATION: "{"}}}
    four.server.validators.clear()
    four.stop_operator()
    four.patch("Deployment", deployment["metadata"]["name"], damage)
    four.apply(chat(pool("workers", **fields)))
    four.start_operator()
    four.settle()
    assert size(four, "workers") == 4


def test_a_renamed_pool_keeps_its_size_when_the_same_edit_calls_off_a_new_model(standalone):
    standalone.apply(chat(pool(replicas=3)))
    standalone.settle()
    broken = IMAGE.replace("dynamo", MISSING)
    standalone.apply(chat(pool("aggregated", "--model-name", "next", image=broken, replicas=3)))
    standalone.run(10)
    standalone.apply(chat(pool("workers")))
    standalone.settle()
    assert size(standalone, "workers") == 3


def test_each_of_two_renamed_pools_keeps_its_own_size(standalone):
    def pools(suffix):
        return [pool(role + suffix, role=role, **AUTOSCALED) for role in ("prefill", "decode")]

    standalone.apply(chat(*pools("")))
    standalone.settle()
    scale(standalone, "prefill", 2)
    scale(standalone, "decode", 3)
    standalone.settle()
    standalone.apply(chat(*pools("-b")))
    standalone.settle()
    assert adapters(standalone) == {"chat-prefill-b": 2, "chat-decode-b": 3}


def test_a_pool_beside_one_that_stays_or_for_another_model_starts_with_one_pod(four):
    four.apply(chat(pool(**AUTOSCALED), pool("more")))
    four.settle()
    assert size(four, "more") == 1

    four.apply(chat(pool("more"), pool("other", "--model-name", "other")))
    four.settle()
    assert size(four, "other") == 1


def test_stated_replicas_count_once_the_adapter_is_gone_and_the_apply_says_so(either):
    either.apply(chat(pool(replicas=4, **AUTOSCALED)))
    either.settle()
    (warning,) = either.apply(chat(pool(replicas=1)))
    either.settle()
    assert "aggregated loses its scaling adapter, and goes from 4 replicas to 1" in warning
    assert size(either, "aggregated") == 1


@pytest.mark.parametrize(("first", "later"), [(1, 3), (3, 2)])
def test_a_pool_that_gets_its_earlier_name_back_keeps_its_latest_size(standalone, first, later):
    standalone.apply(chat(pool(replicas=first)))
    standalone.settle()
    standalone.apply(chat(pool("workers", replicas=later, image=IMAGE.replace("dynamo", MISSING))))
    standalone.run(30)
    assert size(standalone, "aggregated") == first

    standalone.apply(chat(pool()))
    standalone.settle()
    assert size(standalone, "aggregated") == later


def test_a_pool_that_gets_its_name_back_while_the_old_pods_drain_keeps_its_size(four):
    four.apply(chat(pool("workers")))
    four.until(lambda: not deployments(four)[0]["spec"]["replicas"])
    four.apply(chat(pool("aggregated", "--max-num-seqs", "32")))
    four.settle()
    assert size(four, "aggregated") == 4
