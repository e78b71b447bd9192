"""`maxNumBatchedTokens` under each engine: how it is read, checked, written and advised."""

import pytest

from dgd_admission.admission.ceilings import Ceiling
from dgd_admission.admission.protection import unprotected_pools
from dgd_admission.admission.token_budget import lowest_budget
from dgd_admission.api.limits import Limit
from dgd_admission.api.policy import PolicyRef
from dgd_admission.injection.edit import inject, strip
from tests.support.builders import (
    REQUEST,
    component,
    container,
    dgd,
    gate_of,
    main_of,
    mounted,
    plan_of,
    pool_of,
    rules_of,
    scripted,
    worker,
)

BUDGET = Limit.MAX_NUM_BATCHED_TOKENS
UNUSABLE = "unusable-token-budget"
CHUNKS = "--trtllm.enable_chunked_prefill true"
NO_CHUNKS = "--no-enable-chunked-prefill"
DRAFTS = """--speculative-config '{"method": "draft_model", "num_speculative_tokens": 3}'"""


def budget(tokens, **others):
    return {"maxNumBatchedTokens": tokens, **others}


def with_file(engine, flags, text, limits=None):
    subject = worker(flags.replace("FILE", "/c/e.yaml"), engine, **mounted("/c"))
    return plan_of(subject, limits, {"config": {"e.yaml": text} if text else {}})


def words_of(graph):
    return [*main_of(graph)["command"], *main_of(graph).get("args", ())]


def stock_trtllm(flags):
    runtime = container("dynamo-sidecar trtllm", name="runtime", restartPolicy="Always")
    main = container(f"trtllm-serve m {flags}")
    return component("w", "worker", main, pod={"initContainers": [runtime]})


@pytest.mark.parametrize(
    ("subject", "flag"),
    [
        (worker(), "--max-num-batched-tokens"),
        (worker("", "sglang"), "--chunked-prefill-size"),
        (worker(CHUNKS, "trtllm"), "--max-num-tokens"),
        (stock_trtllm("--enable_chunked_prefill"), "--max_num_tokens"),
        (worker("", "mocker"), "--max-num-batched-tokens"),
        (worker("--engine-type sglang", "mocker"), "--sglang-chunked-prefill-size"),
    ],
)
def test_a_policy_writes_the_engines_own_flag_and_nothing_else(subject, flag):
    graph = dgd(subject)
    plan = plan_of(graph, budget(1024))
    injected = inject(graph, plan)

    assert (plan.pools[0].limits[BUDGET], plan.findings) == ((1024, "policy"), ())
    assert words_of(injected) == [*words_of(graph), flag, "1024"]
    assert plan.pools[0].injections[0].env == {}
    assert pool_of(injected).limits[BUDGET] == (1024, "manifest")
    assert strip(injected) == graph


@pytest.mark.parametrize(
    ("subject", "value"),
    [
        (worker("--max_num_batched_tokens=2K"), 2048),
        (worker("--max-num-b 1.5k"), 1500),
        (worker("--chunked-prefill 4096 --max-prefill-tokens 9", "sglang"), 4096),
        (worker("--chunked-prefill-size -1", "sglang"), None),
        (worker("", "trtllm", env={"DYN_TRTLLM_MAX_NUM_TOKENS": "640"}), 640),
        (worker("--trtllm.max_num_tokens 32 --max-batch-size 256", "trtllm"), 32),
        (worker(f"--max-num-batched-tokens 8 {NO_CHUNKS}", "mocker"), 8),
    ],
)
def test_a_budget_in_the_dgd_is_read_and_beats_the_policy(subject, value):
    assert rules_of(subject) == []
    assert pool_of(subject, budget(512)).limits[BUDGET] == (value, "manifest")
    assert rules_of(subject, budget(512)) == ["manifest-overrides-policy"]


@pytest.mark.parametrize(
    ("engine", "flags", "text"),
    [
        ("vllm", "--config FILE", "max-num-batched-tokens: 3k"),
        ("sglang", "--config FILE", "chunked-prefill-size: 3000"),
        ("trtllm", "--extra-engine-args FILE --max-num-tokens 3000", "max_num_tokens: 3000"),
        ("trtllm", """--extra-e FILE --override-e '{"max_num_tokens": 3000}'""", None),
        ("mocker", "--extra-engine-args FILE", '{"engine": {"max_num_batched_tokens": 3000}}'),
    ],
)
def test_a_budget_in_a_file_is_read(engine, flags, text):
    plan = with_file(engine, flags, text)
    assert (plan.pools[0].limits[BUDGET], plan.findings) == ((3000, "manifest"), ())


