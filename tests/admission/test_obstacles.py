"""Whether `Live` can act: the latencies that it cannot meet, the cause, and what is protected."""

import pytest

from dgd_admission.admission.live import ROUTER_VARIABLE, live_variables
from dgd_admission.admission.protection import is_nominally_protected, unprotected_pools
from dgd_admission.graph.read import read_graph
from tests.support.builders import (
    as_v1alpha1,
    component,
    container,
    dgd,
    frontend,
    mounted,
    plan_of,
    policy,
    rules_of,
    scripted,
    worker,
)

TTFT, ITL = {"ttft": "1s"}, {"itl": "50ms"}
BOTH = TTFT | ITL
KV, RANDOM = "--router-mode kv", "--router-mode random"
FRONTEND = "python3 -m dynamo.frontend"
NO_TOKENS, NO_BLOCKS = "--no-router-track-prefill-tokens", "--no-router-track-active-blocks"
TOKENS_OFF = {"DYN_ROUTER_TRACK_PREFILL_TOKENS": "false"}
FROM_A_SECRET = {"secretKeyRef": {"name": "s", "key": "k"}}
FILE = "--router-policy-config /etc/c/{}.yaml"
FILES = {
    "config": {
        "off.yaml": "router: {router_track_prefill_tokens: false}",
        "on.yaml": "router: {router_track_prefill_tokens: true}",
        "apart.yaml": "router: {router_replica_sync: false}",
        "other.yaml": "policy_classes: []",
        "quiet.yaml": "disable-log-stats: true",
        "plain.yaml": "page-size: 16",
        "reports.yaml": "enable-metrics: true\nkv-events-config: {publisher: zmq}",
        "sections.yaml": "a: {page-size: 16}\nb: {enable-metrics: true, kv-events-config: '{}'}",
        "start.sh": f"exec {FRONTEND} {KV} {NO_TOKENS}",
    }
}
MOUNT = mounted("/etc/c")
CANARY = {"DYN_HEALTH_CHECK_ENABLED": "true"}
shapes = pytest.mark.parametrize("shape", [dict, as_v1alpha1])


def live(objective, **fields):
    return policy(tuning={"mode": "Live", "bySize": False, **objective, **fields})


def in_script(script, **fields):
    return scripted(script, **fields) | {"name": "frontend", "type": "frontend"}


def typed_frontend(line, image="example.com/runtime:1.7.0", **fields):
    pod = fields.pop("pod", None)
    return component("second", "frontend", container(line, image=image, **fields), pod=pod)


def disaggregated(tag, flags=KV):
    modes = ("prefill", "decode")
    pools = [worker(f"--disaggregation-mode {mode}", name=mode, tag=tag) for mode in modes]
    return [frontend(flags, tag=tag), *pools]


def verdict(components, objective=BOTH, shape=dict, **options):
    """The rules that fire, the latencies that Live cannot meet, and which pools are protected."""
    plan = plan_of(shape(dgd(*components)), live(objective), FILES, **options)
    lost = {latency for each in plan.obstacles if each.reported for latency in each.latencies}
    rules = {finding.rule for finding in plan.findings}
    return rules, lost, [is_nominally_protected(pool, plan) for pool in plan.pools]


