"""We change and delete only what we made and can read, and fight nobody over it."""

import copy
import json

import pytest

from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import (
    RECORD_ANNOTATION,
)
from dgd_admission.clients.kube.kinds import DEPLOYMENT, DGD, POLICY
from tests.support.fake.graphs import (
    deployments,
    graph,
    limiting,
    pod_names,
    readiness,
    request_limits,
    serving,
    started,
)


def name_of(obj):
    return obj["metadata"]["name"]


def copy_of(obj, name, owned=False):
    kept = ("labels", "annotations", *(["ownerReferences"] if owned else []))
    metadata = {key: obj["metadata"][key] for key in kept if key in obj["metadata"]}
    return {**obj, "metadata": metadata | {"name": name}}


@pytest.mark.parametrize(
    ("kind", "owned"),
    [
        ("Service", False),
        ("PodDisruptionBudget", False),
        ("Deployment", False),
        ("Deployment", True),
    ],
)
def test_somebody_elses_object_with_our_labels_stays(standalone, kind, owned):
    cluster = serving(standalone)
    cluster.create(copy_of(cluster.all(kind)[0], "theirs", owned))
    theirs = cluster.get(kind, "theirs")

    cluster.apply(limiting(8))
    cluster.settle()

    assert cluster.get(kind, "theirs")["spec"] == theirs["spec"]
    assert readiness(cluster)[0] == "Serving"


def with_unknown_limit(record):
    return json.dumps(json.loads(record) | {"limits": {"newLimit": [1, "policy"]}})


def without_labels(record):
    return json.dumps(json.loads(record) | {"template": {"metadata": {}, "spec": {}}})


DAMAGE = [lambda _: None, lambda record: record[:40], with_unknown_limit, without_labels]


def damage(cluster, how):
    (deployment,) = deployments(cluster)
    record = how(annotations_of(deployment)[RECORD_ANNOTATION])
    patch = {"metadata": {"annotations": {RECORD_ANNOTATION: record}}}
    cluster.patch(DEPLOYMENT, name_of(deployment), patch)
    return name_of(deployment)


@pytest.mark.parametrize("how", DAMAGE)
def test_a_damaged_record_is_written_again_with_no_restart(standalone, how):
    cluster = serving(standalone)
    pods = pod_names(cluster)
    damage(cluster, how)
    cluster.settle()
    assert (pod_names(cluster), readiness(cluster)[0]) == (pods, "Serving")


@pytest.mark.parametrize("how", DAMAGE)
def test_an_unreadable_deployment_that_is_not_the_wanted_one_keeps_its_pods(standalone, how):
    cluster = serving(standalone)
    pods = pod_names(cluster)
    cluster.apply(limiting(8))
    name = damage(cluster, how)
    cluster.settle()

    assert pods <= pod_names(cluster)
    reason, message = readiness(cluster)
    assert (reason, name in message) == ("UnreadableRecord", True)
    cluster.delete(DEPLOYMENT, name)
    cluster.settle()
    assert (request_limits(cluster), readiness(cluster)[0]) == ([8, 8], "Serving")


def test_an_orphan_with_an_unreadable_record_is_reported_and_keeps_its_pods(standalone):
    cluster = serving(standalone)
    pods = pod_names(cluster)
    cluster.delete(DGD, "chat", orphan=True)
    cluster.run(5)
    name = damage(cluster, DAMAGE[0])
    cluster.apply(limiting(8))
    cluster.apply(graph())
    cluster.settle()

    reason, message = readiness(cluster)
    assert (reason, name in message, pods <= pod_names(cluster)) == ("UnreadableRecord", True, True)


def test_new_pods_beside_an_unreadable_deployment_are_announced(standalone):
    cluster = serving(standalone)
    damage(cluster, DAMAGE[0])
    assert "restarts the pods of aggregated" in str(cluster.apply(limiting(8)))


