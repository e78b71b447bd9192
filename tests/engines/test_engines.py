"""Capacity, ranks, role and model card, for each engine and layout."""

import pytest

from dgd_admission.graph.read import read_graph
from tests.support.builders import (
    capacity_of,
    component,
    container,
    dgd,
    mounted,
    plan_of,
    pool_of,
    rules_of,
    worker,
)

FILE = "/etc/engine/e.yaml"


def with_file(flags, engine, text, **fields):
    subject = worker(flags, engine, **mounted("/etc/engine"), **fields)
    return pool_of(subject, config_maps={"config": {"e.yaml": text}})


def gpus(count):
    return {"resources": {"limits": {"nvidia.com/gpu": str(count)}}}


@pytest.mark.parametrize(
    "flags",
    [
        "--max-num-seqs 64",
        "--max-num-seqs=64",
        "--max_num_seqs 64",
        "--max-num_seqs=+64",
        "--max-num-seq 6_4",
        "--max-num-seqs 8 --max-num-seqs 64",
    ],
)
def test_every_spelling_that_vllm_takes(flags):
    assert capacity_of(worker(flags)) == 64
    assert "active-cap-above-capacity!" in rules_of(worker(f"{flags} --max-num-active-seqs 128"))


@pytest.mark.parametrize(
    ("engine", "flags", "ranks", "capacity"),
    [
        ("vllm", "", 1, None),
        ("vllm", "-dp 4 --max-num-seqs 64", 4, 64),
        ("vllm", "--data_parallel_size=4", 4, None),
        ("vllm", "-dp 8 -dpl 2", 8, None),
        ("vllm", "-dp 8 -dpl 2 --data-parallel-hybrid-lb", 2, None),
        ("vllm", "-dp 8 -dpl 2 --data-parallel-start-rank 2", 2, None),
        ("vllm", "-dp 8 --data-parallel-rank 3", 1, None),
        ("vllm", "-dp $(RANKS)", None, None),
        ("vllm", "--max-num-seqs=64 $(MORE)", None, 64),
        ("sglang", "", 1, None),
        ("sglang", "--dp 4 --max-running-requests 64", 4, 64),
        ("sglang", "--data-parallel-size 4 --enable-dp-attention --max-running-requests 66", 4, 16),
        ("sglang", "--dp-size 2 --attn-dp-size 4 --max-running-requests 64", 8, 8),
        ("sglang", "--dp $(RANKS) --enable-dp-attention --max-running-requests 64", None, None),
        ("trtllm", "--tensor-parallel-size 4 --max-batch-size 64", 1, 64),
        ("trtllm", "--tensor-parallel-size 4 --enable-attention-dp --max-batch-size 64", 4, 64),
        ("trtllm", "--max-batch-size 8 --trtllm.max_batch_size 64", 1, 64),
        ("trtllm", """--max-batch-size 8 --override-engine-args '{"max_batch_size":64}'""", 1, 64),
        ("trtllm", "--max-batch-size 8 --extra-engine-args /in/the/image.yaml", None, None),
        ("trtllm", "--extra-engine-args /in/the/image.yaml --trtllm.max_batch_size 64", None, 64),
        ("mocker", "", 1, 256),
        ("mocker", "--data-parallel-size 2 --max-num-seqs 8", 2, 8),
    ],
)
def test_ranks_and_capacity_per_rank(engine, flags, ranks, capacity):
    pool = pool_of(worker(flags, engine))
    assert (pool.backend, pool.ranks, pool.capacity) == (engine, ranks, capacity)


@pytest.mark.parametrize(
    ("engine", "flags", "text", "ranks", "capacity"),
    [
        ("vllm", f"--config {FILE}", "max-num-seqs: 64\ndata_parallel_size: 2", 2, 64),
        ("vllm", f"--max-num-seqs 8 --config {FILE}", "max-num-seqs: 64", 1, 8),
        ("vllm", f"--config={FILE}", "max-num-seqs: 64", 1, None),
        ("sglang", f"--config {FILE}", "{max-running-requests: 64, dp-size: 2}", 2, 64),
        (
            "sglang",
            f"--disagg-config {FILE} --disagg-config-key b",
            "a: &a {max-running-requests: 8, dp: 2}\nb: {<<: *a, max-running-requests: 64}",
            2,
            64,
        ),
        ("trtllm", f"--max-batch-size 8 --extra-engine-args {FILE}", "max_batch_size: 64", 1, 64),
        (
            "trtllm",
            f"--max-batch-size 8 --extra-engine-args {FILE}",
            "cuda_graph_config: {max_batch_size: 64}",
            1,
            8,
        ),
        (
            "trtllm",
            f"--tensor-parallel-size 4 --extra-engine-args {FILE}",
            "enable_attention_dp: true",
            4,
            None,
        ),
        ("trtllm", f"--extra-engine-args {FILE}", "max_batch_size: [", None, None),
        ("trtllm", f"--extra-engine-args {FILE}", "a: " + "[" * 50_000, None, None),
        ("mocker", f"--max-num-seqs 8 --extra-engine-args {FILE}", '{"max_num_seqs": 64}', 1, 64),
        (
            "mocker",
            f"--extra-engine-args {FILE}",
            '{"dp_size": 2, "engine": {"max_num_seqs": 64}}',
            2,
            64,
        ),
    ],
    ids=lambda value: str(value)[:40],
)
def test_configuration_from_a_config_map(engine, flags, text, ranks, capacity):
    pool = with_file(flags, engine, text)
    assert (pool.ranks, pool.capacity) == (ranks, capacity)


