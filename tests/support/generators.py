"""Seeded graphs and policies that mix the engines, layouts, dialects and ways to set a limit."""

import shlex

from tests.support.builders import (
    NIGHTLY,
    OLD_QUEUE,
    OLD_REQUEST,
    QUEUE,
    REQUEST,
    WAITING,
    component,
    container,
    dgd,
    env_list,
    frontend,
    policy,
)

TAGS = ["1.2.0", "1.5.1", "1.6.1", NIGHTLY, "1.7.0", "my-tag"]
FLAGS = {
    "vllm": ["--max-num-seqs 64", "--max_num_active_seqs=16", "-dp 2", "--engine-request-limit 12"],
    "sglang": ["--max-running-requests 64", "--dp 2", "--enable-dp-attention"],
    "trtllm": ["--max-batch-size 64", "--tensor-parallel-size 2", "--enable-attention-dp"],
    "mocker": ["--max-num-seqs 64", "--data-parallel-size 4"],
}
BUDGET_FLAGS = {
    "vllm": ["--max-num-batched-tokens 2k", "--no-enable-chunked-prefill"],
    "sglang": ["--chunked-prefill-size 4096", "--page-size 48"],
    "trtllm": ["--max-num-tokens 640", "--trtllm.enable_chunked_prefill true"],
    "mocker": ["--max-num-batched-tokens 512", "--engine-type sglang"],
}
SCRIPTS = ["%s", "set -e\nexec %s\n", "cd /w && %s 2>&1 | tee log", "%s & # café\nwait"]


def some(rng, items, chance=0.25):
    return [item for item in items if rng.random() < chance]


def variables(rng, chance):
    names = some(rng, [REQUEST, WAITING, QUEUE, OLD_REQUEST, OLD_QUEUE, "OTHER"], chance)
    return {name: rng.choice(["8", "8", "20", "${LATER}"]) for name in names}


def launched(rng, line, **fields):
    if rng.random() < 0.5:
        return container(line, **fields)
    return container(f"sh -c {shlex.quote(rng.choice(SCRIPTS) % line)}", **fields)


def any_worker(rng, name):
    engine = rng.choice(list(FLAGS))
    flags = " ".join(some(rng, FLAGS[engine], 0.4) + some(rng, BUDGET_FLAGS[engine], 0.2))
    kind = rng.choice(["worker", "prefill", "decode"])
    fields = {"env": variables(rng, 0.12), "tag": rng.choice(TAGS)}
    if engine != "vllm" or rng.random() < 0.6:
        return component(name, kind, launched(rng, f"python3 -m dynamo.{engine} {flags}", **fields))
    gate, stock = rng.choice([("runtime", "main"), ("main", "engine")])
    pair = [
        container("dynamo-vllm-sidecar", name=gate, **fields),
        launched(rng, f"vllm serve m {flags}", name=stock),
    ]
    main, init = pair if gate == "main" else reversed(pair)
    return component(name, kind, main, pod={"initContainers": [init]})


def any_graph(rng):
    workers = [any_worker(rng, f"w{index}") for index in range(rng.randint(1, 3))]
    return dgd(frontend(), *workers, env=env_list(variables(rng, 0.04)))


def any_limits(rng):
    limits = {
        "requestLimit": rng.choice(["auto", 1, 4, 100]),
        "waitingLimit": rng.choice(["auto", 3]),
    }
    limits |= {"queueLimit": rng.choice([0, 1, 7]), "maxNumSeqs": 32, "maxNumBatchedTokens": 1024}
    return dict(
        some(rng, limits.items(), 0.4)
        + some(rng, [("maxNumActiveSeqs", 8), ("maxNumQueuedReqs", 500)], 0.1)
    )


def any_policy(rng):
    sections = some(rng, ["defaults", "prefill", "decode", "aggregated"], 0.6)
    return policy(
        **{name: any_limits(rng) for name in sections}, components={"w0": any_limits(rng)}
    )