def test_a_webhook_that_edits_new_deployments_causes_no_restart(standalone):
    async def mirror(request, old, new):
        if new["kind"] == "Deployment" and not old:
            new = copy.deepcopy(new)
            new["spec"]["template"]["spec"]["containers"][0]["image"] = "mirror.example/d:1.7.0"
        return new

    standalone.server.mutators.append(mirror)
    starts = started(standalone)
    cluster = serving(standalone)
    cluster.restart_operator()
    cluster.patch(
        DEPLOYMENT, name_of(*deployments(cluster)), {"metadata": {"annotations": {"a": "b"}}}
    )
    cluster.apply(graph(replicas=3))
    cluster.settle()

    assert sorted(starts) == ["aggregated"] * 3 + ["frontend"]


def test_a_webhook_that_enforces_a_floor_of_replicas_is_named_and_not_fought(standalone):
    async def floor(request, old, new):
        if new["kind"] == "Deployment" and new["spec"]["replicas"] < 3:
            return new | {"spec": new["spec"] | {"replicas": 3}}
        return new

    standalone.server.mutators.append(floor)
    standalone.apply(limiting(4), graph())
    standalone.run(60)
    standalone.writes()
    standalone.run(600)

    assert len([each for each in standalone.writes() if each.kind == "Deployment"]) <= 6
    reason, message = readiness(standalone)
    assert (reason, "a mutating admission webhook" in message) == ("Contested", True)


def test_an_autoscaler_that_aims_at_our_deployment_causes_few_restarts(standalone):
    cluster = serving(standalone)
    name, starts = name_of(*deployments(cluster)), started(cluster)
    for _ in range(40):
        cluster.patch(DEPLOYMENT, name, {"spec": {"replicas": 3}}, actor="hpa")
        cluster.run(15)
    assert len(starts) <= 6
    assert readiness(cluster)[0] == "Contested"


def test_an_edited_template_is_set_back_also_after_a_restart(standalone):
    cluster = serving(standalone)
    (before,) = deployments(cluster)
    cluster.stop_operator()
    path = "/spec/template/spec/containers/0/image"
    cluster.patch(DEPLOYMENT, name_of(before), [{"op": "replace", "path": path, "value": "other"}])
    cluster.start_operator()
    cluster.settle()
    assert deployments(cluster)[0]["spec"] == before["spec"]


def test_a_damaged_record_of_a_renamed_pool_restarts_nothing_either(standalone):
    renamed = graph()
    renamed["spec"]["components"][1]["name"] = "renamed"
    serving(standalone).apply(renamed)
    standalone.settle()
    pods = standalone.pods("chat")
    [name] = (
        n for each in standalone.all(DEPLOYMENT) if "renamed" in (n := each["metadata"]["name"])
    )
    standalone.patch(DEPLOYMENT, name, {"metadata": {"annotations": {RECORD_ANNOTATION: ""}}})
    standalone.settle()
    assert (standalone.pods("chat"), readiness(standalone)[0]) == (pods, "Serving")


def test_limits_are_known_and_their_loss_is_announced_while_a_record_is_unreadable(standalone):
    cluster = serving(standalone)
    cluster.fail(DEPLOYMENT)
    damage(cluster, DAMAGE[0])
    cluster.run(60)
    (pool,) = cluster.get(DGD, "chat")["status"]["admission"]["pools"]
    assert pool["limits"]["requestLimit"]["value"] == 4
    assert "aggregated loses its limits" in str(cluster.delete(POLICY, "chat"))


@pytest.mark.parametrize("replicas", [0, 2])
@pytest.mark.parametrize("flag", ["--max-num-seqs", "--model-name"])
def test_a_workers_unreadable_record_moves_the_frontend_only_for_another_model(
    standalone, replicas, flag
):
    def renamed(*flags):
        dgd = graph("chat", *flags, replicas=replicas)
        dgd["spec"]["components"][1]["name"] = "pool"
        return dgd

    cluster = serving(standalone)
    cluster.apply(renamed())
    cluster.settle()
    new, (deployment,) = started(cluster), deployments(cluster, "pool")
    damaged = {"metadata": {"annotations": {RECORD_ANNOTATION: "{"}}}
    cluster.server.validators.clear()
    cluster.stop_operator()
    cluster.apply(renamed(flag, "32"))
    cluster.patch(DEPLOYMENT, name_of(deployment), damaged)
    cluster.start_operator()
    cluster.settle()
    assert ("frontend" in new) == (flag == "--model-name")