@pytest.mark.parametrize(
    ("mount", "source", "path"),
    [
        ({"mountPath": "/w/"}, {}, "./e.yaml"),
        ({"mountPath": "/w/one.yaml", "subPath": "e.yaml"}, {}, "/w/one.yaml"),
        ({"mountPath": "/w"}, {"items": [{"key": "e.yaml", "path": "a/b.yaml"}]}, "a/b.yaml"),
    ],
)
def test_a_file_is_found_through_its_mount(mount, source, path):
    subject = worker(
        f"--extra-engine-args {path}",
        "trtllm",
        workingDir="/w",
        volumeMounts=[{"name": "v", **mount}],
        pod={"volumes": [{"name": "v", "configMap": {"name": "config", **source}}]},
    )
    assert capacity_of(subject, config_maps={"config": {"e.yaml": "max_batch_size: 64"}}) == 64


def test_tensorrt_llm_takes_its_flags_from_variables_too():
    env = {"DYN_TRTLLM_MAX_BATCH_SIZE": "8", "DYN_TRTLLM_DISAGGREGATION_MODE": "prefill"}
    assert capacity_of(worker("", "trtllm", env=env)) == 8
    assert capacity_of(worker("--max-batch-size 64", "trtllm", env=env)) == 64
    assert pool_of(worker("", "trtllm", env=env)).role == "prefill"


def test_a_pod_with_one_gpu_has_one_rank():
    assert pool_of(worker("--extra-engine-args /in/the/image.yaml", "trtllm", **gpus(1))).ranks == 1


@pytest.mark.parametrize(
    ("flags", "ranks"),
    [("-dp 16", 8), ("-dp 4 -tp 4", 2), ("-tp 16", 1), ("-dp 16 --enable-elastic-ep", 16)],
)
def test_nvidias_operator_spreads_the_ranks_of_a_multinode_worker(flags, ranks):
    pool = pool_of(worker(flags, **gpus(8)) | {"multinode": {"nodeCount": 2}})
    assert (pool.ranks, pool.component.nodes) == (ranks, 2)


@pytest.mark.parametrize(
    ("subject", "alone", "beside_prefill"),
    [
        (worker(name="DecodeWorker"), "aggregated", "decode"),
        (worker(name="PrefillWorker"), "aggregated", "decode"),
        (worker(kind="decode"), "decode", "decode"),
        (worker(kind="prefill"), "prefill", "prefill"),
        (worker("--disaggregation-mode agg", kind="decode"), "aggregated", "aggregated"),
        (worker("--disaggregation-mode=prefill"), "prefill", "prefill"),
        (worker("--disaggregation-mode $(MODE)", kind="prefill"), "prefill", "prefill"),
        (worker("--is-prefill-worker"), "prefill", "prefill"),
        (worker("--is-decode-worker", "mocker"), "decode", "decode"),
        (worker(env={"DYN_VLLM_DISAGGREGATION_MODE": "encode"}), "encode", "encode"),
        (worker("--multimodal-encode-worker", "sglang"), "encode", "encode"),
        (worker("--disaggregation-mode null", "sglang"), "aggregated", "aggregated"),
        (worker("--disaggregation-mode prefill_and_decode", "trtllm"), "aggregated", "aggregated"),
        (worker("--disaggregation-mode decode", "trtllm", kind="main"), "decode", "decode"),
        (worker(name="my-prefill", command=["./run"]), "prefill", "prefill"),
    ],
)
def test_the_role_comes_from_all_its_signals(subject, alone, beside_prefill):
    assert pool_of(subject).role == alone
    prefill = worker("--disaggregation-mode prefill", name="other")
    assert plan_of(dgd(subject, prefill)).pools[0].role == beside_prefill


