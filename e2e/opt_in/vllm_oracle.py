"""Runs in vLLM's environment: parses each command line of standard input as `dynamo.vllm` would."""

import contextlib
import json
import sys
from pathlib import Path

import vllm.platforms
from vllm.platforms.cpu import CpuPlatform

vllm.platforms.current_platform = CpuPlatform()  # Building the parser needs some device.

from vllm.config import SchedulerConfig  # noqa: E402
from vllm.engine.arg_utils import AsyncEngineArgs  # noqa: E402
from vllm.utils.argparse_utils import FlexibleArgumentParser  # noqa: E402

LIMITS = ("max_num_seqs", "max_num_active_seqs", "max_num_queued_reqs", "max_num_batched_tokens")
parser = AsyncEngineArgs.add_cli_args(FlexibleArgumentParser(add_help=False))
parser.error = sys.exit  # The usage text takes far longer than the parsing.


def outcome(args):
    try:
        parsed = vars(parser.parse_args(args))
        limits = {name: parsed[name] for name in LIMITS}
        stated = {name: value for name, value in limits.items() if value is not None}
        tokens = stated.pop("max_num_batched_tokens", 8192)
        SchedulerConfig(
            **{"max_num_seqs": min(1024, tokens), **stated},  # The default on a large GPU.
            max_num_batched_tokens=tokens,
            max_model_len=parsed["max_model_len"] or 16,
            enable_chunked_prefill=parsed["enable_chunked_prefill"] is not False,
            is_encoder_decoder=False,
        )
    except (SystemExit, ValueError, IndexError) as refusal:
        return {"refused": str(refusal)}
    return {"limits": list(limits.values()), "ranks": parsed["data_parallel_size"]}


with contextlib.redirect_stdout(sys.stderr):
    Path(sys.argv[1]).write_text(json.dumps([outcome(args) for args in json.load(sys.stdin)]))
