"""Each rule fires where it should, and only there. `!` marks an error."""

from pathlib import Path

import pytest

from dgd_admission.admission.findings import Rule, new_errors
from dgd_admission.engines.kv_cache import CANARY_VARIABLE
from tests.support.builders import (
    NIGHTLY,
    OLD_QUEUE,
    OLD_REQUEST,
    QUEUE,
    REQUEST,
    WAITING,
    as_v1alpha1,
    component,
    container,
    dgd,
    env_list,
    frontend,
    mounted,
    plan_of,
    policy,
    rules_of,
    scripted,
    worker,
)

ENGINE = "python3 -m dynamo.vllm"
AUTO = {"requestLimit": "auto"}
FOUR = {"requestLimit": 4}
REPORTING = "--enable-metrics --kv-events-config {}"
CAPPED = "--max-num-seqs 128 --engine-request-limit 16 --max-num-active-seqs"


def sidecar_pod(engine_env=None, runtime_env=None, flags="", image="vllm/vllm-openai:v0.32.0"):
    runtime = container("dynamo-vllm-sidecar", runtime_env, name="runtime")
    main = container(f"vllm serve m {flags}", engine_env, image=image)
    return component("worker", "worker", main, pod={"initContainers": [runtime]})


def prefill_behind(front):
    return dgd(front, worker(kind="prefill"))


def live(**objective):
    return policy(tuning={"mode": "Live", **(objective or {"ttft": "1s", "itl": "50ms"})})


