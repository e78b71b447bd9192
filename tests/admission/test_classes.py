"""The findings about classes and models, and the `ttft` of the router's file under them."""

import itertools

import pytest

from dgd_admission.admission.protection import is_nominally_protected
from dgd_admission.admission.router_file import sized_ttft
from dgd_admission.admission.served import served_models
from dgd_admission.api.parse import parse_policy
from dgd_admission.graph.read import read_graph
from tests.support import dgds
from tests.support.builders import (
    as_v1alpha1,
    component,
    container,
    dgd,
    frontend,
    plan_of,
    policy,
    rules_of,
    scripted,
    worker,
)

UNSHARED = "classes-without-shared-bookings"
OWN_KV = "--router-mode kv --router-replica-sync"
FROM_A_MAP = {"NAME": {"configMapKeyRef": {"name": "c", "key": "name"}}}


def door(name, flags="", **fields):
    return frontend(flags, **fields) | {"name": name}


def serving(model, flags="", **fields):
    return worker(f"--model {model} {flags}", name=model, **fields)


def graph(batch=None, *pools):
    return dgd(door("chat"), batch or door("batch"), *(pools or [serving("m")]))


def of(name, *frontends, **fields):
    return {"name": name, "frontends": [*frontends] or [name], **fields}


CHAT, BATCH = of("chat", priority=1), of("batch")


def tuning(*classes, **fields):
    return {"mode": "Live", "ttft": "1s", "classes": classes} | fields


def live(*classes, **fields):
    return policy(tuning=tuning(*classes, **fields))


def wide(kind, written):
    if kind == "cluster":
        return parse_policy(dgds.cluster_policy(tuning=written))
    return policy(target={"selector": {}}, tuning=written)


ANYWHERE = [
    ("ignored-without-live", graph(), tuning(CHAT, BATCH, mode="Recommend"), "mode Recommend; set"),
    (
        "ignored-without-live",
        graph(),
        tuning(mode="Recommend", models={"m": {}}),
        "tuning.models of",
    ),
    (
        "ignored-without-live",
        graph(),
        tuning(mode="Recommend", percentile=99),
        "tuning.percentile of",
    ),
    (
        "frontend-in-two-classes",
        graph(),
        tuning(of("batch", "batch", "chat"), CHAT),
        "count as chat, the highest",
    ),
    (
        "class-itl-overruled",
        graph(),
        tuning(CHAT, BATCH | {"itl": "0.2s"}, itl="50ms"),
        "200 ms, but all classes share the engine's steps, so the 50 ms of class chat",
    ),
    (
        "class-itl-overruled",
        graph(),
        tuning(CHAT | {"itl": "50ms"}, BATCH, models={"m": {"itl": "20ms"}}),
        "20 ms of class batch",
    ),
    *(
        (UNSHARED, graph(batch), tuning(CHAT, BATCH), said)
        for batch, said in [
            (door("batch", "--router-mode kv"), "Live adds no replica sync"),
            (door("batch", "--no-router-replica-sync"), "turns its replica sync off"),
            (door("batch", env={"DYN_ROUTER_REPLICA_SYNC": "0"}), "turns its replica sync off"),
            (door("batch", f"{OWN_KV} --namespace other"), "another Dynamo namespace than chat"),
            (door("batch", OWN_KV, env={"DYN_NAMESPACE_PREFIX": "a"}), "another Dynamo namespace"),
            (door("batch", OWN_KV) | {"globalDynamoNamespace": True}, "another Dynamo namespace"),
        ]
    ),
    *(
        (UNSHARED, subject, tuning(CHAT, BATCH, ttft=None, itl="1s"), said)
        for subject, said in [
            (graph(door("batch", "--router-mode random")), "its router is random, not kv"),
            (graph(door("batch", "--router-mode $(MODE)")), "cannot be read"),
            (graph(None, serving("m", "--router-mode random")), "the pool asks for a router"),
        ]
    ),
    (
        "live-without-objective",
        graph(None, serving("m"), serving("n")),
        tuning(ttft=None, models={"m": {"ttft": "1s"}}),
        "n: spec.components[3]",
    ),
]
ONLY_BY_NAME = [
    (
        "unknown-component",
        graph(),
        tuning(of("chat", "Chat", priority=1), BATCH),
        "lists Chat, which is not a component, so the entry does nothing; the frontends are: "
        "chat, b",
    ),
    ("unknown-component", graph(), tuning(CHAT, of("batch", "batch", "m")), "is not a frontend"),
    ("unknown-model", graph(), tuning(models={"M": {"itl": "1s"}}), "the served names are: m"),
    ("only-one-class", graph(), tuning(BATCH | {"priority": -1}), "so list chat in another"),
    ("only-one-class", graph(), tuning(of("all", "chat", "batch")), "move a frontend"),
    ("only-one-class", dgd(door("chat"), worker()), tuning(CHAT), "add a frontend component"),
]


