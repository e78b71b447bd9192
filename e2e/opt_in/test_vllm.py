"""Our reading of generated command lines, against vLLM's own parser and start-up checks.

`make test-vllm` runs this. It installs vLLM, about 8 GB, so it is not a part of `make test`.
"""

import json
import random
import re
import sys
from pathlib import Path

from dgd_admission.api.limits import ENGINE_LIMITS
from e2e.host.cache import cached
from e2e.host.commands import run
from tests.support.builders import mounted, plan_of, worker

VERSION = "0.31.0"
COUNT = 5000
LIMIT_FLAGS = [
    *("--max-num-seqs", "--max-num-active-seqs", "--max-num-queued-reqs"),
    "--max-num-batched-tokens",
]
GOOD = ["8", "64", "128", "129", "+16", "007", "1_000", " 32 "]
ODD = [
    "0",
    "-1",
    "None",
    "",
    "1k",
    "1.5K",
    "8.0",
    "1e2",
    "0x10",
    "x",
    "\N{ARABIC-INDIC DIGIT THREE}",
]
OTHERS = [
    ["--enforce-eager"],
    ["--served-model-name", "a", "b"],
    ["--no-enable-chunked-prefill", "--max-model-len", "100"],
    ["--enable-chunked-prefill"],
    ["--max-num-queued-tokens", "1k"],
    ["--kv-transfer-config", '{"kv_connector": "NixlConnector", "kv_role": "kv_both"}'],
    ["--compilation-config.mode=0"],
    ["-tp", "2"],
    ["-O3"],
]
JOINED = re.compile(r"--[\w-]+ ")
CONFIG = "max-num-seqs: 96\nmax_num_active_seqs: 12\ndata-parallel-size: 3\n"


def vllm_python():
    def install(folder):
        uv = (sys.executable, "-m", "uv", "--no-config")
        run(*uv, "venv", "--python", sys.executable, folder)
        run(*uv, "pip", "install", "--python", folder, f"vllm=={VERSION}")

    return cached(f"vllm/{VERSION}", f"Installing vLLM {VERSION}", install) / "bin" / "python"


def spelt(rng, flag, value):
    if flag.startswith("--") and rng.random() < 0.25:
        flag = flag[: rng.randint(9, len(flag))]
    flag = flag[:2] + "".join(rng.choice("--_") if c == "-" else c for c in flag[2:])
    return rng.choice(
        [[flag, value]] * 12 + [[f"{flag}={value}"]] * 6 + [[flag], [f"{flag} {value}"]]
    )


def command_line(rng, config):
    groups = rng.sample(OTHERS, rng.randint(0, 3))
    for flag in rng.choices(LIMIT_FLAGS, k=rng.randint(1, 4)):
        groups.append(spelt(rng, flag, rng.choice(ODD if rng.random() < 0.15 else GOOD)))
    if rng.random() < 0.3:
        groups.append(spelt(rng, rng.choice(["-dp", "--data-parallel-size"]), rng.choice("124")))
    if rng.random() < 0.15:
        groups.append(["--config", str(config)])
    rng.shuffle(groups)
    return ["--model", "m", *(word for group in groups for word in group)]


def test_we_read_what_vllm_reads_and_refuse_what_it_refuses(tmp_path):
    config, answers = tmp_path / "engine.yaml", tmp_path / "answers.json"
    config.write_text(CONFIG)
    lines = [command_line(random.Random(seed), config) for seed in range(COUNT)]
    run(vllm_python(), Path(__file__).with_name("vllm_oracle.py"), answers, stdin=json.dumps(lines))

    accepted, refused, differences = 0, 0, []
    for args, theirs in zip(lines, json.loads(answers.read_text()), strict=True):
        subject = worker(args=args, **mounted(str(tmp_path)))
        plan = plan_of(subject, config_maps={"config": {config.name: CONFIG}})
        (pool,) = plan.pools
        ours = {
            "limits": [pool.limits[limit].value for limit in ENGINE_LIMITS],
            "ranks": pool.ranks,
        }
        if "refused" not in theirs:
            accepted += 1
            # vLLM may take "--flag 8" for one more served name, and so ignore the limit.
            swallowed = "--served-model-name" in args and any(map(JOINED.match, args))
            errors = {error.rule for error in plan.errors}
            agree = ours == theirs and errors <= ({"malformed-flag"} if swallowed else set())
        elif is_ours_to_find(theirs["refused"]):
            refused += 1
            # A cap above a default capacity is only a warning: the default depends on the GPU.
            agree = plan.errors or "active-cap-above-capacity" in {f.rule for f in plan.findings}
        else:
            continue
        if not agree:
            differences.append((args, theirs, ours))
    print(f"{COUNT} command lines: vLLM took {accepted}, and refused {refused} for a limit")
    assert differences == []
    assert min(accepted, refused) > COUNT // 5


def is_ours_to_find(refusal):
    """False where vLLM stops at a word that is not clearly a limit's flag."""
    if refusal.startswith("unrecognized"):
        return any(flag in refusal.replace("_", "-") for flag in LIMIT_FLAGS)
    # Its parser trips over a word with a dot, such as "--max-num 1.5K", before it reads any flag.
    return not refusal.startswith(("ambiguous", "list index")) and "data-parallel" not in refusal