OF_A_FLEET = {Rule.LIMIT_ABOVE_MAXIMUM, Rule.PLANNER_MISSES_DEMAND}
"""Their cases are in tests/cli/offline/test_cluster_policy.py."""
OF_CLASSES = {
    *(Rule.IGNORED_WITHOUT_LIVE, Rule.UNKNOWN_MODEL, Rule.LIVE_WITHOUT_OBJECTIVE),
    *(Rule.FRONTEND_IN_TWO_CLASSES, Rule.ONLY_ONE_CLASS, Rule.CLASS_ITL_OVERRULED),
    Rule.CLASSES_WITHOUT_SHARED_BOOKINGS,
}
"""Their cases are in test_classes.py."""
ON_REQUEST = {Rule.UNPROTECTED_POOL, Rule.UNGUARDED_FRONTEND, Rule.INVALID_FIELD}
CASES = {
    "invalid-port!": [(worker(env={"DYN_SYSTEM_PORT": "90900"}), None)],
    "live-without-frontend": [
        (worker(), live()),
        (dgd(frontend("--router-mode direct"), worker()), live()),
        (dgd(worker(engine="epp", name="picker", kind="epp"), frontend(), worker()), live()),
    ],
    "live-admin-api-closed": [
        (dgd(frontend(env={"DYN_DISABLE_FRONTEND_ADMIN_API": "1"}), worker()), live()),
        (dgd(frontend(env={"DYN_ENABLE_FRONTEND_ADMIN_API": "0"}), worker()), live()),
        (dgd(frontend(env={"DYN_FRONTEND_ADMIN_HOST": "127.0.0.1"}), worker()), live()),
    ],
    "live-admin-api-closed live-without-sizes": [
        (dgd(frontend(env={"DYN_FRONTEND_ADMIN_HOST": "::1"}, tag="latest"), worker()), live()),
    ],
    "invalid-threshold!": [(frontend("--active-decode-blocks-threshold 90"), None)],
    "live-on-old-dynamo": [(dgd(frontend(tag="0.7.1"), worker()), live(itl="50ms"))],
    "live-without-bookings": [
        (dgd(frontend("--no-router-track-prefill-tokens"), worker()), live())
    ],
    "live-without-http": [(dgd(frontend("--kserve-grpc-server"), worker()), live())],
    "live-without-sizes": [
        (dgd(frontend(tag="1.4.2"), worker()), live()),
        (dgd(frontend("--router-queue-threshold 2"), worker()), live()),
    ],
    "live-without-kv-router": [
        (dgd(frontend("--router-mode round-robin"), worker()), live()),
        (dgd(frontend(env={"DYN_ROUTER_MODE": "random"}), worker()), live()),
        (dgd(frontend(), worker("--router-mode random")), live()),
        (dgd(frontend(envFrom=[{"configMapRef": {"name": "c"}}]), worker()), live()),
    ],
    "live-without-kv-use": [
        (dgd(frontend(), worker("--disable-log-stats")), live()),
        (dgd(frontend("--router-mode random"), worker("", "sglang")), live(itl="50ms")),
        (dgd(frontend(), worker("", "trtllm")), live()),
        (dgd(frontend(), worker("--publish-kv-events", "trtllm", tag="1.6.1")), live()),
        (dgd(frontend(), worker("--data-parallel-backend ray")), live()),
        (dgd(frontend("--router-mode kv"), worker("-dpb=ray")), live()),
    ],
    "live-without-latencies": [
        (dgd(frontend(), worker("--use-vllm-tokenizer")), live()),
        (dgd(frontend(), worker("--use-sglang-tokenizer", "sglang")), live(itl="50ms")),
        (dgd(frontend("--tls-cert-path c --tls-client-ca-cert-path ca"), worker()), live()),
    ],
    "live-worker-may-stay-busy": [(dgd(frontend(), worker(REPORTING, "sglang")), live())],
    "gate-never-fills": [
        (worker("--max-num-seqs 900 -dp 4"), AUTO),
        (worker(env={"DYN_TCP_WORKER_POOL_SIZE": "12"}), FOUR),
        (worker(env={REQUEST: "10000"}), None),
    ],
    "variable-not-passed": [
        (scripted(f"{ENGINE}\nexport {REQUEST}=8"), None),
        (scripted(f"{ENGINE} &\nexport {OLD_REQUEST}=8\nwait", tag="1.6.1"), None),
        (scripted(f"{QUEUE}=8 cd /w && {ENGINE}"), None),
    ],
    "active-cap-above-capacity!": [
        (worker(f"{CAPPED} 129"), None),
        (worker("--max-num-seqs 128"), {"maxNumActiveSeqs": 129}),
        (worker("--max-num-active-seqs 129"), {"maxNumSeqs": 128}),
        (worker(), {"maxNumSeqs": 128, "maxNumActiveSeqs": 129}),
    ],
    "active-cap-above-capacity": [
        (worker("--max-num-active-seqs 512"), AUTO),
        (worker("--max-num-active-seqs 8 --config /in/the/image.yaml"), AUTO),
    ],
    "invalid-limit!": [
        *(
            (worker(env={REQUEST: text}), None)
            for text in ("0", "-1", "", "8.0", "1e2", "1k", "1_000", "٣", "9" * 30)
        ),
        (worker(env={REQUEST: "4", QUEUE: "-1"}), None),
        (worker(env={REQUEST: 256}), None),
        (worker(env={REQUEST: True}), None),
        (worker(tag="1.6.1", env={OLD_REQUEST: " 7 "}), None),
        (worker("--max-num-seqs 1k"), None),
        (worker("--max-num-seqs 0"), None),
        (worker("--max-num-seqs None"), None),
        (worker(args=["--max-num-seqs", 64]), None),
        (worker("--engine-request-limit 0"), None),
        (worker("--max-num-batched-tokens 256"), {"maxNumSeqs": 512}),
    ],
    "unusable-token-budget!": [(worker("", "trtllm"), {"maxNumBatchedTokens": 1024})],
    "limit-on-frontend!": [
        (frontend(env={REQUEST: "4"}), None),
        (frontend(env={OLD_QUEUE: "4"}) | {"type": "main"}, None),
        (worker("", "planner", kind="planner", env={QUEUE: "4"}), None),
        (frontend(), policy(components={"frontend": FOUR})),
    ],
    "wrong-container!": [
        (sidecar_pod(engine_env={REQUEST: "4"}), None),
        (
            component("w", "worker", container(ENGINE), container("x", {REQUEST: "4"}, name="x")),
            None,
        ),
    ],
    "limit-ignored-by-runtime!": [
        (worker(tag="1.6.1", env={REQUEST: "4"}), None),
        (worker(tag="1.6.1", env={WAITING: "4"}), None),
        (worker("--engine-request-limit 4", tag="1.6.1"), None),
        (worker(tag="1.2.0", env={OLD_REQUEST: "4"}), None),
    ],
    "flag-unsupported!": [
        (worker("--max-num-active-seqs 8", tag="1.5.1"), AUTO),
        (worker(tag="1.5.1"), {"maxNumQueuedReqs": 64, **FOUR}),
        (worker("", "sglang"), {"maxNumActiveSeqs": 8}),
        (worker("--max-num-seqs 8", "sglang"), None),
        (worker("--engine-request-limit 8", "mocker"), None),
        (sidecar_pod(flags="--engine-request-limit 8"), None),
        (sidecar_pod(image="vllm/vllm-openai:v0.30.1"), {"maxNumActiveSeqs": 8}),
    ],
    "flag-unsupported": [(worker(tag="latest"), {"maxNumActiveSeqs": 8})],
    "malformed-flag!": [
        (worker("'--max-num-seqs 64'"), None),
        (worker("--enforce-eager '--model m --max-num-seqs 64'"), None),
        (worker("--max-num-seqs --model m"), None),
        (worker("-- --max-num-seqs 64"), None),
        (worker("\N{EM DASH}max-num-seqs 64"), None),
        (worker("--enforce-eager \N{EM DASH}max-num-seqs 64"), None),
        (worker("--max_running_requests 64", "sglang"), None),
        (worker("--engine_request_limit 64"), None),
        (worker("--max-num-seqs $SEQS", env={"SEQS": "64"}), None),
        (worker(command=["sh", "-c"], args=[ENGINE, "--max-num-seqs", "64"]), None),
        (worker(command=None, args=[*ENGINE.split(), "--max-num-seqs", "64"]), None),
        (worker(command=None, args=["--model", "m", "--max-num-seqs", "64"]), None),
        (worker(command=["python3"], args=["-m dynamo.vllm --max-num-seqs 64"]), None),
        (worker(command=[f"{ENGINE} --max-num-seqs 64"], args=None), None),
        (worker(command=[ENGINE], args=["--max-num-seqs", "64"]), None),
        (scripted(f"{ENGINE} --model m\n  --max-num-seqs 64"), None),
        (scripted(f"{ENGINE} \\ \n  --max-num-seqs 64"), None),
        (scripted(f"{ENGINE} \\\n  # --old 1 \\\n  --max-num-seqs 64"), None),
    ],
    "queue-without-engine-limit!": [
        (worker(env={QUEUE: "8"}), None),
        (worker(tag="1.6.1", env={OLD_QUEUE: "8"}), None),
    ],
    "queue-without-engine-limit": [(worker(tag="latest", env={QUEUE: "8"}), None)],
    "gate-above-active-cap": [
        (worker("--max-num-seqs 128 --max-num-active-seqs 16"), None),
        (worker("--max-num-seqs 128 --max-num-active-seqs 16", tag=NIGHTLY), None),
        (worker(), {"maxNumActiveSeqs": 16, "requestLimit": 17}),
        (worker("--max-num-seqs 16"), {"requestLimit": 17}),
    ],
    "waiting-above-request-limit": [(worker(), {"requestLimit": 4, "waitingLimit": 5})],
    "long-queue": [
        (worker(), {"requestLimit": 4, "queueLimit": 17}),
        (worker("--max-num-seqs 64", tag=NIGHTLY, env={REQUEST: "16"}), None),
        (worker(tag=NIGHTLY, env={REQUEST: "16"}), None),
        (worker(tag="1.6.1", env={OLD_REQUEST: "3"}), None),
    ],
    "prefill-limit-under-round-robin": [
        (prefill_behind(frontend()), FOUR),
        (prefill_behind(frontend(command=None)), FOUR),
    ],
    "engine-rejects-before-gate": [
        (worker("--data-parallel-size 4 --max-num-seqs 64 --max-num-queued-reqs 64"), None),
        (worker("-dp 4"), {"requestLimit": 64, "maxNumQueuedReqs": 255}),
    ],
    "limit-not-expressible": [
        (worker(tag="1.2.0"), FOUR),
        (worker(tag="1.6.1"), {"requestLimit": 4, "waitingLimit": 2}),
        (worker(tag="1.6.1"), {"requestLimit": 4, "queueLimit": 0}),
        (worker(tag="latest"), {"requestLimit": 4, "queueLimit": 1}),
        (worker(tag="1.6.1", env={REQUEST: "256", WAITING: "32", QUEUE: "512"}), AUTO),
        (worker(tag="1.6.1", env={OLD_REQUEST: "4", OLD_QUEUE: "0"}), None),
    ],
    "unknown-variable": [
        (worker(env={name: "4"}), None)
        for name in (
            "DYN_BACKEND_ADMISSION_REQUEST_LIMIT",
            "DYN_BACKEND_ADMISSION_QUEUE_LIMIT",
            "DYN_ADMISSION_ENGINE_REQUEST_LIMIT",
            "DYN_REQUEST_QUEUE_LIMIT",
            "DYN_ENGINE_REQUEST_LIMT",
            REQUEST.lower(),
        )
    ],
    "unknown-component": [(worker(), policy(components={"wroker": FOUR}))],
    "shadowed-value": [
        (worker("--max-num-seqs 8 --max_num_seqs 64"), None),
        (worker("--engine-request-limit 8", env={REQUEST: "4"}), None),
        (worker(env={REQUEST: "4", OLD_REQUEST: "9"}), None),
        (worker(envFrom=[{"configMapRef": {"name": "limits"}}]), FOUR),
    ],
    "unresolved-value": [
        (worker(env={REQUEST: "${REQUEST_LIMIT}"}), None),
        (worker("--max-num-seqs ${SEQS}"), None),
        (worker(env={REQUEST: {"configMapKeyRef": {"name": "limits", "key": "request"}}}), None),
        (
            worker(command=["./run"], resources={"limits": {"nvidia.com/gpu": 1}}),
            {"maxNumSeqs": 8, **FOUR},
        ),
        (scripted(f"bash -c '{ENGINE}'"), {"maxNumSeqs": 8, **FOUR}),
        (scripted(f"{ENGINE} -a || {ENGINE}"), {"maxNumSeqs": 8, **FOUR}),
        (worker("--extra-engine-args /in/the/image.yaml", "trtllm"), {"maxNumSeqs": 8, **FOUR}),
    ],
    "capacity-unknown": [(worker(), AUTO), (worker("", "sglang"), {"queueLimit": 8})],
    "manifest-overrides-policy": [
        (worker(env={REQUEST: "8"}), FOUR),
        (worker("--max-num-seqs 8"), {"maxNumSeqs": 4}),
    ],
    "": [
        (worker(), None),
        (worker(f"{CAPPED} 128"), None),
        (worker(f"{CAPPED} None"), None),
        (worker(tag="1.2.0"), {"maxNumSeqs": 8}),
        (worker("--max-num-active-seqs 256"), AUTO),
        (worker("--max-num-seqs 8 --max-num-seqs 8"), {"maxNumSeqs": 8}),
        (worker("--chat-template 'do not set --max-num-seqs here'"), None),
        (worker(env={REQUEST: " +007 ", QUEUE: "0"}), None),
        (worker(env={REQUEST: "256", WAITING: "32", QUEUE: "512"}), None),
        (worker(env={WAITING: "4", QUEUE: "8"}), None),
        (worker(tag=NIGHTLY, env={QUEUE: "8"}), None),
        (worker(tag="latest", env={REQUEST: "8"}), None),
        (worker(tag="1.6.1", env={REQUEST: "8", QUEUE: "8"}), AUTO),
        (worker("-dp 2", tag="1.6.1", env={REQUEST: "8", WAITING: "8", OLD_REQUEST: "16"}), None),
        (worker("-dp 2", tag="1.6.1"), {"requestLimit": 4, "queueLimit": 1}),
        (worker("-dp 4"), {"requestLimit": 64, "maxNumQueuedReqs": 256}),
        (worker(), {"requestLimit": 4, "queueLimit": 16}),
        (worker(envFrom=[{"secretRef": {"name": "token"}}]), FOUR),
        (
            worker(
                env=dict.fromkeys(
                    [
                        "DYN_REQUEST_PLANE",
                        "DYN_MIGRATION_LIMIT",
                        "DYN_ROUTER_QUEUE_THRESHOLD",
                        "DYN_TCP_REQUEST_TIMEOUT",
                    ],
                    "1",
                )
            ),
            None,
        ),
        (dgd(frontend(), worker(), env=env_list({REQUEST: "4"})), None),
        (dgd(sidecar_pod(), env=env_list({REQUEST: "4"})), None),
        (sidecar_pod({REQUEST: "4"}, {REQUEST: "4"}), None),
        (prefill_behind(frontend("--router-mode kv")), FOUR),
        (prefill_behind(frontend(env={"DYN_ROUTER_MODE": "kv"})), FOUR),
        (prefill_behind(frontend()), None),
        (dgd(frontend(envFrom=[{"secretRef": {"name": "token"}}]), worker()), live()),
        (dgd(frontend("--router-mode random"), worker()), live(itl="50ms")),
        (dgd(frontend(), worker("--disable-log-stats")), live(ttft="1s")),
        (dgd(frontend(), worker("--publish-metrics", "trtllm")), live()),
        (dgd(frontend(), worker("--publish-kv-events", "trtllm", tag="1.5.1")), live()),
        (dgd(frontend(), worker("", "sglang")), live()),
        (dgd(frontend(), worker(REPORTING, "sglang", env={CANARY_VARIABLE: "true"})), live()),
        (dgd(frontend(), worker("--data-parallel-backend ray")), live(ttft="1s")),
        (dgd(frontend("--tls-cert-path c"), worker()), live()),
        (dgd(frontend(env={"DYN_FRONTEND_ADMIN_HOST": "0.0.0.0"}), worker()), live()),
        (dgd(frontend(env={"DYN_FRONTEND_ADMIN_HOST": "::1"}, tag="1.6.1"), worker()), live()),
        (prefill_behind(frontend()), policy(defaults=FOUR, tuning={"mode": "Live", "ttft": "1s"})),
        (worker(), policy(target={"selector": {}}, components={"of-another-graph": FOUR})),
    ],
}


