"""Which graphs and pods the tuner takes on, and how far it may move their limits."""

import math

import pytest

from dgd_admission.api.names import DYNAMO_COMPONENT_LABEL, TUNED_ANNOTATION
from dgd_admission.api.parse import parse_policy
from dgd_admission.api.tuning_status import TuningReason
from dgd_admission.tuning.state import tuned_text
from dgd_admission.tuning.subject import GateLimits, Reported, SkipTuningError, subject_of
from tests.support.builders import (
    NIGHTLY,
    REQUEST,
    dgd,
    env_list,
    frontend,
    plan_of,
    policy,
    worker,
)
from tests.support.dgds import cluster_policy


def pod(component, suffix="a", ready="True", since="1970-01-01T00:01:00Z", **metadata):
    labels = {DYNAMO_COMPONENT_LABEL: component}
    condition = {"type": "Ready", "status": ready, "lastTransitionTime": since}
    return {
        "metadata": {"name": f"{component}-{suffix}", "labels": labels, **metadata},
        "status": {"conditions": [condition]},
    }


def subject(*components, pods=None, reported=None, tuned=None, env=None, **tuning):
    graph = dgd(*components, env=env_list(env or {}))
    if tuned:
        graph["metadata"]["annotations"] = {TUNED_ANNOTATION: tuned_text({"worker": tuned})}
    chosen = policy(tuning={"mode": "Apply", "ttft": "1s", **tuning})
    pods = pods or [pod(component["name"]) for component in components]
    return subject_of(plan_of(graph, chosen), chosen.spec.tuning, pods, reported or {})


def test_only_ready_pods_count_and_the_newest_dates_the_evidence():
    newest = pod("worker", "b", since="1970-01-01T00:05:00Z")
    pods = [pod("frontend"), pod("worker"), newest, pod("worker", "c", ready="False")]
    found = subject(frontend(), worker(), pods=pods)
    assert (found.generating.pods, found.generating.gate_count) == (("worker-a", "worker-b"), 2)
    assert (found.serving_since, found.objective) == (300, (1, math.inf))


@pytest.mark.parametrize(
    ("flags", "gates", "ranks"),
    [
        ("--data-parallel-size 4 --data-parallel-size-local 2 --data-parallel-hybrid-lb", 4, 2),
        ("--tensor-parallel-size 16", 2, 1),
    ],
)
def test_a_multinode_replica_has_a_gate_in_each_pod_that_serves_ranks(flags, gates, ranks):
    spread = worker(flags) | {"replicas": 2, "multinode": {"nodeCount": 2}}
    pods = [pod("frontend"), *(pod("worker", suffix) for suffix in "abcd")]
    found = subject(frontend(), spread, pods=pods).generating
    assert (found.gate_count, found.ranks) == (gates, ranks)


@pytest.mark.parametrize(
    ("frontends", "prefills", "decodes", "router"),
    [
        ("", "--router-mode kv", "", "kv"),
        ("", "", "--router-mode kv", "round-robin"),
        ("--router-mode kv", "--router-mode round-robin", "", "round-robin"),
    ],
)
def test_the_back_off_is_that_of_the_prefill_pools_own_router(frontends, prefills, decodes, router):
    prefill = worker(f"--disaggregation-mode prefill {prefills}", name="prefill")
    assert subject(frontend(frontends), prefill, worker(decodes)).router_mode == router


def test_a_terminating_pod_blocks_the_tuner():
    old = pod("worker", "old", deletionTimestamp="1970-01-01T00:09:00Z")
    with pytest.raises(SkipTuningError, match="worker-old") as skip:
        subject(frontend(), worker(), pods=[pod("frontend"), pod("worker"), old])
    assert skip.value.reason == TuningReason.ROLLOUT_IN_PROGRESS


@pytest.mark.parametrize(
    ("components", "cause"),
    [
        ([worker()], "no frontend"),
        ([frontend(), worker(), worker(name="other")], "exactly one"),
        ([frontend(), worker(tag="1.2.0")], "no gate"),
        ([frontend(), worker("--data-parallel-size $(RANKS)")], "data-parallel size"),
    ],
)
def test_a_graph_that_cannot_be_tuned_gets_the_reason(components, cause):
    with pytest.raises(SkipTuningError, match=cause) as skip:
        subject(*components)
    assert skip.value.reason == TuningReason.NOT_TUNABLE


