"""Where an engine's own parser takes, orders or refuses settings in a way of its own."""

import pytest

from dgd_admission.injection.edit import inject, strip
from tests.support.builders import (
    as_v1alpha1,
    component,
    container,
    dgd,
    gate_of,
    main_of,
    mounted,
    plan_of,
    pool_of,
    rules_of,
    worker,
)

AUTO = {"requestLimit": "auto"}
CAPACITY_KEYS = {"vllm": "max-num-seqs", "sglang": "max-running-requests"}


def with_file(engine, flags, text, name="e.yaml"):
    subject = worker(flags.replace("FILE", f"/c/{name}"), engine, **mounted("/c"))
    return plan_of(subject, config_maps={"config": {name: text}})


def beside_sidecar(backend, line, **fields):
    runtime = container(f"dynamo-sidecar {backend}", name="runtime", restartPolicy="Always")
    pod = {"initContainers": [runtime], **fields.pop("pod", {})}
    return component("w", "worker", container(line, **fields), pod=pod)


@pytest.mark.parametrize("engine", CAPACITY_KEYS)
@pytest.mark.parametrize(
    ("flags", "name", "fix"),
    [
        ("--config=FILE", "e.yaml", "write `--config FILE`"),
        ("--config /other.yaml --config FILE", "e.yaml", "merge the files"),
        ("--config FILE", "e.json", "end its name in .yaml"),
    ],
)
def test_a_limit_in_a_file_that_the_engine_does_not_read(engine, flags, name, fix):
    plan = with_file(engine, flags, f"{CAPACITY_KEYS[engine]}: 24\ndata-parallel-size: 2", name)
    assert [error.message.endswith(fix) for error in plan.errors] == [True]
    assert (plan.pools[0].capacity, plan.pools[0].ranks) == (None, 1)


@pytest.mark.parametrize(
    ("engine", "flags", "text", "rule", "words"),
    [
        ("sglang", "--config FILE", "max_running-requests: 9", "malformed-flag", "write max-run"),
        ("sglang", "--config FILE", "dp_size: 2", "malformed-flag", "write dp-size"),
        ("sglang", "--config FILE", "max-num-seqs: 9", "flag-unsupported", "SGLang has no flag"),
        (
            "sglang",
            "--disagg-config FILE --disagg-config-key a",
            "a: {max_running_requests: 9}",
            "malformed-flag",
            "write max-running-requests",
        ),
        ("vllm", "--config FILE", "max_num_sequences: 9", "malformed-flag", "write max-num-seqs"),
        ("vllm", "--config FILE", "engine-request-limit: 9", "flag-unsupported", "has no flag"),
    ],
)
def test_the_keys_of_a_file_are_checked_as_flags(engine, flags, text, rule, words):
    plan = with_file(engine, flags, text)
    (error,) = plan.errors
    assert (error.rule, words in error.message) == (rule, True)
    assert plan.pools[0].capacity is None


@pytest.mark.parametrize(("engine", "key"), [("vllm", "max_num_seq"), ("sglang", "max-running")])
def test_a_key_may_be_a_prefix_of_its_flag(engine, key):
    plan = with_file(engine, "--config FILE", f"{key}: 24")
    assert (plan.pools[0].capacity, plan.findings) == (24, ())


@pytest.mark.parametrize(
    ("flags", "env", "refused"),
    [
        ("--trtllm.kv_cache_config.dtype fp8 --override-e '{}'", {}, True),
        ("--trtllm.max_seq_len 9", {"DYN_TRTLLM_OVERRIDE_ENGINE_ARGS": '{"a": 1}'}, True),
        ("--trtllm.max_batch_size=9", {}, True),
        ("--trtllm.max_batch_size 9", {"DYN_TRTLLM_OVERRIDE_ENGINE_ARGS": ""}, False),
    ],
)
def test_tensorrt_llm_takes_its_overrides_in_one_way_at_a_time(flags, env, refused):
    assert rules_of(worker(flags, "trtllm", env=env)) == ["malformed-flag!"] * refused


@pytest.mark.parametrize(
    ("flags", "variable", "ranks"),
    [
        ("--enable-attention", "0", 2),
        ("--no-enable-attention-dp", "true", 1),
        ("--no-enable-attention-dp --enable-attention-dp", "no", 2),
        ("--enable-attention-dp --no-enable-attention-dp", "yes", 1),
        ("", "on", 2),
    ],
)
def test_the_last_switch_overrides_its_variable(flags, variable, ranks):
    env = {"DYN_TRTLLM_ENABLE_ATTENTION_DP": variable}
    assert pool_of(worker(f"--tensor-parallel-size 2 {flags}", "trtllm", env=env)).ranks == ranks


def test_a_negated_switch_overrides_vllms_file():
    flags, text = "-dp 8 -dpl 2 --config FILE", "data-parallel-hybrid-lb: true"
    assert with_file("vllm", flags, text).pools[0].ranks == 2
    assert with_file("vllm", f"{flags} --no-data-parallel-hybrid-lb", text).pools[0].ranks == 8


