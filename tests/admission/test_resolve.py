"""Origins, dialects and the choice of a policy."""

import json

import pytest

from dgd_admission.admission.choose import rank_policies
from dgd_admission.admission.dialects import BUNDLED_VERSION, runtime_of
from dgd_admission.api.limits import Limit
from dgd_admission.api.names import TUNED_ANNOTATION
from dgd_admission.graph.read import read_graph
from tests.support.builders import (
    NIGHTLY,
    OLD_QUEUE,
    OLD_REQUEST,
    QUEUE,
    REQUEST,
    WAITING,
    as_v1alpha1,
    dgd,
    env_list,
    gate_of,
    plan_of,
    policy,
    pool_of,
    rules_of,
    worker,
)

AUTO = {"requestLimit": "auto"}
UNSET = ["None default"] * 3


def injected(*args, **kwargs):
    return pool_of(*args, **kwargs).injections[0].env


@pytest.mark.parametrize(
    ("image", "dialect"),
    [
        ("r/runtime:0.5.0", "none"),
        ("r/runtime:1.2.0-deepseek-v4-cuda13-dev.3", "none"),
        ("r/runtime:1.3.0-efa", "legacy"),
        ("r/runtime:v1.6.1@sha256:abc", "legacy"),
        ("r/runtime:1.6.0.dev20261013", "none"),
        ("r/runtime:1.6.0.dev20261020", "unknown"),
        ("r/runtime:1.6.0-dev.1", "unknown"),
        ("r/runtime:1.6.0.dev20261023", "per-rank"),
        ("r/runtime:1.7.0", "per-rank"),
        ("r/runtime:1.10.2", "per-rank"),
        (None, "per-rank"),
        ("r/runtime:my-tag", "unknown"),
        ("r/runtime:2026.03.01", "unknown"),
        ("registry:5000/runtime", "unknown"),
        ("${IMAGE}", "unknown"),
        ("vllm/vllm-openai:v0.32.0", "unknown"),
        ("lmsysorg/sglang:v0.5.23", "unknown"),
    ],
)
def test_the_dialect_follows_the_image(image, dialect):
    assert pool_of(worker(image=image)).dialect == dialect


def test_an_override_beats_the_image_and_the_callers_version_beats_both():
    subject = worker(tag="1.0.0") | {"runtimeVersionOverride": "1.6.1"}
    assert pool_of(subject).dialect == "legacy"
    assert pool_of(subject, runtime_version=BUNDLED_VERSION).runtime == runtime_of(NIGHTLY)


@pytest.mark.parametrize(
    ("flags", "limits", "gate"),
    [
        ("--max-num-seqs 64", AUTO, ["64 derived", "64 derived", "128 derived"]),
        ("--max-num-seqs 64", {"maxNumActiveSeqs": 16}, ["16 derived", "16 derived", "32 derived"]),
        ("--max-num-active-seqs 16", AUTO, ["16 derived", "16 derived", "32 derived"]),
        ("", {"maxNumSeqs": 8, "queueLimit": 0}, ["8 derived", "8 derived", "0 policy"]),
        ("", {"requestLimit": 4}, ["4 policy", "4 derived", "8 derived"]),
        (
            "--engine-request-limit 6",
            {"requestLimit": 4},
            ["6 manifest", "6 derived", "12 derived"],
        ),
        ("", {"waitingLimit": 4, "queueLimit": 2}, ["None default", "4 policy", "2 policy"]),
        ("", {"queueLimit": 2}, UNSET),
        ("", AUTO, UNSET),
        ("--max-num-seqs 64 --max-num-active-seqs $(CAP)", AUTO, UNSET),
        ("--max-num-seqs 64", {}, UNSET),
    ],
)
def test_each_limit_gets_its_value_and_origin(flags, limits, gate):
    assert gate_of(pool_of(worker(flags, tag="latest"), limits)) == gate


def test_a_component_beats_its_role_which_beats_the_defaults():
    chosen = policy(
        defaults={"requestLimit": 1, "waitingLimit": 1, "queueLimit": 1},
        decode={"requestLimit": 2, "waitingLimit": "auto"},
        components={"big": {"requestLimit": 3}},
    )
    graph = dgd(
        worker(name="big", kind="decode"), worker(kind="decode"), worker(name="p", kind="prefill")
    )
    assert [gate_of(pool) for pool in plan_of(graph, chosen).pools] == [
        ["3 policy", "3 derived", "1 policy"],
        ["2 policy", "2 derived", "1 policy"],
        ["1 policy", "1 policy", "1 policy"],
    ]


@pytest.mark.parametrize("subject", [worker("--disaggregation-mode encode"), worker("", "router")])
def test_encoders_and_routers_get_limits_only_by_name(subject):
    assert not injected(subject, {"requestLimit": 4})
    assert injected(subject, policy(components={"worker": {"requestLimit": 4}}))


def test_a_policy_that_only_asks_for_recommendations_injects_nothing():
    subject = worker("--max-num-seqs 8", tag="latest", env={REQUEST: "4"})
    assert not injected(subject, policy(tuning={"ttft": "1s"}))


def tuned(annotation, mode="Apply", **fields):
    graph = dgd(worker(**fields))
    graph["metadata"]["annotations"] = {TUNED_ANNOTATION: annotation}
    return plan_of(graph, policy(defaults={"requestLimit": 4}, tuning={"mode": mode, "ttft": "1s"}))