@shapes
@pytest.mark.parametrize(
    "components",
    [
        [frontend(f"{KV} {NO_TOKENS}"), worker()],
        [frontend(NO_TOKENS), worker("", "sglang")],
        [frontend(KV, env=TOKENS_OFF), worker()],
        [frontend(KV, env=dict.fromkeys(TOKENS_OFF, FROM_A_SECRET)), worker()],
        [frontend(f"{KV} {FILE.format('off')}", **MOUNT), worker()],
        [frontend(f"--load-aware {FILE.format('off')}", **MOUNT), worker()],
        [frontend(KV, env={"DYN_ROUTER_POLICY_CONFIG": "/etc/c/off.yaml"}, **MOUNT), worker()],
        [in_script(f"export DYN_ROUTER_TRACK_PREFILL_TOKENS=0\nexec {FRONTEND} {KV}"), worker()],
        [in_script(f"{FRONTEND} {KV} || {FRONTEND} {KV} {NO_TOKENS}"), worker()],
        [in_script(f"A=\nif test -e /f; then A={NO_TOKENS}; fi\n{FRONTEND} {KV} $A"), worker()],
        [in_script("sh /etc/c/start.sh", **MOUNT), worker()],
        [frontend(KV), frontend(f"{KV} {NO_TOKENS}") | {"name": "batch"}, worker()],
        [frontend(KV), worker(f"{KV} {NO_TOKENS}")],
        [frontend(f"{KV} {NO_TOKENS}"), worker(kind="decode")],
    ],
)
def test_with_a_router_that_counts_no_prompts_live_meets_only_itl(components, shape):
    assert verdict(components, BOTH, shape) == ({"live-without-bookings"}, {"ttft"}, [False])
    assert verdict(components, ITL, shape) == (set(), set(), [True])


@pytest.mark.parametrize(
    "components",
    [
        [frontend(f"{KV} {NO_TOKENS} --router-track-prefill-tokens"), worker()],
        [frontend(f"{KV} --router-track-prefill-tokens", env=TOKENS_OFF), worker()],
        [frontend(f"--load-aware {NO_TOKENS}"), worker()],
        [in_script(f"unset DYN_ROUTER_TRACK_PREFILL_TOKENS; {FRONTEND}", env=TOKENS_OFF), worker()],
        [in_script(f"DYN_ROUTER_TRACK_PREFILL_TOKENS=0; {FRONTEND}"), worker()],
        [frontend(f"{KV} {NO_TOKENS} {FILE.format('on')}", **MOUNT), worker()],
        [frontend(f"{KV} {FILE.format('other')}", **MOUNT), worker()],
        [frontend(KV, env=TOKENS_OFF, tag="1.0.2"), worker()],
        [frontend(f"{KV} {NO_TOKENS}"), worker(KV)],
        [frontend(KV), worker(env=TOKENS_OFF)],
        [frontend(f"{KV} {NO_BLOCKS}"), worker()],
        [frontend("--http-host 0.0.0.0"), worker()],
        [frontend("--http-host ::"), worker()],
        [frontend("--no-kserve-grpc-server", env={"DYN_KSERVE_GRPC_SERVER": "1"}), worker()],
        [frontend("--tls-cert-path c --tls-key-path k"), worker()],
        [frontend(env={"DYN_DISABLE_FRONTEND_ADMIN_API": "1"}, tag="1.2.1"), worker()],
        [frontend(KV), worker(env={"DYN_SGL_USE_TOKENIZER": "true"})],
        [frontend(KV, tag="1.2.1"), worker(tag="1.2.1")],
    ],
)
def test_a_setting_that_is_overridden_or_harmless_is_no_obstacle(components):
    assert verdict(components) == (set(), set(), [True])


@pytest.mark.parametrize("flag", [NO_BLOCKS, "--no-track-active-blocks"])
@pytest.mark.parametrize("pool", [worker("", "sglang"), worker("--disable-log-stats")])
def test_itl_needs_the_routers_blocks_where_the_engine_reports_none(flag, pool):
    components = [frontend(f"{KV} {flag}"), pool]
    assert verdict(components) == ({"live-without-bookings"}, {"itl"}, [False])


def test_classes_share_no_router_load_if_the_policy_file_turns_that_off():
    batch = frontend(f"{KV} --router-replica-sync {FILE.format('apart')}", **MOUNT)
    classes = [{"name": name, "frontends": [name]} for name in ("frontend", "batch")]
    subject = dgd(frontend(), batch | {"name": "batch"}, worker())
    found = rules_of(subject, live(TTFT, classes=classes), FILES)
    assert found == ["classes-without-shared-bookings"]


