"""Which workers have a gate, and which router stands in front of it."""

import pytest

from dgd_admission.admission.routing import router_of
from dgd_admission.graph.read import read_graph
from dgd_admission.standalone.unsupported import unsupported
from tests.support.builders import (
    OLD_REQUEST,
    REQUEST,
    component,
    container,
    dgd,
    env_list,
    frontend,
    pool_of,
    rules_of,
    worker,
)

FOUR = {"requestLimit": 4}


@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm", "mocker"])
def test_the_legacy_gate_sees_only_requests_that_come_by_tcp(engine):
    by_hand = worker("--request-plane nats", engine, tag="1.4.2", env={OLD_REQUEST: "4"})
    assert rules_of(by_hand) == ["limit-ignored-by-runtime!"]
    plain = worker("--request-plane=nats", engine, tag="1.4.2")
    assert rules_of(plain, FOUR) == ["limit-not-expressible"]
    assert not pool_of(plain, FOUR).injections[0]


@pytest.mark.parametrize(
    ("flags", "tag", "rules"),
    [("--request-plane tcp", "1.6.1", []), ("", "1.7.0", []), ("", "x", ["limit-not-expressible"])],
)
def test_nats_keeps_the_gate_if_a_flag_overrides_it_or_the_version_supports_it(flags, tag, rules):
    assert rules_of(worker(flags, tag=tag, env={"DYN_REQUEST_PLANE": "nats"}), FOUR) == rules


@pytest.mark.parametrize(
    "subject",
    [
        worker("--max-num-seqs 900 -dp 4", env={"DYN_TCP_WORKER_POOL_SIZE": "10801"}),
        worker("--max-num-seqs 900 -dp 4 --request-plane nats"),
        worker("--max-num-seqs 900 -dp 4", tag="1.6.1"),
    ],
)
def test_a_large_gate_fills_where_the_tcp_pool_does_not_bound_it(subject):
    assert rules_of(subject, {"requestLimit": "auto"}) == []


@pytest.mark.parametrize(
    "line", ["dynamo-sidecar triton", "python3 -m dynamo.common.backend.sample_diffusion_main"]
)
def test_a_raw_engine_has_no_gate(line):
    raw = component("w", "worker", container(line))
    assert rules_of(raw, FOUR) == ["limit-not-expressible"]
    assert not pool_of(raw, FOUR).injections[0]
    assert rules_of(dgd(raw, env=env_list({REQUEST: "4"}))) == ["limit-not-expressible"]
    by_hand = component("w", "worker", container(line, {REQUEST: "4"}))
    assert rules_of(by_hand) == ["limit-ignored-by-runtime!"]


def test_an_lpx_component_is_a_pool():
    assert (
        pool_of(component("w", "lpx", container("/opt/run")), FOUR).injections[0].env[REQUEST] == 4
    )


@pytest.mark.parametrize(
    "image", ["vllm/vllm-tpu:v0.31.2", "mirror.example/lmsysorg/sglang-cpu:v1.0.0"]
)
def test_the_tag_of_an_engines_own_image_is_not_dynamos_version(image):
    assert pool_of(worker(image=image)).dialect == "unknown"


@pytest.mark.parametrize(
    ("front", "pool", "router"),
    [
        (frontend(), worker(), "round-robin"),
        (frontend(), worker("--router-mode=kv", "sglang"), "kv"),
        (frontend("--router-mode kv"), worker(env={"DYN_ROUTER_MODE": "random"}), "random"),
        (
            frontend("--router-mode kv"),
            worker(env={"DYN_ROUTER_MODE": "random"}, tag="1.3.0"),
            "kv",
        ),
        (frontend(), worker("--router-mode $(MODE)"), None),
        (frontend("--no-load-aware --load-aware"), worker(), "kv"),
        (frontend("--router-policy-config /p.yaml", tag="1.8.0"), worker(), "kv"),
        (frontend(env={"DYN_ROUTER_POLICY_CONFIG": "/p.yaml"}), worker(), "round-robin"),
        (frontend("--router-policy-config /p.yaml", tag="latest"), worker(), None),
    ],
)
def test_each_pool_has_its_own_router(front, pool, router):
    graph = read_graph(dgd(front, pool))
    assert router_of(graph, graph.components[1]) == router
    warned = rules_of(dgd(front, pool | {"type": "prefill"}), FOUR)
    assert warned == ["prefill-limit-under-round-robin"] * (router == "round-robin")


@pytest.mark.parametrize(
    ("subject", "rule"),
    [
        (frontend("--engine-request-limit=4"), "limit-on-frontend!"),
        (worker("--engine-request-limit 4", "planner", kind="planner"), "limit-on-frontend!"),
        (frontend("--max-num-seqs 4"), "limit-on-frontend"),
    ],
)
def test_a_limits_flag_does_nothing_outside_a_worker(subject, rule):
    assert rules_of(subject) == [rule]


@pytest.mark.parametrize(
    ("image", "env", "missing"),
    [
        ("mirror.example/sglang-runtime:0.6.1", {}, "ETCD_ENDPOINTS and NATS_SERVER"),
        ("mirror.example/ai-dynamo/any:0.7.1", {}, "in NATS_SERVER"),
        ("mirror.example/sglang-runtime:0.6.1", {"ETCD_ENDPOINTS": "e", "NATS_SERVER": "n"}, None),
        ("mirror.example/sglang-runtime:0.8.0", {}, None),
        ("mirror.example/our-worker:0.1.0", {}, None),
    ],
)
def test_standalone_mode_refuses_a_dynamo_that_needs_etcd_or_nats(image, env, missing):
    graph = dgd(frontend(), worker(image=image, env=env))
    found = unsupported(graph, read_graph(graph))
    assert [each.message.endswith(missing) for each in found] == [True] * bool(missing)