def test_tuned_limits_beat_the_policy_but_not_the_manifest():
    annotation = json.dumps({"worker": {"requestLimit": 16, "queueLimit": 3}})
    (pool,) = tuned(annotation, env={QUEUE: "5"}).pools
    assert gate_of(pool) == ["16 tuned", "16 derived", "5 manifest"]
    assert pool.hand_written == {Limit.QUEUE_LIMIT}
    assert gate_of(tuned(annotation, "Recommend").pools[0])[0] == "4 policy"


@pytest.mark.parametrize(
    "annotation",
    [
        "{",
        "[]",
        '{"worker": 1}',
        '{"worker": {"requestLimit": "8; x"}}',
        '{"worker": {"maxNumSeqs": 8}}',
    ],
)
def test_a_damaged_tuning_annotation_is_reported_and_not_used(annotation):
    plan = tuned(annotation)
    assert gate_of(plan.pools[0])[0] == "4 policy"
    assert [finding.rule for finding in plan.findings] == ["unresolved-value"]


def test_current_limits_override_those_of_the_policy():
    earlier = pool_of(worker(), {"requestLimit": 4})
    assert (
        pool_of(worker(), {"requestLimit": 8}, pinned={"worker": earlier.wanted}).limits
        == earlier.limits
    )
    assert not injected(worker(), {"requestLimit": 8}, pinned={"worker": {}})


PER_RANK = {REQUEST: 4, WAITING: 4, QUEUE: 3}
PER_PROCESS = {OLD_REQUEST: 8, OLD_QUEUE: 6}


@pytest.mark.parametrize(
    ("tag", "env", "gate"),
    [
        ("1.7.0", PER_RANK, ["4 policy", "4 derived", "3 policy"]),
        ("1.6.1", PER_PROCESS, ["4 policy", "None default", "3 policy"]),
        ("latest", PER_RANK | PER_PROCESS, ["4 policy", "4 derived", "3 policy"]),
        ("1.2.0", {}, UNSET),
    ],
)
def test_only_the_legacy_names_are_multiplied_by_the_ranks(tag, env, gate):
    pool = pool_of(worker("-dp 2", tag=tag), {"requestLimit": 4, "queueLimit": 3})
    assert (pool.injections[0].env, gate_of(pool)) == (env, gate)


def test_ranks_are_not_guessed_for_the_legacy_names():
    subject = worker("-dp $(RANKS)", tag="latest")
    assert injected(subject, {"requestLimit": 4, "queueLimit": 3}) == PER_RANK
    assert rules_of(subject, {"requestLimit": 4}) == ["limit-not-expressible"]


def test_a_policy_translates_hand_written_names():
    modern = worker("-dp 2", tag="1.6.1", env={REQUEST: "4", QUEUE: "3"})
    assert injected(modern, AUTO) == PER_PROCESS
    legacy = worker("-dp 2", tag="latest", env={OLD_REQUEST: "8", OLD_QUEUE: "6"})
    assert injected(legacy, {"requestLimit": 99}) == PER_RANK


@pytest.mark.parametrize(
    ("tag", "env", "gate"),
    [
        (NIGHTLY, {}, ["64 default", "64 default", "128 default"]),
        (NIGHTLY, {OLD_REQUEST: "40"}, ["40 manifest", "64 default", "128 default"]),
        ("1.7.0", {}, ["None default", "None default", "0 default"]),
        ("1.6.1", {OLD_REQUEST: "40"}, ["20 manifest", "None default", "8 default"]),
        ("1.6.1", {REQUEST: "40"}, UNSET),
    ],
)
def test_what_each_runtime_gives_a_pool_without_a_policy(tag, env, gate):
    pool = pool_of(worker("-dp 2 --max-num-seqs 64", tag=tag, env=env))
    assert (gate_of(pool), pool.injections[0].env) == (gate, {})


def test_the_container_beats_the_service_which_beats_the_graph():
    graph = as_v1alpha1(dgd(worker(env={REQUEST: "128"}), env=env_list({REQUEST: "64"})))
    service = graph["spec"]["services"]["worker"]
    service["envs"] = env_list({REQUEST: "256"})
    plan = plan_of(graph)
    assert gate_of(plan.pools[0])[0] == "128 manifest"
    assert [(finding.rule, finding.path) for finding in plan.findings] == [
        ("shadowed-value", ("spec", "services", "worker", "envs", 0, "value")),
        ("shadowed-value", ("spec", "envs", 0, "value")),
    ]
    assert "extraPodSpec.mainContainer.env[0].value" in plan.findings[0].message

    del service["extraPodSpec"]["mainContainer"]["env"]
    assert gate_of(pool_of(graph))[0] == "256 manifest"


def test_naming_beats_selecting_and_then_the_oldest_wins():
    def stored(name, day, **spec):
        return policy(name, {"creationTimestamp": day and f"2026-01-0{day}T00:00:00Z"}, **spec)

    ranked = [
        stored("named-old", 2),
        stored("named-young", 3),
        stored("a-new-one", None),
        stored("selecting", 1, target={"selector": {}}),
    ]
    strangers = [
        policy("elsewhere", {"namespace": "other"}),
        policy("another", target={"name": "chat-big"}),
        policy("labelled", target={"selector": {"matchLabels": {"a": "b"}}}),
    ]
    graph = read_graph(dgd(worker()))
    assert rank_policies(graph, [*strangers, *reversed(ranked)]) == tuple(ranked)
    assert rank_policies(graph, strangers) == ()
