"""SGLang. Under data-parallel attention its capacity is a total, which the ranks share."""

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
    role_from,
    size_from,
)
from dgd_admission.engines.values import Setting

_CAPACITY = "--max-running-requests"
_ENCODER_FLAGS = ("--multimodal-encode-worker", "--encoder-only")
_STOCK_NAMES = spellings(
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
_NAMES = {
    **_STOCK_NAMES,
    **spellings(GATE_FLAG, "--disagg-config", "--disagg-config-key", "--gat[eway-workers]"),
}


def read(launch: Launch) -> EngineSettings:
    flags = Flags(launch.args, _STOCK_NAMES if launch.stock else _NAMES)
    config = _config(flags, launch)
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
    return EngineSettings(
        limits={Limit.MAX_NUM_SEQS: option(_CAPACITY), Limit.REQUEST_LIMIT: flags.all(GATE_FLAG)},
        flags={Limit.MAX_NUM_SEQS: _CAPACITY},
        ranks=ranks,
        role=Role.ENCODE if encodes else role_from(option("--disaggregation-mode")),
        shares_capacity=shared or config.hidden is not None,
        gates=1 if launch.stock else size_from(gateways),
        tokenizer_workers=1 if launch.stock else size_from(option("--tokenizer-worker-num")),
        hidden=hidden,
        faults=flags.faults() + config.faults,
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


def _config(flags: Flags, launch: Launch) -> Config:
    file = first(flags.all("--disagg-config") + launch.variable("DYN_SGL_DISAGG_CONFIG"))
    key = first(flags.all("--disagg-config-key") + launch.variable("DYN_SGL_DISAGG_CONFIG_KEY"))
    if file and key and not launch.stock:
        return Config.from_file(file, launch, section=key.value.text).as_flags(_STOCK_NAMES)
    return Config.from_config_flag(flags, launch, _STOCK_NAMES)
