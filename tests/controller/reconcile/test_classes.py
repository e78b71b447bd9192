"""A graph with a frontend for each class, in both modes."""

import pytest

from dgd_admission.admission.live import KV_ROUTER
from dgd_admission.admission.sizes import policy_file, sizes_of
from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import DYNAMO_COMPONENT_LABEL, ROUTER_POLICY_ANNOTATION
from dgd_admission.clients.kube.kinds import DGD, POLICY, SERVICE
from tests.support import dgds
from tests.support.builders import env_of
from tests.support.fake.graphs import (
    IMAGE,
    deployments,
    pod_names,
    readiness,
    ready_counts,
    started,
)

DOORS = ("frontend", "batch")


def graph(*batch_args, model_args=(), doors=DOORS):
    frontends = (
        dgds.frontend(*(batch_args if name == "batch" else ()), image=IMAGE) | {"name": name}
        for name in doors
    )
    return dgds.dgd("chat", *frontends, dgds.mocker("aggregated", *model_args, image=IMAGE))


def tuning(chat=(), batch=(), **fields):
    classes = [
        {"name": "chat", "frontends": ["frontend"], "priority": 1} | dict(chat),
        {"name": "batch", "frontends": ["batch"], "ttft": "30s"} | dict(batch),
    ]
    return {"mode": "Live", "ttft": "1s", "classes": classes} | fields


def live(*args, **fields):
    return dgds.policy("chat", tuning=tuning(*args, **fields))


def change(cluster, *manifests):
    warnings = cluster.apply(*manifests)
    cluster.run(80)
    return " | ".join(warnings)


def sized(cluster):
    change(cluster, live(), graph())
    cluster.frontends.prefill_rate = 5000
    cluster.run(120)
    return started(cluster)


def files(cluster):
    pods = (pod for name in DOORS for pod in cluster.pods("chat", name))
    return [annotations_of(pod).get(ROUTER_POLICY_ANNOTATION) for pod in pods]


def both(ttft):
    return [policy_file(sizes_of(ttft, 5000), False)] * 2


def test_each_frontend_gets_the_router_and_the_same_file(either):
    sized(either)

    for name in DOORS:
        (pod,) = either.pods("chat", name, ready=True)
        assert KV_ROUTER.items() <= env_of(pod["spec"]["containers"][0]).items()
    assert files(either) == both(1)
    assert readiness(either)[0] in ("Serving", "Applied")
    assert not either.get(POLICY, "chat")["status"]["graphs"][0].get("findings")


def test_each_frontend_has_a_deployment_a_guard_and_a_service_and_all_are_peers(standalone):
    change(standalone, live(), graph())

    def reached(service):
        labels = (pod["metadata"]["labels"] for pod in standalone.pods("chat"))
        selector = service["spec"]["selector"].items()
        return sorted(each[DYNAMO_COMPONENT_LABEL] for each in labels if selector <= each.items())

    for name in DOORS:
        (deployment,) = deployments(standalone, name)
        containers = deployment["spec"]["template"]["spec"]["containers"]
        assert [each["name"] for each in containers] == ["main", "guard"]
        assert reached(standalone.get(SERVICE, f"chat-{name}")) == [name]
    (peers,) = (each for each in standalone.all(SERVICE) if "-peers-" in each["metadata"]["name"])
    assert reached(peers) == sorted(DOORS)


def test_priorities_weights_demand_and_itl_change_no_pod(either):
    new, spec = sized(either), either.get(DGD, "chat")["spec"]

    for policy in (
        live(batch={"priority": 2}),
        live({"priority": 0, "weight": 3}),
        live(batch={"countsAsDemand": True, "ttft": "1m"}),
        live({"itl": "40ms"}, models={"demo": {"itl": "80ms"}}),
        live(classes=[]),
    ):
        assert "restarts" not in change(either, policy)

    assert (new, either.get(DGD, "chat")["spec"]) == ([], spec)


@pytest.mark.parametrize(
    "policy", [live({"ttft": "2s"}), live(models={"demo": {"ttft": "2s"}})], ids=["class", "model"]
)
def test_the_strictest_ttft_replaces_every_frontend_once_and_no_worker(either, policy):
    new = sized(either)
    assert "ttft of 1 s at 5000 tokens a second -> sizes for a ttft of 2 s" in change(
        either, policy
    )
    assert (sorted(new), files(either)) == (sorted(DOORS), both(2))


def test_a_class_comes_changes_and_goes_without_touching_the_others(either):
    change(either, live(classes=[]), graph(doors=["frontend"]))
    either.frontends.prefill_rate = 5000
    either.run(80)
    before = pod_names(either)

    change(either, graph(), live())
    assert files(either) == both(1)
    new = started(either)
    change(either, graph("--kv-cache-block-size", "16"))
    assert new == ["batch"]
    change(either, live(classes=[]), graph(doors=["frontend"]))

    assert pod_names(either) == before


def test_a_change_of_model_switches_every_frontend_over(standalone):
    sized(standalone)
    counts = [ready_counts(standalone, component=name) for name in DOORS]

    standalone.apply(graph(model_args=["--block-size", "32"]))
    standalone.settle()

    containers = (pod["spec"]["containers"][0] for pod in standalone.pods("chat"))
    (worker,) = standalone.pods("chat", "aggregated")
    scope = env_of(worker["spec"]["containers"][0])["DYN_NAMESPACE"]
    assert all(scope.startswith(env_of(each)["DYN_NAMESPACE"]) for each in containers)
    assert (readiness(standalone)[0], min(map(min, counts))) == ("Serving", 1)


@pytest.mark.parametrize("kind", ["namespaced", "cluster"])
@pytest.mark.parametrize("policy_first", [True, False])
@pytest.mark.parametrize(
    ("rule", "written", "subject"),
    [
        ("classes-without-shared-bookings", tuning(), graph("--router-mode", "kv")),
        ("ignored-without-live", tuning(mode="Recommend"), graph()),
    ],
    ids=["bookings", "mode"],
)
def test_whichever_is_applied_second_is_warned(either, kind, policy_first, rule, written, subject):
    policy = dgds.policy("chat") if kind == "namespaced" else dgds.cluster_policy()
    policy["spec"]["tuning"] = written
    first, second = (policy, subject) if policy_first else (subject, policy)
    either.apply(first)
    either.run(10)
    assert f"[{rule}]" in " ".join(either.apply(second))