@pytest.mark.parametrize("shape", [dict, as_v1alpha1])
@pytest.mark.parametrize(("rule", "subject", "written", "said"), [*ANYWHERE, *ONLY_BY_NAME])
def test_a_mistake_gets_one_warning_with_its_cause(rule, subject, written, said, shape):
    assert rules_of(shape(subject), policy(tuning=written)) == [rule]
    assert said in str(*plan_of(subject, policy(tuning=written)).findings)


@pytest.mark.parametrize("kind", ["selector", "cluster"])
def test_a_policy_for_many_graphs_may_name_what_one_of_them_lacks(kind):
    for rule, subject, written, _ in ANYWHERE:
        assert rules_of(subject, wide(kind, written)) == [rule]
    for _, subject, written, _ in ONLY_BY_NAME:
        assert not rules_of(subject, wide(kind, written))


@pytest.mark.parametrize(
    ("subject", "written"),
    [
        (graph(), tuning(CHAT, BATCH | {"ttft": "1m"}, itl="50ms")),
        (graph(), tuning(CHAT | {"itl": "20ms"}, BATCH, itl="50ms")),
        (graph(), tuning(CHAT | {"itl": "9ms"}, BATCH | {"itl": "0.009s"})),
        (graph(), tuning(CHAT, of("batch", "batch", "batch"))),
        (graph(), tuning(CHAT, BATCH, mode="Disabled")),
        (graph(door("batch", "--router-mode kv --router-replica-sync")), tuning(CHAT, BATCH)),
        (graph(door("batch", "--router-mode kv")), tuning()),
        (
            dgd(
                door("chat", f"{OWN_KV} --namespace a"),
                door("batch", OWN_KV, env={"DYN_NAMESPACE": "a"}),
                worker(),
            ),
            tuning(CHAT, BATCH),
        ),
    ],
)
def test_a_valid_setup_gets_no_warning(subject, written):
    assert not rules_of(subject, policy(tuning=written))


def test_a_tuning_that_another_policy_overrides_is_not_checked():
    assert not rules_of(graph(), (live(), wide("cluster", tuning(CHAT, mode="Recommend"))))


def test_a_graph_that_takes_no_thresholds_gets_no_finding_on_classes():
    subject = graph(door("batch", "--router-mode direct"))
    assert rules_of(subject, live(CHAT, BATCH)) == ["live-without-frontend"]


@pytest.mark.parametrize(
    ("components", "expected"),
    [
        ([serving("a"), serving("b", "--served-model-name c") | {"replicas": 0}], {"a", "c"}),
        ([worker("--model-path a --served-model-name b", "sglang")], {"b"}),
        ([worker("--model-path a", "trtllm", env={"DYN_TRTLLM_SERVED_MODEL_NAME": "b"})], {"b"}),
        ([worker("--model-path a --model-name b", "mocker")], {"b"}),
        ([serving("a"), worker()], None),
        ([serving("a", "--served-model-name $(NAME)", env=FROM_A_MAP)], None),
        ([serving("a", "--served-model-name b,c")], None),
        ([serving("a", "--config /unread.yaml")], None),
        ([serving("a", env={"DYN_LORA_ENABLED": "true"})], None),
        ([scripted("python3 -m dynamo.vllm --model a $MORE", env={"MORE": {"x": {}}})], None),
        ([scripted("python3 -m dynamo.vllm --model a & python3 -m dynamo.vllm --model b")], None),
        ([serving("a"), component("own", "worker", container("python3 serve.py"))], None),
        ([serving("a"), door("batch", "--namespace other")], None),
        ([], None),
    ],
)
def test_the_served_names_are_unknown_if_any_one_is(components, expected):
    subject = dgd(door("chat"), *components)
    assert served_models(read_graph(subject)) == expected
    assert ("unknown-model" in rules_of(subject, live(models={"z": {}}))) == bool(expected)


