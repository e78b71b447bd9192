"""TensorRT-LLM. Under Dynamo, overrides take precedence over the file, and the file over flags.

Under `trtllm-serve`, flags take precedence over the file.
"""

from collections.abc import Iterator

from dgd_admission.api.limits import Limit
from dgd_admission.engines.config import Config
from dgd_admission.engines.flags import GATE_FLAG, Flags, spellings, variable_of
from dgd_admission.engines.settings import (
    EngineSettings,
    Fault,
    Launch,
    first,
    is_on,
    model_card,
    model_name,
    role_from,
    size_from,
    why_overridden,
)
from dgd_admission.engines.token_budget import (
    TRTLLM_FLAG,
    TRTLLM_STOCK_FLAG,
    BudgetTerms,
    stated_number,
)
from dgd_admission.engines.values import Setting, Value

_ATTENTION_DP = "--enable-attention-dp"
_OVERRIDABLE = ("max_batch_size", "tensor_parallel_size", "enable_attention_dp", "max_seq_len")
_CHUNKING = "--enable_chunked_prefill"
_BUDGET_OVERRIDES = ("--trtllm.max_num_tokens", "--trtllm.enable_chunked_prefill")
_APART = (TRTLLM_FLAG, TRTLLM_STOCK_FLAG, _CHUNKING, *_BUDGET_OVERRIDES)
_DEFAULT_BUDGET = 8192
_DEFAULT_BLOCK = 32
_NAMES = spellings(
    "--max-ba[tch-size]",
    "--max-n[um-tokens]",
    *_BUDGET_OVERRIDES,
    "--tensor-p[arallel-size]",
    "--enable-a[ttention-dp]",
    "--no-enable-a[ttention-dp]",
    "--extra-e[ngine-args]",
    "--override-e[ngine-args]",
    "--disaggregation-m[ode]",
    "--model --model-path",
    "--served-model-name",
    "--custom-jinja-template",
    "--max-seq-len",
    "--kv-block-size",
    GATE_FLAG,
    *(f"--trtllm.{key}" for key in _OVERRIDABLE),
)
# `trtllm-serve` has the same settings under other names.
_STOCK_CAPACITY = "--max_batch_size"
_STOCK_NAMES = spellings(
    _STOCK_CAPACITY,
    TRTLLM_STOCK_FLAG,
    f"{_CHUNKING} --enable-chunked-prefill",
    "--tensor-parallel-size --tensor_parallel_size --tp_size",
    "--enable-attention-dp --enable_attention_dp",
    "--config --extra_llm_api_options",
    "--served-model-name --served_model_name",
    "--tokenizer",
    "--max-seq-len --max_seq_len",
)


def read(launch: Launch) -> EngineSettings:
    flags = Flags(launch.args, _STOCK_NAMES if launch.stock else _NAMES, apart=_APART)

    def flag(name: str) -> tuple[Setting, ...]:
        variable = variable_of(name, "DYN_TRTLLM")
        default = () if launch.stock or name == _CHUNKING else launch.variable(variable)
        if name == _ATTENTION_DP and (on := flags.switch(name)) is not None:
            return (Setting(name, Value(str(on), ())), *default)
        return flags.all(name) + default

    file = Config.from_file(
        first(flag("--config" if launch.stock else "--extra-engine-args")), launch
    )
    inline = first(flag("--override-engine-args"))
    overrides = Config(inline, inline.value.text) if inline else Config()
    if inline and not launch.stock:
        overrides = overrides.as_json(inline.value.text)

    def option(key: str, name: str) -> tuple[Setting, ...] | None:
        """Returns an option's settings, or None if an unreadable source may override them all."""
        if launch.stock:
            return flag(name) + file.all(key) or (None if file.hidden else ())
        found = flags.all(f"--trtllm.{key}") + overrides.all(key)
        if not found and (overrides.hidden or file.hidden):
            return None
        return found + file.all(key) + flag(name)

    capacity_flag = _STOCK_CAPACITY if launch.stock else "--max-batch-size"
    hidden = overrides.hidden or file.hidden
    capacity = option("max_batch_size", capacity_flag)
    attention_dp = option("enable_attention_dp", _ATTENTION_DP)
    tensor_size = option("tensor_parallel_size", "--tensor-parallel-size")
    ranks: int | None = 1
    if attention_dp is None or (attention_dp and not attention_dp[0].value.known):
        ranks = None
    elif is_on(attention_dp):
        ranks = None if tensor_size is None else size_from(tensor_size, flags.hidden)
    budget_flag = TRTLLM_STOCK_FLAG if launch.stock else TRTLLM_FLAG
    budget = option("max_num_tokens", budget_flag)
    terms = _budget_terms(flags, option("enable_chunked_prefill", _CHUNKING))._replace(
        context=stated_number(option("max_seq_len", "--max-seq-len") or ()),
        overridden=why_overridden(hidden if budget is None and not launch.stock else None),
        registered=not launch.stock,
    )
    model = flag("--model") or launch.positional_model()
    return EngineSettings(
        limits={
            Limit.MAX_NUM_SEQS: flag(capacity_flag) if capacity is None else capacity,
            Limit.MAX_NUM_BATCHED_TOKENS: flag(budget_flag) if budget is None else budget,
            Limit.REQUEST_LIMIT: flags.all(GATE_FLAG),
        },
        flags={Limit.MAX_NUM_SEQS: capacity_flag, Limit.MAX_NUM_BATCHED_TOKENS: budget_flag},
        budget=terms,
        ranks=ranks,
        role=role_from(flag("--disaggregation-mode")),
        hidden=hidden or flags.hidden,
        hidden_wins=capacity is None and not launch.stock,
        faults=(*flags.faults(), *overrides.faults, *_refused_overrides(launch, inline)),
        model_name=model_name(flag("--served-model-name") + model, flags.hidden),
        model_card=model_card(
            model=model,
            served_name=flag("--served-model-name"),
            tokenizer=flags.all("--tokenizer"),
            template=flags.all("--custom-jinja-template"),
            context_length=option("max_seq_len", "--max-seq-len") or flag("--max-seq-len"),
            block_size=flag("--kv-block-size"),
        ),
    )


def _budget_terms(flags: Flags, chunking: tuple[Setting, ...] | None) -> BudgetTerms:
    """Chunked prefill is off unless something turns it on."""
    chunks: bool | None = None
    if _CHUNKING in flags:
        chunks = True
    elif chunking and chunking[0].value.known:
        chunks = is_on(chunking)
    elif chunking == () and not flags.hidden:
        chunks = False
    block = stated_number(flags.all("--kv-block-size")) or _DEFAULT_BLOCK
    return BudgetTerms(
        chunks=chunks,
        how_to_chunk="set `enable_chunked_prefill: true` in the engine's arguments",
        default=_DEFAULT_BUDGET,
        smallest_chunk=block if chunks else 1,
    )


def _refused_overrides(launch: Launch, inline: Setting | None) -> Iterator[Fault]:
    """`dynamo.trtllm` exits at a `--trtllm.KEY` with `=`, or beside overrides in JSON."""
    dotted = [] if launch.stock else [a for a in launch.args if a.text.startswith("--trtllm.")]
    for word in dotted:
        name, equals, _ = word.text.partition("=")
        if equals and name in _NAMES:
            yield Fault(Setting(name, word), "takes no `=`", "make the value the next argument")
    if dotted and inline and inline.value.text and inline.value.known:
        problem = "is combined with a --trtllm.KEY flag, so the worker exits"
        yield Fault(inline, problem, "give all overrides in one of the two ways")
