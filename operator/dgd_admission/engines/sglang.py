"""SGLang. Under data-parallel attention the ranks share its capacity and its token budget."""

from collections.abc import Mapping

from dgd_admission.api.limits import Limit
from dgd_admission.engines import Role
from dgd_admission.engines.config import Config
from dgd_admission.engines.flags import GATE_FLAG, Flags, config_key, spellings
from dgd_admission.engines.settings import (
    EngineSettings,
    Launch,
    first,
    is_on,
    model_card,
    model_name,
    role_from,
    size_from,
)
from dgd_admission.engines.token_budget import SGLANG_FLAG, BudgetTerms, stated_number
from dgd_admission.engines.values import Setting

_FLAGS = {Limit.MAX_NUM_SEQS: "--max-running-requests", Limit.MAX_NUM_BATCHED_TOKENS: SGLANG_FLAG}
_ENCODER_FLAGS = ("--multimodal-encode-worker", "--encoder-only")
_RERANK_FLAG = "--rerank-worker"
_STOCK_NAMES = spellings(
    "--chunked[-prefill-size]",
    "--max-ru[nning-requests]",
    "--dp[-size] --data[-parallel-size]",
    "--attn-dp[-size] --attention-data-parallel-size",
    "--enable-dp-attention",
    "--disaggregation-mode",
    "--model-path --model",
    "--served-model-name",
    "--tokenizer-path",
    "--revision",
    "--chat-template --custom-jinja-template",
    "--context-length",
    "--page-size",
    "--tokenizer-w[orker-num]",
    "--config",
    *_ENCODER_FLAGS,
)
CONFIG_NAMES = spellings("--disagg-config", "--disagg-config-key")
_NAMES = {
    **_STOCK_NAMES,
    **CONFIG_NAMES,
    **spellings(GATE_FLAG, "--gat[eway-workers]"),
    **spellings(_RERANK_FLAG),
}


def read(launch: Launch) -> EngineSettings:
    flags = Flags(
        launch.args, _STOCK_NAMES if launch.stock else _NAMES, apart=(SGLANG_FLAG, _RERANK_FLAG)
    )
    config = config_of(flags, launch, _STOCK_NAMES)
    hidden = config.hidden or flags.hidden

    def option(flag: str) -> tuple[Setting, ...]:
        return flags.all(flag) + config.all(config_key(flag))

    replicas = size_from(option("--dp-size"), hidden)
    groups = size_from(option("--attn-dp-size"))
    ranks = replicas * groups if replicas and groups else None
    shared = (
        groups != 1 or "--enable-dp-attention" in flags or is_on(option("--enable-dp-attention"))
    )
    encodes = any(flag in flags for flag in _ENCODER_FLAGS)
    gateways = flags.all("--gateway-workers") + launch.variable("DYN_SGL_GATEWAY_WORKERS")
    role = Role.ENCODE if encodes else role_from(option("--disaggregation-mode"))
    budget = BudgetTerms(
        prefill_only=True,
        shared_by=ranks if shared else 1 if ranks == 1 or not hidden else None,
        # A decode worker does not check the budget against its pages.
        page=1 if role == Role.DECODE else stated_number(option("--page-size")),
        overridden=f"{_RERANK_FLAG} turns chunked prefill off" if _RERANK_FLAG in flags else "",
    )
    return EngineSettings(
        limits={
            **{limit: option(flag) for limit, flag in _FLAGS.items()},
            Limit.REQUEST_LIMIT: flags.all(GATE_FLAG),
        },
        flags=_FLAGS,
        ranks=ranks,
        role=role,
        budget=budget,
        shares_capacity=shared or config.hidden is not None,
        gates=1 if launch.stock else size_from(gateways),
        tokenizer_workers=1 if launch.stock else size_from(option("--tokenizer-worker-num")),
        hidden=hidden,
        faults=flags.faults() + config.faults,
        model_name=model_name(option("--served-model-name") + option("--model-path"), hidden),
        model_card=model_card(
            model=option("--model-path"),
            served_name=option("--served-model-name"),
            tokenizer=option("--tokenizer-path"),
            revision=option("--revision"),
            template=option("--chat-template"),
            context_length=option("--context-length"),
            block_size=option("--page-size"),
        ),
    )


def config_of(flags: Flags, launch: Launch, names: Mapping[str, str]) -> Config:
    """Reads the settings in `names` from SGLang's configuration file.

    `flags` must have been parsed with `--config` and `CONFIG_NAMES`.
    """
    file = first(flags.all("--disagg-config") + launch.variable("DYN_SGL_DISAGG_CONFIG"))
    key = first(flags.all("--disagg-config-key") + launch.variable("DYN_SGL_DISAGG_CONFIG_KEY"))
    if file and key and not launch.stock:
        return Config.from_file(file, launch, section=key.value.text).as_flags(names)
    return Config.from_config_flag(flags, launch, names)