@pytest.mark.parametrize("files", [{"e.yaml": "max_batch_size: 99"}, {}])
def test_a_flag_of_trtllm_serve_overrides_its_file(files):
    line = "trtllm-serve m --extra_llm_api_options /c/e.yaml --max_batch_size=12"
    subject = beside_sidecar("trtllm", line, **mounted("/c"))
    assert gate_of(pool_of(subject, AUTO, {"config": files}))[0] == "12 derived"


@pytest.mark.parametrize(
    ("tokens", "most"), [("2k", 2000), ("2K", 2048), ("0.5k", 500), ("' 1k'", 1000)]
)
def test_vllms_token_budget_may_have_a_suffix(tokens, most):
    subject = worker(f"--max_num_batched_tokens={tokens}")
    assert not plan_of(subject, {"maxNumSeqs": most}).errors
    assert rules_of(subject, {"maxNumSeqs": most + 1}) == ["invalid-limit!"]


@pytest.mark.parametrize(
    ("tag", "rules", "capacity"),
    [
        ("1.6.1", ["invalid-limit!"], 1),
        ("1.7.1", ["invalid-limit"], 1),
        ("latest", ["invalid-limit"], 1),
    ],
)
def test_sglangs_capacity_must_give_each_rank_a_sequence(tag, rules, capacity):
    subject = worker("--attn-dp-size 4 --max-running-requests 3", "sglang", tag=tag)
    assert (rules_of(subject), pool_of(subject).capacity) == (rules, capacity)


@pytest.mark.parametrize(
    ("tag", "rules"), [("v0.5.20", "invalid-limit!"), ("v1.0.1", "invalid-limit")]
)
def test_a_stock_sglang_is_checked_against_its_own_version(tag, rules):
    line = "sglang serve --attn-dp-size 4 --max-running-requests 3"
    assert rules_of(beside_sidecar("sglang", line, image=f"lmsysorg/sglang:{tag}")) == [rules]


@pytest.mark.parametrize(
    ("flags", "env", "tag", "each"),
    [
        ("--gateway-workers=3", {}, "1.7.0", 30),
        ("", {"DYN_SGL_GATEWAY_WORKERS": "2"}, "1.6.1", 45),
        ("--tokenizer-worker-num 9", {}, "1.7.0", 10),
        ("--tokenizer-worker-num 9", {}, "1.4.0", 90),
        ("--gateway-workers $(N)", {}, "1.7.0", None),
    ],
)
def test_gateway_processes_share_the_engines_capacity(flags, env, tag, each):
    subject = worker(f"--max-running-requests 90 {flags}", "sglang", env=env, tag=tag)
    assert pool_of(subject, AUTO).limits["requestLimit"].value == each
    if each:
        assert rules_of(subject, {"requestLimit": each}) == []
        assert rules_of(subject, {"requestLimit": each + 1}) == ["gate-above-active-cap"]


def test_vllm_rs_passes_on_what_follows_two_dashes():
    graph = dgd(beside_sidecar("vllm", "vllm-rs serve m -- --max_num_seqs=20", image="vllm:0.33.0"))
    plan = plan_of(graph, {"maxNumActiveSeqs": 10})
    assert (plan.pools[0].capacity, plan.findings) == (20, ())
    injected = inject(graph, plan)
    assert main_of(injected)["args"][-3:] == ["--max_num_seqs=20", "--max-num-active-seqs", "10"]
    assert strip(injected) == graph
    python = beside_sidecar("vllm", "vllm serve m -- --max-num-seqs 20")
    assert rules_of(python) == ["malformed-flag!"]


@pytest.mark.parametrize(
    ("resources", "ranks"),
    [
        ({"requests": {"nvidia.com/gpu": "4"}}, 4),
        ({"limits": {"amd.com/gpu": 2}}, 2),
        ({"claims": [{"name": "accelerators"}]}, None),
        ({"limits": {"nvidia.com/gpu": "${GPUS}"}}, None),
    ],
)
def test_the_ranks_of_a_node_follow_its_gpus_however_they_are_asked_for(resources, ranks):
    graph = dgd(
        worker("-dp 12", resources=resources, tag="1.5.0") | {"multinode": {"nodeCount": 3}}
    )
    alpha = as_v1alpha1(graph)
    assert pool_of(graph).ranks == pool_of(alpha).ranks == ranks
    assert rules_of(graph, {"requestLimit": 5}) == ([] if ranks else ["limit-not-expressible"])


def test_a_service_of_v1alpha1_may_only_request_its_gpus():
    alpha = as_v1alpha1(dgd(worker("-dp 12") | {"multinode": {"nodeCount": 3}}))
    alpha["spec"]["services"]["worker"]["resources"] = {"requests": {"gpu": "4"}}
    assert pool_of(alpha).ranks == 4


@pytest.mark.parametrize(("flags", "every"), [("-dp 16", True), ("-tp 16", False)])
def test_every_pod_has_a_gate_where_each_node_serves_its_own_ranks(flags, every):
    subject = worker(flags, resources={"limits": {"nvidia.com/gpu": 8}})
    pool = pool_of(subject | {"multinode": {"nodeCount": 2}})
    assert pool.component.worker.gate_in_every_pod == every
