"""vLLM, whose parser takes underscores, `=`, unique prefixes and a `--config` file."""

import re
from collections.abc import Callable

from dgd_admission.api.limits import Limit
from dgd_admission.engines import Role
from dgd_admission.engines.config import Config
from dgd_admission.engines.flags import GATE_FLAG, Flags, config_key, spellings, variable_of
from dgd_admission.engines.settings import (
    EngineSettings,
    Launch,
    is_on,
    model_card,
    model_name,
    role_from,
    size_from,
)
from dgd_admission.engines.token_budget import VLLM_FLAG, BudgetTerms, stated_number
from dgd_admission.engines.values import Setting, Value

SMALLEST_GPU_DEFAULT = 256
"""The default `max_num_seqs` on the smaller GPUs."""
LARGEST_GPU_DEFAULT = 1024

_FLAGS = {
    Limit.MAX_NUM_SEQS: "--max-num-seqs",
    Limit.MAX_NUM_ACTIVE_SEQS: "--max-num-active-seqs",
    Limit.MAX_NUM_QUEUED_REQS: "--max-num-queued-reqs",
    Limit.MAX_NUM_BATCHED_TOKENS: VLLM_FLAG,
}
_CHUNKING = "--enable-chunked-prefill"
_BUDGET_NAMES = spellings(
    "--enable-ch[unked-prefill]",
    "--no-enable-ch[unked-prefill]",
    "--disable-chunked[-mm-input]",
    "--runner",
    "--spec-t[okens]",
)
_POOLING_FLAGS = ("--embedding-worker", "--classify-worker")
_MULTIMODAL_FLAG = "--enable-multimodal"
_APART = {*_BUDGET_NAMES.values(), *_POOLING_FLAGS, _MULTIMODAL_FLAG}
_DRAFT_TOKENS = re.compile(r"num[-_]speculative[-_]tokens\W{1,6}([0-9]{1,4})")
_OLD_ROLE_FLAGS = {
    "--is-prefill-worker": Role.PREFILL,
    "--is-decode-worker": Role.DECODE,
    "--multimodal-encode-worker": Role.ENCODE,
    "--multimodal-decode-worker": Role.DECODE,
}
_ENGINE_NAMES = _BUDGET_NAMES | spellings(
    "--max-num-se[qs]",
    "--max-num-a[ctive-seqs]",
    "--max-num-queued-r[eqs]",
    "--max-num-b[atched-tokens]",
    "--data-parallel-size -dp",
    "--data-parallel-size-[local] -dpl",
    "--data-parallel-ra[nk] -dpn",
    "--data-parallel-st[art-rank] -dpr",
    "--data-parallel-h[ybrid-lb] -dph",
    "--data-parallel-e[xternal-lb] -dpe",
    "--tensor-[parallel-size] -tp",
    "--pi[peline-parallel-size] -pp",
    "--enable-elastic-ep",
    "--no-data-parallel-h[ybrid-lb]",
    "--no-data-parallel-e[xternal-lb]",
    "--no-enable-elastic-ep",
    "--model",
    "--served-m[odel-name]",
    "--tokenizer",
    "--revision",
    "--max-mo[del-len]",
    "--bl[ock-size]",
    "--config",
)
# Dynamo's own parser runs first, and takes its flags only as they are spelt.
_DYNAMO_NAMES = spellings(
    *(GATE_FLAG, "--disaggregation-mode", "--custom-jinja-template", *_OLD_ROLE_FLAGS),
    *(*_POOLING_FLAGS, _MULTIMODAL_FLAG),
)
_SUFFIXED = re.compile(r"\s*([0-9]{1,12}(?:\.[0-9]{1,12})?)([kmgtKMGT])\s*")
_Option = Callable[[str], tuple[Setting, ...]]