@pytest.mark.parametrize(
    ("engine", "flags", "text", "why"),
    [
        ("trtllm", "--extra-engine-args FILE --trtllm.max_batch_size 8", None, "cannot be read"),
        (
            "mocker",
            "--extra-engine-args FILE",
            '{"max_num_seqs": 8}',
            "replaces the mocker's flags",
        ),
        ("sglang", "--rerank-worker", None, "turns chunked prefill off"),
    ],
)
def test_a_flag_that_would_have_no_effect_is_not_written(engine, flags, text, why):
    plan = with_file(engine, flags, text, budget(1024))
    (pool,), (finding,) = plan.pools, plan.findings
    assert (pool.unwritten, pool.injections[0].flags, lowest_budget(pool)) == ([BUDGET], {}, None)
    assert why in finding.message


@pytest.mark.parametrize(
    ("engine", "flags", "rule", "words"),
    [
        ("vllm", "--max-num-batched-tokens 0", "invalid-limit", "1 or more"),
        ("sglang", "--chunked-prefill-size 4k", "invalid-limit", "plain digits"),
        ("sglang", "--max-num-batched-tokens 64", "flag-unsupported", "use --chunked-prefill-size"),
        ("trtllm", "--max_num_tokens 64", "malformed-flag", "write --max-num-tokens"),
        ("vllm", "--max-num-batch-tokens 64", "malformed-flag", "write --max-num-batched-tokens"),
        ("vllm", f"--max-num-b 2k --max-model-len 2K {NO_CHUNKS}", UNUSABLE, "raise it to 2048"),
        ("sglang", "--chunked-prefill-size 1000 --page-size 64", UNUSABLE, "such as 1024"),
    ],
)
def test_a_budget_in_the_dgd_is_an_error_if_it_stops_the_engine(engine, flags, rule, words):
    (error,) = plan_of(worker(flags, engine)).errors
    assert error.rule == rule
    assert words in error.message


@pytest.mark.parametrize(
    ("engine", "flags", "bad", "good", "finding", "words"),
    [
        ("vllm", "--max-num-seqs 512", 511, 512, "invalid-limit!", "budget to 512 or more"),
        ("vllm", "--max-num-active-seqs 200", 199, 200, "invalid-limit!", "budget to 200 or more"),
        ("vllm", f"--max-model-len 4K {NO_CHUNKS}", 4095, 4096, f"{UNUSABLE}!", "would crash"),
        ("vllm", f"--max-num-seqs 64 {DRAFTS}", 255, 256, UNUSABLE, "3 draft tokens"),
        ("vllm", "--spec-tokens 1", 2047, 2048, UNUSABLE, "raise it to 2048"),
        ("vllm", "--enable-multimodal --max-model-len 9k", 8999, 9000, UNUSABLE, "largest image"),
        ("vllm", "--runner pooling --max-model-len 512", 511, 512, UNUSABLE, "whole context"),
        ("sglang", "--page-size 64", 1000, 960, f"{UNUSABLE}!", "multiple of 64, such as 1024"),
        ("sglang", "--page-size 64 --attn-dp-size 5", 8192, 8320, f"{UNUSABLE}!", "such as 8320"),
        ("sglang", "--page-size 1 --dp 8 --enable-dp-attention", 7, 8, f"{UNUSABLE}!", "to 8 or"),
        ("sglang", "--dp 8", 1000, 768, UNUSABLE, "or state --page-size"),
        ("trtllm", "--max-seq-len 4096", 4095, 4096, f"{UNUSABLE}!", "enable_chunked_prefill"),
        ("trtllm", "--max-seq-len 9000", 8192, 9000, UNUSABLE, "more than 8192 tokens"),
        ("trtllm", f"{CHUNKS} --kv-block-size 64", 63, 64, f"{UNUSABLE}!", "raise it to 64"),
        ("trtllm", f"{CHUNKS} --max-batch-size 300", 299, 300, UNUSABLE, "raise it to 300"),
        ("mocker", f"--max-model-len 999 {NO_CHUNKS}", 998, 999, f"{UNUSABLE}!", "never answer"),
        ("mocker", "", 255, 256, UNUSABLE, "skip steps"),
        ("mocker", "--engine-type sglang --block-size 16", 100, 96, f"{UNUSABLE}!", "as 112"),
    ],
)
def test_a_policys_budget_gets_a_finding_once_it_is_too_low(
    engine, flags, bad, good, finding, words
):
    subject = worker(flags, engine)
    alone = rules_of(subject)
    assert rules_of(subject, budget(good)) == alone
    assert rules_of(subject, budget(bad)) == sorted([*alone, finding])
    assert any(words in each.message for each in plan_of(subject, budget(bad)).findings)


@pytest.mark.parametrize(("engine", "flags"), [("vllm", NO_CHUNKS), ("trtllm", "")])
def test_with_no_chunks_and_no_stated_context_a_policy_is_refused(engine, flags):
    assert rules_of(worker(flags, engine), budget(4096)) == [f"{UNUSABLE}!"]