@shapes
@pytest.mark.parametrize(
    "front",
    [
        frontend("--kserve-grpc-server"),
        frontend(env={"DYN_KSERVE_GRPC_SERVER": "true"}),
        frontend("-i"),
        frontend("--http-host 127.0.0.1"),
        frontend("--http-host=::1"),
        frontend(env={"DYN_HTTP_HOST": "localhost"}),
        frontend(env={"DYN_HTTP_SVC_METRICS_PATH": "/stats"}),
        in_script(f"DYN_HTTP_HOST=127.0.0.2 {FRONTEND}"),
    ],
)
def test_with_an_unreachable_frontend_live_meets_neither_latency(front, shape):
    expected = {"live-without-http"}, {"ttft", "itl"}, [False]
    assert verdict([front, worker()], BOTH, shape) == expected
    assert verdict([frontend() | {"name": "first"}, front, worker()], BOTH, shape) == expected


OLD = {"live-on-old-dynamo"}


@shapes
@pytest.mark.parametrize(
    ("components", "objective", "expected"),
    [
        (disaggregated("1.2.0"), TTFT, (OLD, {"ttft"}, [False, False])),
        (disaggregated("1.2.0"), BOTH, (OLD, {"ttft"}, [False, True])),
        (disaggregated("1.2.0"), ITL, (set(), set(), [False, True])),
        (disaggregated("1.3.0"), TTFT, (set(), set(), [True, True])),
        (disaggregated("latest"), BOTH, (set(), set(), [True, True])),
        ([frontend(tag="0.9.1"), worker()], BOTH, (OLD, {"ttft"}, [False])),
        ([frontend(tag="0.8.0"), worker()], ITL, (set(), set(), [True])),
        ([frontend(tag="0.7.1"), worker()], ITL, (OLD, {"ttft", "itl"}, [False])),
    ],
)
def test_the_frontends_release_decides_which_latencies_live_can_meet(
    components, objective, expected, shape
):
    assert verdict(components, objective, shape) == expected


def test_a_stated_release_beats_the_images_tag():
    assert verdict(disaggregated("1.6.1"), TTFT, runtime_version="1.2.0")[0] == OLD
    front, *pools = disaggregated("0.1.0")
    assert not verdict([front | {"runtimeVersionOverride": "1.6.1"}, *pools], TTFT)[0]


def test_a_finding_explains_why_an_itl_does_not_protect_a_prefill_pool():
    (finding,) = unprotected_pools(plan_of(dgd(*disaggregated("1.7.0", RANDOM)), live(ITL)))
    assert finding.component == "prefill"
    assert "the DGD chooses the router random" in finding.message


@shapes
@pytest.mark.parametrize(
    ("pool", "named"),
    [
        (worker("--use-vllm-tokenizer"), "--use-vllm-tokenizer"),
        (worker("", "sglang", env={"DYN_SGL_USE_TOKENIZER": "1"}), "DYN_SGL_USE_TOKENIZER"),
        (worker("--modality video_diffusion", "trtllm"), "--modality"),
        (worker("--omni"), "--omni"),
        (worker("", "vllm.omni"), "dynamo.vllm.omni"),
        (worker("", "triton"), "dynamo.triton"),
        (scripted("DYN_VLLM_EMBEDDING_WORKER=1 python3 -m dynamo.vllm"), "EMBEDDING_WORKER"),
    ],
)
def test_a_worker_that_takes_text_is_unprotected_and_gets_no_kv_router(pool, named, shape):
    expected = {"live-without-latencies"}, {"ttft", "itl"}, [False]
    assert verdict([frontend(), pool], ITL, shape) == expected
    plan = plan_of(shape(dgd(frontend(), pool)), live(ITL))
    assert named in plan.findings[0].message
    assert not plan.routed