@pytest.mark.parametrize(
    ("expected", "subject", "limits"),
    [
        pytest.param(rule, *case, id=f"{rule or 'clean'}-{index}")
        for rule, cases in CASES.items()
        for index, case in enumerate(cases)
    ],
)
def test_a_case_gets_exactly_its_finding(expected, subject, limits):
    assert rules_of(subject, limits) == expected.split()


def test_every_rule_has_a_case():
    """A dropped model takes two DGDs, which the tests of neighbours have."""
    covered = {name.rstrip("!") for names in CASES for name in names.split()}
    assert covered == set(Rule) - ON_REQUEST - OF_A_FLEET - OF_CLASSES - {Rule.LIVE_DROPS_MODEL}


def test_all_findings_come_at_once():
    graph = dgd(frontend(env={QUEUE: "1"}), worker(f"{CAPPED} 129", env={WAITING: "x"}))
    assert rules_of(graph) == ["active-cap-above-capacity!", "invalid-limit!", "limit-on-frontend!"]


def test_a_finding_names_the_component_the_path_the_values_and_the_fix():
    (finding,) = plan_of(worker(f"{CAPPED} 129")).findings
    assert str(finding) == (
        "worker: spec.components[0].podTemplate.spec.containers[0].args[5]: "
        "--max-num-active-seqs 129 is above --max-num-seqs 128, so the engine would crash at "
        "start-up; lower the cap to 128 or less, or raise --max-num-seqs to 129 or more "
        "[active-cap-above-capacity]"
    )