def read(launch: Launch) -> EngineSettings:
    flags = Flags(launch.args, {} if launch.stock else _DYNAMO_NAMES, _ENGINE_NAMES, _APART)
    config = Config.from_config_flag(flags, launch, {}, _ENGINE_NAMES)
    hidden = config.hidden or flags.hidden

    def option(flag: str) -> tuple[Setting, ...]:
        return flags.all(flag) + config.all(config_key(flag))

    modes = flags.all("--disaggregation-mode") + launch.variable("DYN_VLLM_DISAGGREGATION_MODE")
    old_roles = (role for flag, role in _OLD_ROLE_FLAGS.items() if flag in flags)
    ranks, ranks_are_local = _ranks(flags, option, hidden, launch.node_gpus)
    model = option("--model") or launch.positional_model()
    return EngineSettings(
        limits={
            **{limit: option(flag) for limit, flag in _FLAGS.items()},
            Limit.REQUEST_LIMIT: flags.all(GATE_FLAG),
        },
        flags=_FLAGS,
        ranks=ranks,
        ranks_are_local=ranks_are_local,
        role=role_from(modes) or next(old_roles, None),
        budget=_budget_terms(launch, flags, option),
        hidden=hidden,
        faults=flags.faults() + config.faults,
        model_name=model_name(option("--served-model-name") + model, hidden),
        model_card=model_card(
            model=model,
            served_name=option("--served-model-name"),
            tokenizer=option("--tokenizer"),
            revision=option("--revision"),
            template=flags.all("--custom-jinja-template"),
            context_length=option("--max-model-len"),
            block_size=option("--block-size"),
        ),
    )


def _ranks(
    flags: Flags, option: _Option, hidden: Setting | None, node_gpus: int | None
) -> tuple[int | None, bool]:
    """The data-parallel ranks that one pod serves, and whether every node serves its own."""

    def switch(flag: str) -> bool:
        typed = flags.switch(flag)
        return is_on(option(flag)) if typed is None else typed

    ranks = size_from(option("--data-parallel-size"), hidden)
    local = option("--data-parallel-size-local")
    hybrid = switch("--data-parallel-hybrid-lb")
    if switch("--data-parallel-external-lb") or option("--data-parallel-rank"):
        return 1, True
    if local and (hybrid or option("--data-parallel-start-rank")):
        return size_from(local), True
    if node_gpus != 0 and ranks and ranks > 1 and not switch("--enable-elastic-ep"):
        # NVIDIA's operator adds hybrid load balancing, with as many ranks as fit on a node.
        tensor = size_from(option("--tensor-parallel-size"))
        pipeline = size_from(option("--pipeline-parallel-size"))
        if not tensor or not pipeline or node_gpus is None:
            return None, False
        if fit := node_gpus // (tensor * pipeline):
            return size_from(local) if local else min(fit, ranks), True
    return None if hybrid and ranks != 1 else ranks, hybrid


def _budget_terms(launch: Launch, flags: Flags, option: _Option) -> BudgetTerms:
    chunks = flags.switch(_CHUNKING)
    if flags.is_uncertain(_CHUNKING):
        chunks = None
    elif chunks is None:
        on = option(_CHUNKING)
        chunks = (is_on(on) or not on) and not is_on(option(f"--no-{_CHUNKING[2:]}"))
    length = option("--max-model-len")
    context = token_count(length[0].value) if length else None
    drafts = _DRAFT_TOKENS.search(" ".join(arg.text for arg in launch.args))
    return BudgetTerms(
        chunks=chunks,
        how_to_chunk="leave chunked prefill on",
        context=context if context and context > 0 else None,
        draft_tokens=int(drafts[1]) if drafts else stated_number(option("--spec-tokens")) or 0,
        caveat=_budget_caveat(launch, flags, option),
        registered=True,
    )


def _budget_caveat(launch: Launch, flags: Flags, option: _Option) -> str:
    def has(flag: str) -> bool:
        return flag in flags or is_on(option(flag) + launch.variable(variable_of(flag, "DYN_VLLM")))

    runner = option("--runner")
    if any(map(has, _POOLING_FLAGS)) or (runner and runner[0].value.text == "pooling"):
        return "some pooling models need a budget that fits their whole context"
    if has(_MULTIMODAL_FLAG) or has("--disable-chunked-mm-input"):
        return "some multimodal models need a budget that fits their largest image or video"
    return ""


def token_count(value: Value) -> int | None:
    """Parses a token count as vLLM does: `1.5k` is 1,500, and `2K` is 2,048."""
    match = _SUFFIXED.fullmatch(value.text)
    if not match:
        return value.integer
    number, suffix = match.groups()
    power = "kmgt".index(suffix.lower()) + 1
    if suffix.islower():
        return int(float(number) * 1000**power)
    return None if "." in number else int(number) << 10 * power