@pytest.mark.parametrize("engine_is_main", [True, False])
@pytest.mark.parametrize(
    ("backend", "engine", "sidecar_flags"),
    [
        ("vllm", "vllm serve m --max-num-seqs 64", "--disaggregation-mode prefill"),
        (
            "sglang",
            "python3 -m sglang.launch_server --max-running-requests 64 "
            "--disaggregation-mode prefill",
            "",
        ),
        (
            "trtllm",
            "python3 -m tensorrt_llm.commands.serve m --max_batch_size 64",
            "--disaggregation-mode prefill",
        ),
    ],
)
def test_both_sidecar_layouts(backend, engine, sidecar_flags, engine_is_main):
    names = ("runtime", "main") if engine_is_main else ("main", "engine")
    pair = [container(f"dynamo-{backend}-sidecar {sidecar_flags}", name=names[0])]
    pair.append(container(engine, name=names[1], tag="v0.5.1"))
    main, init = reversed(pair) if engine_is_main else pair
    pool = pool_of(component("w", "worker", main, pod={"initContainers": [init]}))
    found = pool.component.worker
    assert (found.gate_container, found.pods[0].engine.name) == names
    assert (pool.backend, pool.role, pool.capacity, pool.dialect) == (
        backend,
        "prefill",
        64,
        "per-rank",
    )


def test_a_stock_engine_may_be_its_images_entrypoint():
    main = container("", command=None, args=["m", "--max-num-seqs", "64"])
    runtime = container("dynamo-vllm-sidecar", name="runtime", restartPolicy="Always")
    assert capacity_of(component("w", "worker", main, pod={"initContainers": [runtime]})) == 64


def test_the_backend_is_not_guessed_for_a_program_that_is_not_known():
    assert pool_of(dgd(worker(command=["./run"]), backendFramework="vllm")).backend == "unknown"
    assert pool_of(dgd(worker(command=None), backendFramework="vllm")).backend == "vllm"


def test_the_model_card_ignores_spelling_and_limits():
    def card(flags):
        return read_graph(dgd(worker(flags))).components[0].worker.model_card

    plain = card("--model m --max-model-len 4096")
    assert plain == (("context_length", "4096"), ("model", "m"))
    assert card("--max_model_len=4096 --max-num-seqs 8 --model=m") == plain
    assert card("--model m --max-model-len 4096 --block-size 32") != plain


def test_a_limit_that_a_hidden_file_may_set_is_told_from_one_that_is_not_set():
    assert pool_of(worker("--extra-engine-args /in/the/image.yaml", "trtllm")).unread == {
        "maxNumSeqs",
        "maxNumBatchedTokens",
    }
    assert not pool_of(worker("", "trtllm")).unread


def test_an_ordinary_init_container_named_runtime_is_no_sidecar():
    init = {"initContainers": [container("fetch-model", name="runtime")]}
    subject = worker(command=None, args=["python3 -m dynamo.vllm --max-num-seqs 64"], pod=init)
    assert capacity_of(subject) == 64


@pytest.mark.parametrize(
    ("engine", "written", "meant"),
    [
        ("vllm", "--max-num-sequences", "--max-num-seqs"),
        ("vllm", "--max-seqs", "--max-num-seqs"),
        ("vllm", "--maxNumSeqs", "--max-num-seqs"),
        ("vllm", "--max-num-sqes", "--max-num-seqs"),
        ("vllm", "max-num-seqs", "--max-num-seqs"),
        ("vllm", "--max-num-seqs:", "--max-num-seqs"),
        ("vllm", "--max-active-seqs", "--max-num-active-seqs"),
        ("vllm", "--max-num-queued-requests", "--max-num-queued-reqs"),
        ("vllm", "--engine-requests-limit", "--engine-request-limit"),
        ("sglang", "--max-running-reqs", "--max-running-requests"),
        ("trtllm", "--max-batchsize", "--max-batch-size"),
    ],
)
def test_a_near_miss_of_a_limits_flag_is_an_error_with_the_right_name(engine, written, meant):
    (error,) = plan_of(worker(f"{written} 8", engine)).errors
    assert error.message.endswith(f'"{written}", which the engine does not take; write {meant}')


@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm", "mocker"])
def test_real_flags_that_resemble_a_limits_are_left_alone(engine):
    flags = [
        *(
            "--max-num-queued-tokens",
            "--max-prefill-tokens",
            "--max-seq-len",
            "--max-micro-batch-size",
        ),
        *("--max-num-partial-prefills", "--max-num-scheduled-tokens", "--max-total-tokens"),
        *(["--max-queued-requests"] if engine == "sglang" else []),
    ]
    assert rules_of(worker(" ".join(f"{flag} 8" for flag in flags), engine)) == []