def test_a_value_from_a_policy_is_named_by_its_field():
    chosen = policy(aggregated={"maxNumActiveSeqs": 129})
    (finding,) = plan_of(worker("--max-num-seqs 128"), chosen).findings
    assert "spec.aggregated.maxNumActiveSeqs 129 of policy limits is above" in finding.message


def test_an_unquoted_number_is_shown_in_quotes():
    (finding,) = plan_of(worker(env={REQUEST: 256})).errors
    assert finding.message.endswith('"256"')
    assert finding.path[-3:] == ("env", 0, "value")


def test_a_vllm_config_after_an_equals_sign_is_never_read():
    subject = worker("--config=/etc/e.yaml", **mounted("/etc"))
    files = {"config": {"e.yaml": "max-num-seqs: 8"}}
    assert rules_of(subject, config_maps=files) == ["malformed-flag!"]


@pytest.mark.parametrize(
    "subject",
    [
        worker("--max-num-seqs $(A_TOKEN)", env={"A_TOKEN": "hf_secret"}),
        worker("--max-num-seqs=$(A_TOKEN)", env={"A_TOKEN": "hf_secret"}),
        worker(env={"A_TOKEN": "hf_secret", REQUEST: "$(A_TOKEN)"}),
        worker("'--token hf_secret --max-num-seqs 8'"),
        scripted(f"{ENGINE} --max-num-seqs $A_TOKEN", env={"A_TOKEN": "hf_secret"}),
        scripted(f"{REQUEST}=$A_TOKEN {ENGINE}", env={"A_TOKEN": "hf_secret"}),
        scripted(f"{ENGINE} --max-num-seqs $(A_TOKEN)", env={"A_TOKEN": "hf_secret"}),
        scripted(f"{ENGINE} --max-num-seqs $(A_TOKEN)$X", env={"A_TOKEN": "hf_secret"}),
        scripted(
            f"echo max-num-seqs: $A_TOKEN >/e.yaml; {ENGINE} --config /e.yaml",
            env={"A_TOKEN": "hf_secret"},
        ),
    ],
)
def test_a_finding_never_quotes_another_variables_value(subject):
    findings = plan_of(subject).findings
    assert findings
    assert "hf_secret" not in repr(findings)