@pytest.mark.parametrize(
    ("half", "pool", "rule"),
    [
        ("ttft", serving("m", "--router-mode random"), "live-without-kv-router"),
        ("itl", serving("m", "--data-parallel-backend ray"), "live-without-kv-use"),
    ],
)
def test_obstacles_count_for_a_latency_that_only_a_class_or_model_states(half, pool, rule):
    other = {"ttft": None, "itl": "1s"} if half == "ttft" else {}

    def judged(*classes, **fields):
        written = wide("selector", tuning(*classes, **other, **fields))
        plan = plan_of(dgd(door("chat"), pool, serving("n")), written)
        return [each.rule for each in plan.findings], is_nominally_protected(plan.pools[0], plan)

    assert judged(CHAT | {half: "1s"}) == judged(models={"m": {half: "1s"}}) == ([rule], False)
    assert judged(BATCH | {half: "1s"}) == judged(models={"n": {half: "1s"}}) == ([], True)


def test_a_pool_with_no_objective_is_not_protected():
    subject = graph(None, serving("m"), serving("n"))
    plan = plan_of(subject, live(ttft=None, models={"m": {"itl": "1s"}}))
    assert [is_nominally_protected(pool, plan) for pool in plan.pools] == [True, False]


def ttfts(**models):
    return {name: {"ttft": ttft} for name, ttft in models.items()}


TWO_MODELS = graph(None, serving("m"), serving("n"))
UNNAMED = graph(None, worker())


@pytest.mark.parametrize(
    ("subject", "written", "expected"),
    [
        (graph(), tuning(CHAT, BATCH | {"ttft": "1m"}), 1),
        (graph(), tuning(CHAT | {"ttft": "3s"}, BATCH | {"ttft": "1m"}), 3),
        (graph(), tuning(CHAT | {"ttft": "3s"}, BATCH, ttft=None), 3),
        (graph(), tuning(CHAT, BATCH, of("absent", ttft="1ms")), 1),
        (graph(), tuning(of("absent", ttft="1s"), ttft=None), None),
        (graph(), tuning(CHAT | {"ttft": "3s"}, bySize=False), None),
        (TWO_MODELS, tuning(models=ttfts(m="5s")), 5),
        (TWO_MODELS, tuning(models=ttfts(m="0.5s")), 1),
        (TWO_MODELS, tuning(models=ttfts(m="0.5s", n="0.2s", unserved="9s")), 0.5),
        (TWO_MODELS, tuning(models={"m": {"itl": "1s"}}), 1),
        (TWO_MODELS, tuning(CHAT, BATCH | {"ttft": "3s"}, models=ttfts(m="5s")), 3),
        (TWO_MODELS, tuning(models=ttfts(m="5s"), ttft=None), None),
        (UNNAMED, tuning(models=ttfts(m="0.5s")), 1),
        (UNNAMED, tuning(models=ttfts(m="5s")), 5),
        (UNNAMED, tuning(models=ttfts(m="5s"), ttft=None), None),
    ],
)
def test_the_file_is_for_the_strictest_class_of_the_most_lenient_model(subject, written, expected):
    assert sized_ttft(policy(tuning=written), read_graph(subject)) == expected


def test_no_order_of_priorities_changes_the_file():
    """`chat` is unlisted, and changes its class with them. So does `batch`, which two list."""
    classes = of("absent", ttft="1s"), of("a", "batch", ttft="2s"), of("b", "batch", ttft="3s")
    for priorities in itertools.product(range(3), repeat=3):
        ranked = (each | {"priority": p} for each, p in zip(classes, priorities, strict=True))
        assert sized_ttft(live(*ranked), read_graph(graph())) == 2


def test_a_config_map_does_not_change_the_file():
    subject = graph(None, serving("m", "--served-model-name $(NAME)", env=FROM_A_MAP))
    read = read_graph(subject, {"c": {"name": "n"}})
    assert served_models(read) == {"n"}
    assert sized_ttft(live(models=ttfts(n="0.5s")), read) == 1