@shapes
@pytest.mark.parametrize(
    "components",
    [
        [frontend() | {"globalDynamoNamespace": True}, worker()],
        [frontend("--namespace-prefix team"), worker()],
        [frontend(env={"DYN_NAMESPACE": "dynamo"}), worker()],
        [in_script(f"export DYN_NAMESPACE_PREFIX=\n{FRONTEND}"), worker()],
        [frontend()],
    ],
)
def test_a_frontend_that_may_serve_other_dgds_gets_no_kv_router(components, shape):
    plan = plan_of(shape(dgd(*components)), live(TTFT))
    (finding,) = plan.findings
    assert ROUTER_VARIABLE not in live_variables(plan.graph)["frontend"]
    assert (finding.rule, "other DGDs" in finding.message) == ("live-without-kv-router", True)
    assert verdict(components, ITL, shape)[0] == set()


def test_a_shared_frontend_may_choose_the_kv_router_itself():
    shared = frontend(KV) | {"globalDynamoNamespace": True}
    assert verdict([shared, worker()]) == (set(), set(), [True])


SECTION = "--disagg-config /etc/c/sections.yaml --disagg-config-key"
EVENTS, METRICS = "--publish-kv-events", "--publish-metrics"
PUBLISH = "--publish-events-and-metrics"


@shapes
@pytest.mark.parametrize(
    ("pool", "reports"),
    [
        (worker("--config /etc/c/quiet.yaml", **MOUNT), False),
        (worker("--config /etc/c/plain.yaml", "sglang", **MOUNT), False),
        (worker("--config /etc/c/reports.yaml", "sglang", env=CANARY, **MOUNT), True),
        (worker(f"{SECTION} a", "sglang", **MOUNT), False),
        (worker(f"{SECTION} b", "sglang", env=CANARY, **MOUNT), True),
        (worker(EVENTS, "trtllm", tag="1.5.1"), True),
        (worker(EVENTS, "trtllm", tag="1.6.1"), False),
        (worker(EVENTS, "trtllm", tag="latest"), True),
        (worker(METRICS, "trtllm", tag="1.5.0.dev20260917"), True),
        (worker(PUBLISH, "trtllm", tag="1.2.1"), True),
        (worker(PUBLISH, "trtllm", tag="1.6.1"), True),
        (worker(f"{PUBLISH} --no-publish-metrics", "trtllm", tag="1.6.1"), False),
        (worker(f"{PUBLISH} --no-publish-kv-events", "trtllm", tag="1.5.1"), False),
        *(
            (worker("", "trtllm", env={f"DYN_TRTLLM_PUBLISH_{name}": "1"}, tag=tag), reports)
            for name, tag, reports in [
                ("KV_EVENTS", "1.2.1", False),
                ("KV_EVENTS", "1.3.0", True),
                ("METRICS", "1.5.1", False),
                ("METRICS", "1.6.1", True),
            ]
        ),
    ],
)
def test_under_another_router_itl_needs_the_engines_reports(pool, reports, shape):
    expected = (set(), set(), [True]) if reports else ({"live-without-kv-use"}, {"itl"}, [False])
    assert verdict([frontend(RANDOM), pool], ITL, shape) == expected


@pytest.mark.parametrize(
    ("flag", "tag", "stops"),
    [
        (METRICS, "1.5.1", True),
        ("--no-publish-metrics", "1.5.1", True),
        (EVENTS, "1.2.1", True),
        (EVENTS, "1.3.0", False),
        (METRICS, "1.6.0", False),
        (METRICS, "latest", False),
        (METRICS, "1.5.0.dev20260917", False),
    ],
)
def test_a_publish_flag_of_a_later_release_is_an_error_under_any_policy(flag, tag, stops):
    assert rules_of(worker(flag, "trtllm", tag=tag)) == ["flag-unsupported!"] * stops