def test_only_the_errors_that_an_update_introduces_count():
    def findings(cap, *others, convert=lambda graph: graph):
        return plan_of(convert(dgd(*others, worker(f"{CAPPED} {cap}")))).findings

    old = findings(129)
    assert not new_errors(old, findings(129, frontend(), convert=as_v1alpha1))
    assert not new_errors(old, findings(8))
    assert len(new_errors(old, findings(130))) == 1
    assert [
        error.component for error in new_errors(old, findings(129, frontend(env={QUEUE: "1"})))
    ] == ["frontend"]


def test_every_rule_has_a_page_in_the_index():
    folder = Path(__file__).resolve().parents[2] / "docs" / "rules"
    assert {page.stem for page in folder.glob("*.md")} == {"README", *Rule}
    assert all(f"({rule}.md)" in (folder / "README.md").read_text() for rule in Rule)


def message_of(*args):
    (finding,) = plan_of(*args).findings
    return finding.message


@pytest.mark.parametrize(
    ("name", "tag", "meant"),
    [
        ("DYN_BACKEND_ADMISSION_REQUEST_LIMIT", "1.7.0", REQUEST),
        ("DYN_BACKEND_ADMISSION_ENGINE_QUEUE_LIMIT", "1.7.0", QUEUE),
        ("DYN_BACKEND_ADMISSION_REQUEST_QEUE_LIMIT", "1.7.0", QUEUE),
        ("DYN_BACKEND_ADMISSION_WAITING_LIMIT", "1.7.0", WAITING),
        ("DYN_REQUEST_LIMIT", "1.7.0", REQUEST),
        ("DYN_QUEUE_LIMIT", "1.6.1", OLD_QUEUE),
        ("DYN_BACKEND_ADMISSION_REQUEST_LIMIT", "1.6.1", OLD_REQUEST),
    ],
)
def test_the_likely_variable_is_of_the_same_limit_and_one_that_the_runtime_reads(name, tag, meant):
    assert message_of(worker(env={name: "4"}, tag=tag)).endswith(f"did you mean {meant}?")


