"""The reconciler's write beside NVIDIA's operator, and each way in which it can fail."""

import pytest

from dgd_admission.api.names import (
    REVISION_ANNOTATION,
)
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import DGD, POLICY
from dgd_admission.controller.webhooks.mutate import mutate
from tests.support.builders import QUEUE
from tests.support.fake.graphs import (
    graph,
    limiting,
    pod_spec,
    readiness,
    request_limits,
    serving,
)


def events(cluster):
    return [event["reason"] for event in cluster.all("Event") if event["type"] == "Warning"]


def in_force(cluster):
    condition = cluster.condition(POLICY, "chat", "InForce")
    return condition["status"], condition["reason"]


def test_the_write_is_one_annotation_guarded_by_the_resource_version(companion):
    serving(companion).apply(limiting(8))
    companion.settle()
    (write,) = (each for each in companion.writes() if each.kind == DGD.kind)
    assert write.body.keys() == {"metadata"}
    assert write.body["metadata"].keys() == {"resourceVersion", "annotations"}
    assert write.body["metadata"]["annotations"].keys() == {REVISION_ANNOTATION}
    assert (request_limits(companion), in_force(companion)[0]) == ([8, 8], "True")


def test_what_the_dgd_sets_by_hand_is_not_asked_for_again_and_again(companion):
    dgd = graph()
    pod_spec(dgd)["terminationGracePeriodSeconds"] = 90
    companion.apply(limiting(4, rollout={"drain": True}), dgd)
    companion.settle()
    assert not [each for each in companion.writes() if each.kind == DGD.kind]


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (ApiError(409, "conflict"), "Starting"),
        (ApiError(403, "frozen"), "WriteRefused"),
        (ApiError(500, "away"), "Retrying"),
    ],
)
def test_a_write_that_does_not_land_is_reported_and_tried_again(companion, error, reason):
    failure = serving(companion).fail(DGD, error=error)
    companion.apply(limiting(8))
    companion.run(20)
    assert readiness(companion)[0] == reason
    assert in_force(companion) == ("Unknown", "RollingOut")

    failure.end()
    companion.settle(quiet=70)
    assert request_limits(companion) == [8, 8]


def test_a_mutating_webhook_that_is_not_called_is_named(companion):
    serving(companion).server.mutators.clear()
    companion.apply(limiting(8))
    companion.run(20)
    assert "webhook was not called" in readiness(companion)[1]


def test_limits_stay_where_the_dgd_would_break_without_them_and_one_event_says_so(companion):
    dgd = graph()
    pod_spec(dgd)["containers"][0]["env"] = [{"name": QUEUE, "value": "8"}]
    companion.apply(limiting(4), dgd)
    companion.settle()
    companion.delete(POLICY, "chat")
    companion.run(300)
    assert (request_limits(companion), events(companion)) == ([4, 4], ["InvalidLimits"])


def test_no_event_quotes_a_refusal_which_may_contain_any_value_of_the_dgd(companion):
    serving(companion).fail(DGD, error=ApiError(422, 'Invalid value: "HF_TOKEN=abc"'))
    companion.apply(limiting(8))
    companion.run(60)
    assert "HF_TOKEN" in readiness(companion)[1]
    assert "WriteRefused" in events(companion)
    assert "HF_TOKEN" not in str(companion.all("Event"))


def test_an_audit_confirms_the_limits_that_the_dgd_has(companion):
    serving(companion).apply(limiting(8, mode="Audit"))
    companion.settle()
    assert "Enforcing it would change aggregated" in readiness(companion)[1]
    assert (request_limits(companion), in_force(companion)[0]) == ([4, 4], "True")


@pytest.mark.parametrize("mode", ["Enforce", "Audit"])
def test_a_restored_dgd_that_comes_before_its_policy_keeps_its_limits(companion, mode):
    stored = serving(companion).get(DGD, "chat")
    kept = {key: stored["metadata"][key] for key in ("name", "annotations")}
    companion.delete(DGD, "chat")
    companion.delete(POLICY, "chat")
    companion.settle()

    companion.create(stored | {"metadata": kept})
    companion.run(30)
    companion.apply(limiting(4, mode=mode))
    companion.settle(quiet=100)

    assert companion.get(DGD, "chat")["metadata"]["generation"] == 1
    assert request_limits(companion) == [4, 4]


@pytest.mark.parametrize("limited", [False, True])
def test_an_unreadable_update_is_denied_only_where_it_would_lose_limits(companion, limited):
    companion.apply(*([limiting(4)] if limited else []), graph())
    request = {"oldObject": (old := companion.get(DGD, "chat"))}
    answer = mutate(request | {"object": old | {"spec": {"components": 1}}}, ())
    assert (bool(answer.denials), answer.patch) == (limited, [])
