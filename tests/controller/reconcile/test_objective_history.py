"""Losing or changing an objective is announced, recorded, and can be undone."""

import pytest

from dgd_admission.clients.kube.kinds import CLUSTER_POLICY, DGD, POLICY
from tests.support import dgds
from tests.support.fake.graphs import graph, limiting, readiness, request_limits, started
from tests.support.fake.objectives import (
    OBJECTIVE,
    change,
    fleet,
    held,
    kv_threshold,
    undo,
    warning_events,
)

STRICT = {"ttft": "200ms", "itl": "30ms"}
LOSS = (
    "Live stops enforcing its objective (ttft 1s, itl 100ms), so aggregated will admit everything"
)


def test_deleting_the_only_objective_warns_at_apply_and_by_an_event(either):
    change(either, dgds.policy("chat", tuning=OBJECTIVE), graph())
    assert f"DynamoGraphDeployment chat: {LOSS}" in either.delete(POLICY, "chat")
    either.run(90)
    assert (held(either), warning_events(either).count("LiveRemoved")) == (None, 1)


def test_a_label_that_takes_a_graph_from_its_objective_warns(either):
    target = {"selector": {"matchExpressions": [{"key": "tier", "operator": "DoesNotExist"}]}}
    change(either, dgds.cluster_policy(target=target, tuning=OBJECTIVE), graph())
    assert LOSS in either.patch(DGD, "chat", {"metadata": {"labels": {"tier": "trial"}}})


def test_a_policy_that_is_made_again_at_once_never_loses_its_thresholds(either):
    change(either, policy := dgds.policy("chat", tuning=OBJECTIVE), graph())
    new = started(either)
    either.delete(POLICY, "chat")
    either.run(3)
    assert kv_threshold(either)
    change(either, policy)
    assert (new, "LiveRemoved" in warning_events(either)) == ([], False)


def test_undo_takes_back_the_objective_and_leaves_older_limits_alone(either):
    change(either, graph())
    change(either, limiting(8, tuning=OBJECTIVE))
    change(either, limiting(8, tuning=STRICT))
    newest = either.get(POLICY, "chat")["status"]["history"][0]
    assert newest["tuning"] == {
        "old": {"mode": "Live"} | OBJECTIVE,
        "new": {"mode": "Live"} | STRICT,
    }

    undo(either)
    assert (held(either), request_limits(either)) == ((1, 0.1), [8, 8])
    undo(either)
    assert held(either) == (0.2, 0.03)


@pytest.mark.parametrize("seconds", [2, 90], ids=["before the pods", "afterwards"])
def test_undo_takes_back_the_limits_and_the_objective_of_one_write(either, seconds):
    change(either, limiting(8, tuning=OBJECTIVE), graph())
    either.apply(limiting(4, tuning=STRICT))
    either.run(seconds)
    undo(either)
    assert (held(either), request_limits(either)) == ((1, 0.1), [8, 8])


def test_undo_of_a_first_objective_ends_live(either):
    change(either, limiting(8), graph())
    change(either, limiting(8, tuning=STRICT))
    undo(either)
    assert (held(either), request_limits(either)) == (None, [8, 8])


def test_undo_of_a_fleets_objective_changes_one_graph(either):
    change(either, fleet(), graph(), graph("code"))
    change(either, dgds.cluster_policy(defaults={"requestLimit": 16}, tuning=STRICT))
    undo(either)
    assert (held(either), held(either, "code")) == ((1, 0.1), (0.2, 0.03))


def test_an_upgrade_or_a_new_leader_records_no_change_of_the_objective(either):
    change(either, dgds.policy("chat", tuning=OBJECTIVE), graph())
    either.restart_operator(kill=True)
    either.run(90)
    assert "history" not in either.get(POLICY, "chat")["status"]


@pytest.mark.parametrize("kind", [POLICY, CLUSTER_POLICY], ids=["own", "the cluster's"])
def test_undo_of_a_deletion_brings_live_back_and_yields_to_the_restored_policy(standalone, kind):
    def policy(limit, tuning):
        own = limiting(limit, tuning=tuning)
        return own if kind is POLICY else dgds.cluster_policy("chat", **own["spec"])

    change(standalone, policy(8, OBJECTIVE), graph())
    standalone.delete(kind, "chat")
    standalone.run(150)
    assert (held(standalone), request_limits(standalone)) == (None, [None, None])

    undo(standalone)
    assert (held(standalone), request_limits(standalone)) == ((1, 0.1), [8, 8])

    change(standalone, policy(6, {"itl": "80ms"}))
    assert (held(standalone), request_limits(standalone)) == ((None, 0.08), [6, 6])
    assert readiness(standalone, name="undo-chat")[0] == "Overridden"


def test_undo_of_a_fleets_objective_passes_a_preview(either):
    change(either, dgds.cluster_policy(tuning=OBJECTIVE), limiting(4, mode="Audit"), graph())
    change(either, dgds.cluster_policy(tuning=STRICT))
    undo(either)
    assert (held(either), request_limits(either)) == ((1, 0.1), [None, None])


def test_undo_takes_back_one_write_that_changed_the_limits_and_dropped_the_objective(either):
    change(either, limiting(8, tuning=OBJECTIVE), graph())
    change(either, limiting(4))
    undo(either)
    assert (held(either), request_limits(either)) == ((1, 0.1), [8, 8])


def test_the_loss_of_an_objective_that_could_not_be_recorded_yet_is_announced(standalone):
    change(standalone, graph())
    standalone.fail(DGD)
    change(standalone, dgds.policy("chat", tuning=OBJECTIVE))
    assert held(standalone) == (1, 0.1)
    assert LOSS in str(standalone.delete(POLICY, "chat"))
