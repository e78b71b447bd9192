"""What `Live` adds to frontends, and which pools it protects."""

import pytest

from dgd_admission.admission.live import KV_ROUTER, POD_ADDRESS, admin_port, live_variables
from dgd_admission.admission.protection import is_nominally_protected
from dgd_admission.graph.read import read_graph
from dgd_admission.injection.edit import inject, strip
from tests.support.builders import as_v1alpha1, dgd, frontend, plan_of, policy, worker

OPEN, HOST, PORT = (
    f"DYN_{name}"
    for name in ("ENABLE_FRONTEND_ADMIN_API", "FRONTEND_ADMIN_HOST", "FRONTEND_ADMIN_PORT")
)
ADMIN = {OPEN: "true", HOST: POD_ADDRESS}
NO_REUSE = {"DYN_ROUTER_TTL_SECS": "0", "DYN_ROUTER_ASSUME_KV_REUSE": "false"}
SMALL_INDEX = {"DYN_ROUTER_TTL_SECS": "10"}
EVICTING = {"DYN_ROUTER_APPROXIMATE_CACHE_POLICY": "lru"}
BOTH = {"ttft": "1s", "itl": "50ms"}


def live(objective=BOTH, **spec):
    return policy(tuning={"mode": "Live", **objective}, **spec)


def variables(*components):
    return live_variables(read_graph(dgd(*components))).get("frontend", {})


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, ADMIN),
        ({HOST: "0.0.0.0"}, {OPEN: "true"}),
        ({OPEN: "1"}, {HOST: POD_ADDRESS}),
        ({OPEN: "false"}, {}),
        ({"DYN_DISABLE_FRONTEND_ADMIN_API": "true"}, {}),
        ({"DYN_HTTP_PORT": "8002"}, ADMIN | {PORT: "8003"}),
    ],
)
def test_the_admin_port_is_opened_unless_the_dgd_configures_it(env, expected):
    assert variables(frontend("--router-mode random", env=env), worker()) == expected


@pytest.mark.parametrize(
    ("env", "port"),
    [({}, 8002), ({PORT: "9100"}, 9100), ({PORT: "x"}, 8002), ({"DYN_HTTP_PORT": "8002"}, 8003)],
)
def test_the_admin_port_is_known(env, port):
    assert admin_port(read_graph(dgd(frontend(env=env))).components[0]) == port


@pytest.mark.parametrize("shape", [dict, as_v1alpha1])
def test_the_pods_address_goes_in_as_a_field_and_comes_out_again(shape):
    written = shape(dgd(frontend(), worker()))
    injected = inject(written, plan_of(written, live()))
    assert "'fieldPath': 'status.podIP'" in str(injected["spec"])
    assert not plan_of(injected, live()).findings
    assert strip(injected) == written


@pytest.mark.parametrize(
    ("pools", "expected"),
    [
        ([worker()], EVICTING),
        ([worker("--no-enable-prefix-caching")], NO_REUSE),
        ([worker("--no-enable-prefix-caching --enable-prefix-caching")], EVICTING),
        ([worker("--disable-radix-cache", "sglang")], NO_REUSE),
        ([worker("", "sglang")], SMALL_INDEX),
        ([worker("--page-size 1", "sglang")], SMALL_INDEX),
        ([worker("--page-size 16", "sglang")], EVICTING),
        (
            [
                worker("--disaggregation-mode prefill", name="prefill"),
                worker("--disaggregation-mode decode --no-enable-prefix-caching"),
            ],
            EVICTING,
        ),
    ],
)
def test_the_routers_guess_of_the_cache_fits_the_engines_that_prefill(pools, expected):
    assert variables(frontend(), *pools) == KV_ROUTER | ADMIN | expected


@pytest.mark.parametrize(
    "front",
    [
        frontend("--router-kv-events"),
        frontend("--kv-events"),
        frontend("--router-ttl-secs 30"),
        frontend("--router-approximate-cache-policy ttl"),
        frontend(env={"DYN_ROUTER_USE_KV_EVENTS": "true"}),
        frontend(env={"DYN_ROUTER_TTL_SECS": "30"}),
    ],
)
def test_a_frontend_that_sets_up_its_own_index_is_not_told_to_evict(front):
    """With KV events, the router would drop the model."""
    found = variables(front, worker())

    assert found["DYN_ROUTER_MODE"] == "kv"
    assert found.keys().isdisjoint(EVICTING)


def test_a_router_that_the_dgd_chooses_keeps_its_own_guess():
    assert variables(frontend("--router-mode kv"), worker("--no-enable-prefix-caching")) == ADMIN


@pytest.mark.parametrize(
    ("front", "pool", "objective", "protected"),
    [
        (frontend(), worker(), BOTH, True),
        (frontend(), worker("", "sglang"), BOTH, True),
        (frontend("--tls-cert-path c"), worker(), BOTH, True),
        (frontend("--tls-cert-path c --tls-client-ca-cert-path ca"), worker(), BOTH, False),
        (frontend(env={HOST: "localhost"}), worker(), BOTH, False),
        (frontend(), worker("--use-vllm-tokenizer"), {"itl": "50ms"}, False),
        (frontend(), worker("--data-parallel-backend ray"), BOTH, False),
        (frontend(), worker("--data-parallel-backend ray"), {"ttft": "1s"}, True),
        (frontend("--router-mode random"), worker(), BOTH, False),
        (frontend("--router-mode random"), worker(), {"itl": "50ms"}, True),
    ],
)
def test_a_pool_is_protected_only_if_live_can_meet_both_latencies(
    front, pool, objective, protected
):
    plan = plan_of(dgd(front, pool), live(objective))
    assert is_nominally_protected(plan.pools[0], plan) == protected


@pytest.mark.parametrize(
    ("tag", "flag"),
    [
        ("1.5.1", "--publish-events-and-metrics"),
        ("latest", "--publish-events-and-metrics"),
        ("1.6.1", "--publish-metrics"),
    ],
)
def test_tensorrt_llm_is_advised_a_flag_that_its_release_takes(tag, flag):
    (finding,) = plan_of(dgd(frontend(), worker("", "trtllm", tag=tag)), live()).findings
    assert finding.message.endswith(f"add {flag}")
