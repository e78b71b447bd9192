"""A ceiling cannot be escaped by setting nothing, and it can require an objective."""

import pytest

from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import CLUSTER_POLICY
from tests.support import dgds
from tests.support.builders import QUEUE, REQUEST
from tests.support.fake.dynamo import flag, gate_limits
from tests.support.fake.graphs import IMAGE, graph, limiting, readiness, selecting, started
from tests.support.fake.objectives import OBJECTIVE, change, held, kv_threshold

LIMITS = {"requestLimit": 32, "queueLimit": 16}
EXEMPT = dgds.policy("chat", components={"aggregated": {}})


def ceiling(**maximum):
    return dgds.cluster_policy("ceiling", maximum=maximum)


def chat(capacity=64):
    """The graph's runtime defaults to a limit of the capacity, and a queue of twice that."""
    return graph(
        "chat", "--max-num-seqs", str(capacity), image="example.com/dynamo:1.7.0.dev20261026"
    )


def worker(cluster):
    return cluster.pods("chat", "aggregated")[0]["spec"]["containers"][0]


@pytest.mark.parametrize(
    "own", [[], [EXEMPT], [limiting(8, mode="Audit")]], ids=["no policy", "exempt", "an audit"]
)
def test_a_new_pool_that_sets_nothing_gets_the_ceiling(either, own):
    change(either, ceiling(**LIMITS), *own, chat())
    assert gate_limits(worker(either)) == {REQUEST: 32, QUEUE: 16}


def test_a_pool_that_is_exempted_from_the_defaults_gets_the_ceiling(either):
    change(either, dgds.cluster_policy(defaults={"requestLimit": 4}, maximum=LIMITS), chat())
    warnings = change(either, EXEMPT)
    assert gate_limits(worker(either)) == {REQUEST: 32, QUEUE: 16}
    assert "loses its limits" not in warnings


def test_a_runtime_with_no_default_limit_gets_the_ceiling_and_still_no_queue(either):
    change(either, ceiling(**LIMITS), graph())
    assert gate_limits(worker(either)) == {REQUEST: 32}


def test_a_ceiling_raises_no_default(either):
    change(either, ceiling(**LIMITS), chat(capacity=8))
    assert gate_limits(worker(either)) == {}


def test_a_ceiling_lowers_the_engines_default_capacity(either):
    change(either, ceiling(maxNumSeqs=48), graph())
    assert flag(worker(either), "--max-num-seqs") == "48"


@pytest.mark.parametrize("objective", [{}, OBJECTIVE], ids=["limits", "and an objective"])
def test_a_new_ceiling_restarts_no_worker_until_somebody_does(either, objective):
    change(either, chat())
    new = started(either)
    change(either, ceiling(**LIMITS, **objective))
    assert new == (["frontend"] if objective else [])
    assert readiness(either, CLUSTER_POLICY, "ceiling")[0] == "RestartNeeded"

    change(either, chat(capacity=96))
    assert gate_limits(worker(either)) == {REQUEST: 32, QUEUE: 16}


def audited_ceiling(**maximum):
    return dgds.cluster_policy("ceiling", maximum=maximum, mode="Audit")


def test_a_ceiling_that_is_switched_to_audit_during_a_rollout_takes_no_limit_away(either):
    change(either, ceiling(**LIMITS), chat())
    either.apply(chat(capacity=96))
    either.run(1)
    assert "loses its limits" not in change(either, audited_ceiling(**LIMITS))
    assert flag(worker(either), "--max-num-seqs") == "96"
    assert gate_limits(worker(either)) == {REQUEST: 32, QUEUE: 16}


def test_a_ceiling_under_audit_keeps_the_limits_that_it_gave_until_it_is_deleted(either):
    change(either, ceiling(**LIMITS), chat())
    change(either, audited_ceiling(requestLimit=2))
    change(either, chat(capacity=96))
    assert gate_limits(worker(either)) == {REQUEST: 32, QUEUE: 16}

    either.delete(CLUSTER_POLICY, "ceiling")
    change(either, chat(capacity=128))
    assert gate_limits(worker(either)) == {}


def test_a_ceiling_under_audit_refuses_no_higher_limit(either):
    change(either, ceiling(**LIMITS), chat())
    change(either, audited_ceiling(**LIMITS))
    change(either, limiting(48))
    assert gate_limits(worker(either))[REQUEST] == 48