@pytest.mark.parametrize(
    ("flags", "bounds", "registered", "highest"),
    [
        ("--max-num-seqs 64", {"maxRequestLimit": 500}, None, 64),
        ("--max-num-seqs 64 --max-num-active-seqs 16", {}, None, 16),
        ("--max-num-seqs 64", {"maxRequestLimit": 32}, None, 32),
        ("", {"minRequestLimit": 300}, 256, 256),
        ("--data-parallel-size 4", {"minRequestLimit": 1_000_000}, None, 1024),
    ],
)
def test_the_request_limit_never_passes_what_the_engine_runs(flags, bounds, registered, highest):
    reported = {"worker": Reported(None, None, registered)}
    pool = subject(frontend(), worker(flags), reported=reported, bounds={"aggregated": bounds})
    assert pool.generating.lowest <= pool.generating.highest == highest


def test_hand_written_limits_and_the_runtimes_shortest_queue_are_known():
    by_hand = subject(frontend(), worker(env={REQUEST: "8"}, tag=NIGHTLY)).generating
    legacy = subject(frontend(), worker(tag="1.6.1")).generating
    assert (by_hand.hand_written, by_hand.shortest_queue) == (True, 0)
    assert (legacy.hand_written, legacy.shortest_queue, legacy.gate) == (False, 2, None)


@pytest.mark.parametrize(
    ("waiting", "gate"), [(2, None), (32, GateLimits(32, 64)), (40, GateLimits(32, 64))]
)
def test_limits_with_a_lower_waiting_limit_are_not_taken_for_the_tuners_own(waiting, gate):
    chosen = policy(defaults={"requestLimit": 32, "waitingLimit": waiting}, tuning={"ttft": "1s"})
    plan = plan_of(dgd(frontend(), worker(tag=NIGHTLY)), chosen)
    found = subject_of(plan, chosen.spec.tuning, [pod("frontend"), pod("worker")], {})
    assert found.generating.gate == gate


def test_only_a_tuned_limit_is_out_of_bounds():
    components, bounds = (
        (frontend(), worker("--max-num-seqs 64", tag=NIGHTLY)),
        {"maxRequestLimit": 8},
    )
    assert not subject(*components, bounds={"aggregated": bounds}).generating.out_of_bounds
    tuned = subject(*components, tuned=GateLimits(16, 0), bounds={"aggregated": bounds}).generating
    assert (tuned.gate, tuned.out_of_bounds) == (GateLimits(16, 0), True)


def test_a_step_or_scaling_keeps_the_fingerprint_and_a_new_flag_does_not():
    before = subject(frontend(), worker("--max-num-seqs 64")).engines
    scaled = worker("--max-num-seqs 64") | {"replicas": 3}
    assert subject(frontend(), scaled, tuned=GateLimits(16, 0)).engines == before
    assert subject(frontend(), worker("--max-num-seqs 32")).engines != before


def test_only_a_policys_token_budget_changes_the_fingerprint():
    def fingerprint(flags, **limits):
        chosen = policy(tuning={"mode": "Apply", "ttft": "1s"}, defaults=limits)
        plan = plan_of(dgd(frontend(), worker(flags)), chosen)
        return subject_of(plan, chosen.spec.tuning, [pod("frontend"), pod("worker")], {}).engines

    assert fingerprint("", maxNumBatchedTokens=512) != fingerprint("")
    # A release without this limit gave this fingerprint, and the tuner's annotations contain it.
    assert fingerprint("--max-num-batched-tokens 512") == "ce4dd9068fdb"


def test_a_model_that_changes_in_the_graphs_env_changes_the_fingerprint():
    components = frontend(), worker("--model $(MODEL)")
    small, large = (subject(*components, env={"MODEL": name}) for name in ("small", "large"))
    assert small.engines != large.engines


def test_scaling_up_does_not_move_the_time_since_which_the_limits_have_run():
    pods = [pod("frontend"), pod("worker"), pod("worker", "b", since="1970-01-01T00:10:00Z")]
    found = subject(frontend(), worker(), pods=pods)
    assert (found.revision_since, found.serving_since) == (60, 600)


def test_the_tuner_stays_below_a_clusters_ceiling():
    maximum = {"requestLimit": 9, "waitingLimit": 7, "queueLimit": 3}
    chosen = policy(tuning={"mode": "Apply", "ttft": "1s"})
    plan = plan_of(
        dgd(frontend(), worker()), (chosen, parse_policy(cluster_policy(maximum=maximum)))
    )
    pool = subject_of(plan, chosen.spec.tuning, [pod("frontend"), pod("worker")], {}).generating
    assert (pool.highest, pool.longest_queue) == (7, 3)