def test_a_variable_that_the_command_passes_on_is_no_near_miss():
    script = f"{ENGINE} --engine-request-limit $ENGINE_REQUEST_LIMIT"
    assert rules_of(scripted(script, env={"ENGINE_REQUEST_LIMIT": "4"})) == []


def test_a_variable_that_is_not_exported_gets_a_warning():
    assert "put `export` before it" in message_of(scripted(f"{REQUEST}=8\n{ENGINE}"))


def test_an_unquoted_value_is_never_replaced_by_another_number():
    assert "write plain digits in quotes" in message_of(worker(env={REQUEST: 8.5}))


def test_limits_for_an_absent_role_are_reported_where_a_pool_is_left_with_none():
    assert message_of(worker(), policy(decode=FOUR)).endswith("spec.aggregated or spec.defaults")
    assert rules_of(worker(), policy(decode=FOUR, aggregated=FOUR)) == []
    assert rules_of(worker(), policy(decode=FOUR, target={"selector": {}})) == []


@pytest.mark.parametrize(
    ("flags", "variable", "warns"),
    [
        ("--load-aware", "false", False),
        ("--router-mode round-robin", "true", False),
        ("--no-load-aware", "true", True),
        ("", "false", True),
    ],
)
def test_load_aware_routing_is_the_kv_router(flags, variable, warns):
    graph = prefill_behind(frontend(flags, env={"DYN_ROUTER_LOAD_AWARE": variable}))
    assert ("prefill-limit-under-round-robin" in rules_of(graph, FOUR)) == warns
