"""A preview, advice or a mistyped target takes neither limits nor `Live` away."""

import pytest

from dgd_admission.api.names import ENFORCED_ANNOTATION, MANAGER
from dgd_admission.clients.kube.kinds import CLUSTER_POLICY, DGD, POLICY
from tests.support import dgds
from tests.support.fake.graphs import graph, limiting, readiness, request_limits, started
from tests.support.fake.objectives import OBJECTIVE, change, fleet, held, kv_threshold

PREVIEW = limiting(4, mode="Audit", tuning={"itl": "30ms"}, rollout={"drain": True})
NAMES = ("chat", "code", "docs")
TYPOS = [
    {"selector": {"matchLabels": {"tier": "prodution"}}},
    {"namespaceSelector": {"matchLabels": {"tier": "prodution"}}},
]


def test_a_teams_preview_leaves_the_fleets_limits_and_thresholds_in_force(either):
    change(either, fleet(), graph())
    before, new = kv_threshold(either), started(either)

    warnings = change(either, PREVIEW)

    assert "restarts" not in warnings
    assert (new, held(either)) == ([], (1, 0.1))
    assert kv_threshold(either) == pytest.approx(before, rel=0.1)
    message = "chat: the policy only audits, so policy cdap/fleet stays in force"
    assert readiness(either) == ("Audited", message)
    (pool,) = either.get(POLICY, "chat")["status"]["graphs"][0]["pools"]
    values = [pool[each]["requestLimit"]["value"] for each in ("limits", "pendingLimits")]
    assert (values, pool["protected"]) == ([16, 4], True)
    assert either.condition(CLUSTER_POLICY, "fleet", "Tuning")["reason"] == "Holding"


def test_a_new_graph_and_a_change_of_the_fleet_pass_a_preview(either):
    change(either, fleet(), PREVIEW, graph())
    assert (request_limits(either), held(either)) == ([16, 16], (1, 0.1))
    change(either, dgds.cluster_policy(defaults={"requestLimit": 8}, tuning={"itl": "80ms"}))
    assert (request_limits(either), held(either)) == ([8, 8], (None, 0.08))


@pytest.mark.parametrize("previewed", [PREVIEW, dgds.policy("chat", mode="Audit")])
def test_a_policy_that_turns_to_audit_keeps_what_it_gave(either, previewed):
    change(either, fleet(), limiting(8, tuning={"itl": "80ms"}), graph())
    new = started(either)

    warnings = change(either, previewed)
    either.replace(graph())
    either.restart_operator(kill=True)
    either.run(90)

    assert "Live goes on enforcing itl 80ms under Audit" in warnings
    assert (new, request_limits(either), held(either)) == ([], [8, 8], (None, 0.08))
    assert kv_threshold(either)
    assert either.condition(POLICY, "chat", "Tuning")["reason"] == "Holding"


@pytest.mark.parametrize("own", [[], [dgds.policy("chat", rollout={})]], ids=["new", "in force"])
def test_a_preview_allows_no_downtime(standalone, own):
    change(standalone, fleet(), *own, graph(replicas=1))
    for node in ("gpu-a", "gpu-b"):
        used = [p for p in standalone.pods("chat", "aggregated") if p["spec"]["nodeName"] == node]
        standalone.nodes.change(node, gpus=len(used))
    preview = dgds.policy("chat", mode="Audit", rollout={"allowDowntime": True})
    change(standalone, preview, dgds.cluster_policy(defaults={"requestLimit": 8}))
    assert request_limits(standalone) == [16]


def test_an_objective_alone_is_enforced_and_the_half_that_it_drops_is_named(either):
    change(either, fleet(), graph())
    warnings = change(either, dgds.policy("chat", tuning={"ttft": "2s"}))
    assert held(either) == (2, None)
    assert "Live stops enforcing `itl` (ttft 1s, itl 100ms -> ttft 2s)" in warnings


def test_advice_leaves_the_fleets_live_in_force(either):
    change(either, fleet(), graph())
    new = started(either)
    warnings = change(either, dgds.policy("chat", tuning={"mode": "Recommend", "ttft": "2s"}))
    assert (new, held(either), readiness(either)[0]) in [
        ([], (1, 0.1), reason) for reason in ("Serving", "Applied")
    ]
    assert "restarts" not in warnings
    assert kv_threshold(either)


def test_disabled_lifts_the_thresholds_at_once_and_with_suspend_restarts_nothing(either):
    change(either, fleet(), graph())
    new = started(either)
    warnings = either.apply(dgds.policy("chat", tuning={"mode": "Disabled"}, suspend=True))
    either.run(3)
    assert kv_threshold(either) is None
    assert any("Live stops enforcing its objective" in warning for warning in warnings)
    either.run(90)
    assert new == []