def test_a_ceiling_that_never_reached_the_pods_is_called_off_by_audit(either):
    change(either, chat())
    change(either, ceiling(requestLimit=1))
    change(either, audited_ceiling(requestLimit=1))
    change(either, chat(capacity=96))
    assert gate_limits(worker(either)) == {}


@pytest.mark.parametrize(
    ("tuning", "expected"),
    [
        (None, (1, 0.1)),
        ({"mode": "Disabled"}, (1, 0.1)),
        ({"mode": "Recommend", "ttft": "5s"}, (1, 0.1)),
        ({"ttft": "500ms"}, (0.5, 0.1)),
        ({"ttft": "5s", "itl": "80ms"}, (1, 0.08)),
    ],
)
def test_a_ceiling_requires_an_objective_and_bounds_it(either, tuning, expected):
    change(either, dgds.policy("chat", **({"tuning": tuning} if tuning else {})), chat())
    change(either, ceiling(**OBJECTIVE))
    assert held(either) == expected
    assert kv_threshold(either)


@pytest.mark.parametrize(
    "tuning",
    [
        {"ttft": "2s"},
        {"ttft": "1s", "models": {"demo": {"ttft": "2s"}}},
        {"ttft": "1s", "classes": [{"name": "all", "frontends": ["frontend"], "ttft": "2s"}]},
    ],
)
def test_a_more_lenient_objective_is_refused(standalone, tuning):
    standalone.apply(ceiling(**OBJECTIVE), chat())
    with pytest.raises(ApiError, match="2s is above the maximum of 1s that policy cdap/ceiling"):
        standalone.apply(dgds.policy("chat", tuning=tuning))


def test_a_ceiling_that_a_graph_breaks_still_announces_its_frontends_restart(standalone):
    change(standalone, limiting(64), chat())
    warnings = change(standalone, ceiling(**LIMITS, **OBJECTIVE))
    assert "64 of policy chat is above the maximum" in warnings
    assert "this change restarts the pods of frontend" in warnings


@pytest.mark.parametrize(
    "own", [{"itl": "80ms"}, {"ttft": "5s", "itl": "80ms"}, {"mode": "Disabled"}]
)
def test_a_ceiling_under_audit_bounds_an_objective_until_that_is_edited(either, own):
    change(either, dgds.policy("chat", tuning=own), chat())
    change(either, ceiling(ttft="1s", itl="80ms"))
    assert "Live stops" not in change(either, audited_ceiling(**OBJECTIVE))
    assert held(either) == (1, 0.08)

    change(either, dgds.policy("chat", tuning={"ttft": "3s", "itl": "80ms"}))
    assert held(either) == (3, 0.08)


def test_a_ceiling_under_audit_does_not_pin_what_another_ceiling_requires(standalone):
    change(standalone, dgds.policy("chat", tuning={"ttft": "5s"}), chat())
    change(standalone, ceiling(itl="100ms"), dgds.cluster_policy(maximum={"ttft": "1s"}))
    change(standalone, audited_ceiling(itl="100ms"), dgds.cluster_policy(maximum={"ttft": "4s"}))
    assert held(standalone) == (4, 0.1)


def test_a_ceiling_that_audits_requires_nothing(either):
    change(either, dgds.cluster_policy(mode="Audit", maximum=LIMITS | OBJECTIVE), chat())
    assert (held(either), gate_limits(worker(either))) == (None, {})


def test_a_preview_does_not_take_what_a_ceiling_gave_for_its_own(either):
    change(either, ceiling(**LIMITS), chat())
    change(either, limiting(4, mode="Audit"))
    change(either, dgds.cluster_policy(defaults={"requestLimit": 8}))
    assert gate_limits(worker(either))[REQUEST] == 8


def test_a_policy_that_governs_nothing_restarts_no_pool_for_a_deleted_ceiling(either):
    change(either, ceiling(requestLimit=32), limiting("auto"), chat())
    either.delete(CLUSTER_POLICY, "ceiling")
    either.run(30)
    new = started(either)
    change(either, selecting(4))
    assert (new, readiness(either)[0]) == ([], "RestartNeeded")


def test_a_ceiling_restarts_no_pool_once_the_limits_that_break_it_turn_to_audit(either):
    pools = (dgds.mocker("aggregated", name=name, image=IMAGE) for name in ("a", "b"))
    dgd = dgds.dgd("chat", dgds.frontend(image=IMAGE), *pools)
    change(either, dgds.policy("chat", components={"a": {"requestLimit": 8}}), dgd)
    new = started(either)
    either.apply(selecting(64), ceiling(requestLimit=32))
    change(either, selecting(64, mode="Audit"))
    assert new == []
