"""Reads from a worker's flags how its KV cache is set up, and what it reports to the frontends."""

from typing import NamedTuple

from dgd_admission.engines import Backend, sglang
from dgd_admission.engines.config import Config
from dgd_admission.engines.flags import Flags, config_key, spellings, variable_of
from dgd_admission.engines.settings import Launch, first_value, is_on, switch_of
from dgd_admission.engines.token_budget import stated_number
from dgd_admission.engines.values import Setting, Value

CANARY_VARIABLE = "DYN_HEALTH_CHECK_ENABLED"
PUBLISH_BOTH = "--publish-events-and-metrics"
PUBLISH_EVENTS = "--publish-kv-events"
PUBLISH_METRICS = "--publish-metrics"

_VLLM_NAMES = spellings(
    *("--config", "--block-size", "--num-gpu-blocks-override", "--data-parallel-backend -dpb"),
    *("--enable-prefix-caching", "--no-enable-prefix-caching", "--disable-log-stats"),
)
_SGLANG_NAMES = spellings(
    "--config", "--page-size", "--disable-radix-cache", "--enable-metrics", "--kv-events-config"
)
_PUBLISH_FLAGS = (PUBLISH_BOTH, PUBLISH_EVENTS, PUBLISH_METRICS)
_TRTLLM_NAMES = spellings(*_PUBLISH_FLAGS, *(f"--no-{flag[2:]}" for flag in _PUBLISH_FLAGS))


class KvCache(NamedTuple):
    """A worker's KV cache. The defaults apply if the flags are absent or cannot be read."""

    reports_use: bool = True
    """Whether the worker tells the frontends how full the cache is."""
    publishes: frozenset[str] | None = None
    """TensorRT-LLM's enabled publish switches. Which of them reports use depends on the release."""
    publish_flags: tuple[tuple[str, Setting], ...] = ()
    """The publish flags that not every release accepts, each with the argument that sets it."""
    silent_when_idle: bool = False
    """Whether the worker reports only while busy, so that its last report can stay stale."""
    sizeless: Value | None = None
    """The setting that makes the worker register a cache of zero blocks."""
    blocks: int | None = None
    """The number of blocks of one rank."""
    reuses_prefixes: bool = True
    single_token_blocks: bool = False


def read_kv_cache(launch: Launch, backend: Backend) -> KvCache:
    if backend in (Backend.VLLM, Backend.MOCKER):  # The mocker has a subset of vLLM's flags.
        return _of_vllm(launch)
    if backend == Backend.SGLANG:
        return _of_sglang(launch)
    return _of_trtllm(launch) if backend == Backend.TRTLLM else KvCache()


def _of_vllm(launch: Launch) -> KvCache:
    flags = Flags(launch.args, {}, flexible=_VLLM_NAMES)
    config = Config.from_config_flag(flags, launch, {}, _VLLM_NAMES)

    def option(flag: str) -> tuple[Setting, ...]:
        return flags.all(flag) + config.all(config_key(flag))

    backend = first_value(option("--data-parallel-backend"))
    silent = "--disable-log-stats" in flags or is_on(config.all("disable_log_stats"))
    return KvCache(
        reports_use=not (silent or flags.is_uncertain("--disable-log-stats")),
        sizeless=backend if backend and backend.text == "ray" else None,
        blocks=stated_number(option("--num-gpu-blocks-override")),
        reuses_prefixes=flags.switch("--enable-prefix-caching") is not False,
        single_token_blocks=stated_number(option("--block-size")) == 1,
    )


def _of_sglang(launch: Launch) -> KvCache:
    flags = Flags(launch.args, _SGLANG_NAMES | sglang.CONFIG_NAMES)
    config = sglang.config_of(flags, launch, _SGLANG_NAMES)

    def has(flag: str) -> bool:
        return flag in flags or is_on(config.all(config_key(flag)))

    unread = bool(flags.hidden or config.hidden)
    events = "--kv-events-config" in flags or config.has("kv_events_config")
    reports = has("--enable-metrics") and events
    size = first_value(flags.all("--page-size") + config.all("page_size"))
    return KvCache(
        reports_use=reports or unread,
        # The canary's request is a prefill, and SGLang reports after each of those.
        silent_when_idle=reports and not is_on(launch.variable(CANARY_VARIABLE)),
        reuses_prefixes=not has("--disable-radix-cache"),
        single_token_blocks=size.integer == 1 if size else not unread,
    )


def _of_trtllm(launch: Launch) -> KvCache:
    flags = Flags(launch.args, _TRTLLM_NAMES)

    def is_turned_on(flag: str) -> bool:
        """`PUBLISH_BOTH` stands for each of the others, as a flag and as a variable."""
        variables = (launch.variable(variable_of(f, "DYN_TRTLLM")) for f in (flag, PUBLISH_BOTH))
        return bool(switch_of(flags.switch(flag, PUBLISH_BOTH), sum(variables, ())))

    newer = (
        (f, name) for f in _PUBLISH_FLAGS[1:] for name in (f, f"--no-{f[2:]}") if name in flags
    )
    return KvCache(
        publishes=None if flags.hidden else frozenset(filter(is_turned_on, _PUBLISH_FLAGS)),
        publish_flags=tuple((flag, Setting(name, flags.word(name))) for flag, name in newer),
    )