@pytest.mark.parametrize(
    ("engine", "flags", "text", "refused"),
    [
        ("vllm", "--config FILE", "enable-chunked-prefill: false", True),
        ("vllm", "--config FILE", "no-enable-chunked-prefill: true", True),
        ("vllm", "--config FILE --enable-chunked-prefill", "enable-chunked-prefill: false", False),
        ("trtllm", "--extra-engine-args FILE", "enable_chunked_prefill: true", False),
        ("trtllm", "--extra-engine-args FILE", "enable_chunked_prefill: false", True),
    ],
)
def test_a_file_may_turn_chunked_prefill_on_or_off(engine, flags, text, refused):
    assert len(with_file(engine, flags, text, budget(1024)).errors) == refused


@pytest.mark.parametrize(("engine", "flags"), [("trtllm", ""), ("sglang", "--page-size 64")])
def test_the_budget_rules_for_prefill_skip_a_decode_worker(engine, flags):
    assert rules_of(worker(f"--disaggregation-mode decode {flags}", engine), budget(1000)) == []


def in_some_branches(engine, flags):
    start = f"exec python3 -m dynamo.{engine} $MORE"
    return scripted(f'MORE=""\nif [ -f /x ]; then MORE="{flags}"; fi\n{start}')


def test_chunks_that_only_some_branches_turn_off_get_a_warning():
    assert rules_of(in_some_branches("vllm", NO_CHUNKS), budget(1024)) == [UNUSABLE]


@pytest.mark.parametrize(
    ("engine", "flags"),
    [
        ("sglang", "--chunked-prefill-size 64"),
        ("trtllm", "--max-num-tokens 64"),
        ("mocker", "--max-num-batched-tokens 64"),
        ("vllm", "--enable-multimodal"),
    ],
)
def test_a_budget_in_some_branches_changes_no_other_limit(engine, flags):
    limits = {"requestLimit": 4}
    with_it, without = (
        pool_of(in_some_branches(engine, each), limits, runtime_version="1.6.1")
        for each in (flags, "--other")
    )
    assert with_it.injections == without.injections
    assert with_it.injections[0].env


def test_a_budget_alone_leaves_the_gate_alone_and_protects_nothing():
    plan = plan_of(worker("--max-num-seqs 64"), budget(1024))
    (finding,) = unprotected_pools(plan)
    assert gate_of(plan.pools[0]) == gate_of(pool_of(worker("--max-num-seqs 64")))
    assert "sets only a token budget" in finding.message
    assert pool_of(worker(env={REQUEST: "8"}), budget(1024)).injections[0].env == {}
    assert gate_of(pool_of(worker(), budget(1024, maxNumSeqs=64)))[0] == "64 derived"


@pytest.mark.parametrize(
    ("engine", "flags", "lowest", "with_1000_a_rank"),
    [
        ("vllm", "", 1, 1000),
        ("vllm", "--max-num-seqs 2048", 2048, 2048),
        ("vllm", "--max-num-active-seqs 48", 48, 1000),
        ("vllm", f"--max-num-seqs 512 {DRAFTS}", 2048, 2048),
        ("sglang", "--max-running-requests 4096", 256, 1024),
        ("sglang", "--page-size 48 --attn-dp-size 4", 192, 4032),
        ("trtllm", CHUNKS, 256, 1000),
        ("mocker", "", 256, 1000),
    ],
)
def test_the_lowest_budget_passes_every_rule(engine, flags, lowest, with_1000_a_rank):
    subject = worker(flags, engine)
    pool = pool_of(subject)
    assert (lowest_budget(pool), lowest_budget(pool, 1000)) == (lowest, with_1000_a_rank)
    for value in (lowest, with_1000_a_rank):
        assert rules_of(subject, budget(value)) == rules_of(subject)


@pytest.mark.parametrize(
    "subject",
    [
        worker(f"--max-model-len 512 {NO_CHUNKS}"),
        worker("--enable-multimodal"),
        worker("--config /unread.yaml"),
        worker("--max-num-seqs ${LATER}"),
        worker("", "trtllm"),
        worker(NO_CHUNKS, "mocker"),
        component("w", "worker", container("/opt/run")),
    ],
)
def test_no_budget_is_advised_where_a_lower_one_is_not_known_to_work(subject):
    assert lowest_budget(pool_of(subject)) is None


def test_no_budget_is_advised_above_a_ceiling():
    pool, ceilings = pool_of(worker()), {BUDGET: Ceiling(512, PolicyRef("", "fleet"))}
    assert [lowest_budget(pool, n, ceilings) for n in (512, 513)] == [512, None]
