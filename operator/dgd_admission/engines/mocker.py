"""Dynamo's mocker: the real gate in front of a simulated engine."""

from dgd_admission.api.limits import Limit
from dgd_admission.engines import Role
from dgd_admission.engines.config import Config
from dgd_admission.engines.flags import Flags, spellings
from dgd_admission.engines.settings import (
    EngineSettings,
    Launch,
    first,
    model_card,
    model_name,
    role_from,
    size_from,
)
from dgd_admission.engines.token_budget import (
    MOCKED_SGLANG_FLAG,
    VLLM_FLAG,
    BudgetTerms,
    stated_number,
)
from dgd_admission.engines.values import Setting

_CAPACITY = "--max-num-seqs"
_DEFAULT_CAPACITY = 256
_OLD_ROLE_FLAGS = {"--is-prefill-worker": Role.PREFILL, "--is-decode-worker": Role.DECODE}
_DEFAULT_BUDGET = 8192
_CHUNKING = "--enable-chunked-prefill"
_BUDGET_NAMES = spellings(
    "--max-num-b[atched-tokens]",
    "--sglang-ch[unked-prefill-size]",
    "--sglang-pa[ge-size]",
    "--enable-c[hunked-prefill]",
    "--no-enable-c[hunked-prefill]",
    "--eng[ine-type]",
)
_NAMES = _BUDGET_NAMES | spellings(
    "--max-num-s[eqs]",
    "--da[ta-parallel-size]",
    "--ex[tra-engine-args]",
    "--disa[ggregation-mode]",
    "--model-p[ath]",
    "--model-n[ame]",
    "--max-m[odel-len]",
    "--bl[ock-size]",
    *_OLD_ROLE_FLAGS,
)


def read(launch: Launch) -> EngineSettings:
    flags = Flags(launch.args, _NAMES, apart=_BUDGET_NAMES)
    source = first(flags.all("--extra-engine-args"))
    file = Config.from_file(source, launch)
    checked = file.as_json(launch.read_file(source.value.text) if source else None)
    per_rank = Config.from_file(source, launch, section="engine")  # Where 1.7 keeps these keys.

    def option(key: str, flag: str) -> tuple[Setting, ...]:
        return per_rank.all(key) + file.all(key) + flags.all(flag)

    old_roles = (role for flag, role in _OLD_ROLE_FLAGS.items() if flag in flags)
    ranks = size_from(option("dp_size", "--data-parallel-size"), flags.hidden)
    hidden = file.hidden or flags.hidden
    budget_flag, terms = _budget_terms(flags)
    budget = flags.all(budget_flag)
    if source:
        terms = BudgetTerms(overridden=f"the file of {source.name} replaces the mocker's flags")
        budget = per_rank.all("max_num_batched_tokens") + file.all("max_num_batched_tokens")
    return EngineSettings(
        limits={
            Limit.MAX_NUM_SEQS: option("max_num_seqs", _CAPACITY),
            Limit.MAX_NUM_BATCHED_TOKENS: budget,
        },
        flags={Limit.MAX_NUM_SEQS: _CAPACITY, Limit.MAX_NUM_BATCHED_TOKENS: budget_flag},
        budget=terms,
        ranks=None if file.hidden else ranks,
        role=role_from(flags.all("--disaggregation-mode")) or next(old_roles, None),
        default_capacity=None if hidden else _DEFAULT_CAPACITY,
        hidden=hidden,
        hidden_wins=file.hidden is not None,
        faults=(*flags.faults(), *checked.faults),
        model_name=model_name(flags.all("--model-name") + flags.all("--model-path"), flags.hidden),
        model_card=model_card(
            model=flags.all("--model-path"),
            served_name=flags.all("--model-name"),
            context_length=option("max_model_len", "--max-model-len"),
            block_size=option("block_size", "--block-size"),
        ),
    )


def _budget_terms(flags: Flags) -> tuple[str, BudgetTerms]:
    """Returns the budget's flag and terms. In SGLang mode the mocker ignores vLLM's flag."""
    kind = first(flags.all("--engine-type"))
    if kind and kind.value.text.lower() == "sglang":
        page = flags.all("--block-size") + flags.all("--sglang-page-size")
        terms = BudgetTerms(prefill_only=True, page=stated_number(page) or 1)
        return MOCKED_SGLANG_FLAG, terms
    return VLLM_FLAG, BudgetTerms(
        chunks=None if flags.is_uncertain(_CHUNKING) else flags.switch(_CHUNKING) is not False,
        how_to_chunk="leave chunked prefill on",
        context=stated_number(flags.all("--max-model-len")),
        default=_DEFAULT_BUDGET,
        registered=True,
    )