STRANGERS = [
    typed_frontend("sh -c 'exec /app/weights-server --port 81'", "example.com/weights:0.2.0"),
    typed_frontend("/docker-entrypoint.sh nginx", "nginx:1.27.0"),
    typed_frontend("python3 -m http.server 8000"),
    typed_frontend("python3 -m dynamo.router"),
    typed_frontend("python3 -m http.server", command=None, args=["-m", "http.server"]),
]


@shapes
@pytest.mark.parametrize("stranger", STRANGERS)
def test_another_program_with_the_type_frontend_is_left_alone(stranger, shape):
    components = [frontend(), stranger, worker()]
    assert verdict(components, BOTH, shape) == (set(), set(), [True])
    assert list(live_variables(read_graph(shape(dgd(*components))))) == ["frontend"]


def test_another_program_is_no_frontend_to_set_thresholds_on():
    expected = {"live-without-frontend"}, {"ttft", "itl"}, [False]
    assert verdict([STRANGERS[0], worker()], ITL) == expected


@pytest.mark.parametrize(
    "second",
    [
        typed_frontend("/opt/start.sh"),
        typed_frontend("/opt/start"),
        typed_frontend("python3 serve.py"),
        typed_frontend("python3 -m acme.frontend", "example.com/acme:2.0.0"),
        typed_frontend("/opt/serve --router-mode kv", "example.com/acme:2.0.0"),
        typed_frontend("/opt/serve", "example.com/acme:2.0.0", env={"DYN_HTTP_PORT": "80"}),
        typed_frontend("sh /etc/c/missing.sh", "example.com/acme:2.0.0", **MOUNT),
        typed_frontend("sh -c $START", "example.com/acme:2.0.0", env={"START": FROM_A_SECRET}),
    ],
)
def test_a_command_that_may_start_a_frontend_counts_as_one(second):
    components = [frontend(KV), second, worker()]
    assert verdict(components) == ({"live-without-kv-router"}, {"ttft"}, [False])


BLOCKS, TOKENS = "--active-decode-blocks-threshold", "--active-prefill-tokens-threshold"
BLOCKS_VARIABLE = "DYN_ACTIVE_DECODE_BLOCKS_THRESHOLD"
ERROR, WARNING = ["invalid-threshold!"], ["invalid-threshold"]


@shapes
@pytest.mark.parametrize(
    ("front", "expected"),
    [
        *((frontend(f"{BLOCKS} {text}"), ERROR) for text in ("90", "-0.1", "nan", "90%")),
        *((frontend(f"{TOKENS}={text}"), ERROR) for text in ("-1", "1e4", "8k")),
        *((frontend(f"{TOKENS}-frac {text}"), ERROR) for text in ("-1", "inf")),
        (frontend(env={BLOCKS_VARIABLE: "1.5"}), ERROR),
        (frontend(f"{BLOCKS} 0.9", env={BLOCKS_VARIABLE: "high"}), ERROR),
        (in_script(f"SHARE=85\n{FRONTEND} {BLOCKS} $SHARE"), ERROR),
        (frontend(f"{BLOCKS} high", tag="1.3.1"), ERROR),
        (frontend(f"{BLOCKS} 90", tag="1.3.1"), WARNING),
        (frontend(f"{BLOCKS} 90", tag="latest"), WARNING),
        *((frontend(f"{BLOCKS} {text}"), []) for text in ("0", "1", ".85", "None", "${SHARE}")),
        (frontend(f"{TOKENS} 10000 {TOKENS}-frac 64"), []),
        (frontend(f"{BLOCKS} 0.9", env={BLOCKS_VARIABLE: "90"}), []),
        (frontend(env={BLOCKS_VARIABLE: FROM_A_SECRET}), []),
        (frontend(env={BLOCKS_VARIABLE: "90"}, tag="0.9.1"), []),
    ],
)
def test_a_threshold_that_stops_the_frontend_is_found_with_no_policy(front, expected, shape):
    assert rules_of(shape(dgd(front, worker()))) == expected