@pytest.mark.parametrize("first", ["mistype", "suspend"])
@pytest.mark.parametrize("typo", TYPOS, ids=["selector", "namespaceSelector"])
def test_a_suspended_policy_keeps_the_graphs_that_it_no_longer_targets(either, typo, first):
    change(either, fleet(), *(graph(name, replicas=1) for name in NAMES))
    new = started(either)

    either.apply(fleet(target=typo) if first == "mistype" else fleet(suspend=True))
    either.run(2)
    assert all(kv_threshold(either, name) for name in NAMES)
    change(either, fleet(target=typo, suspend=True))
    either.restart_operator(kill=True)
    either.run(120)

    assert new == []
    assert all(kv_threshold(either, name) for name in NAMES)
    resumed = "\n".join(either.apply(fleet(target=typo, suspend=False)))
    assert resumed.count("loses its limits") == len(NAMES)
    assert "Live stops enforcing its objective" in resumed


def test_a_suspended_policy_keeps_the_graph_whose_name_it_mistypes(either):
    change(either, limiting(8, tuning=OBJECTIVE), graph())
    new = started(either)
    change(either, limiting(8, target={"name": "caht"}, suspend=True))
    assert (new, request_limits(either), held(either)) == ([], [8, 8], (1, 0.1))


@pytest.mark.parametrize("source", ["fleet", "chat"])
def test_a_graph_with_no_record_keeps_its_limits_under_an_audit(either, source):
    """A graph has no record of the policies in force after an upgrade from an older release."""
    change(either, fleet(), *([limiting(8)] if source == "chat" else []), graph())
    change(either, limiting(4, mode="Audit"))
    limits, new = request_limits(either), started(either)
    either.stop_operator()
    either.server.mutators.clear()
    either.server.validators.clear()
    dgd = either.get(DGD, "chat")
    annotations = dgd["metadata"].get("annotations", {})
    assert "enforced" in dgd["status"] or ENFORCED_ANNOTATION in annotations
    older = dgd | {
        "metadata": dgd["metadata"]
        | {"annotations": {k: v for k, v in annotations.items() if k != ENFORCED_ANNOTATION}},
        "status": {k: v for k, v in dgd["status"].items() if k != "enforced"},
    }
    either.store.set_status(MANAGER, either.store.update(MANAGER, older), older["status"])
    either.server.mutators.append(either._mutate)
    either.start_operator()
    either.run(120)
    assert (new, request_limits(either)) == ([], limits)


@pytest.mark.parametrize(
    "own",
    [
        dgds.policy("chat", tuning={"mode": "Recommend", "ttft": "2s"}),
        dgds.policy("chat", mode="Audit", tuning={"ttft": "2s"}),
        limiting(4, mode="Audit"),
    ],
    ids=["advice", "a previewed objective", "previewed limits"],
)
def test_a_suspended_fleet_keeps_its_deleted_objective_beneath_a_preview_or_advice(either, own):
    change(either, fleet(), own, graph())
    new = started(either)
    change(either, dgds.cluster_policy(defaults={"requestLimit": 16}, suspend=True))
    assert (new, held(either)) == ([], (1, 0.1))
    assert kv_threshold(either)


def test_advice_does_not_replace_frontends_that_an_audit_keeps(either):
    change(either, dgds.cluster_policy(tuning=OBJECTIVE), limiting(8), graph())
    change(either, limiting(8, mode="Audit"))
    change(either, dgds.cluster_policy())
    new = started(either)
    warnings = change(either, dgds.cluster_policy(tuning={"mode": "Recommend", "ttft": "1s"}))
    assert ("restarts" in warnings, new) == (False, [])


def test_an_objective_that_only_a_suspension_keeps_is_announced_as_ending(either):
    change(either, limiting(8, suspend=True), dgds.cluster_policy(tuning=OBJECTIVE), graph())
    assert "when the suspension ends" in change(either, dgds.cluster_policy())
    assert kv_threshold(either)


def test_a_pool_stays_protected_while_live_goes_on_under_audit(either):
    change(either, dgds.policy("chat", tuning=OBJECTIVE), graph())
    change(either, dgds.policy("chat", tuning=OBJECTIVE, mode="Audit"))
    either.run(60)

    (pool,) = either.get(POLICY, "chat")["status"]["graphs"][0]["pools"]
    assert pool["protected"]
