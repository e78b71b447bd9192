"""Reads a frontend's busy thresholds, its router's load tracking, and how to reach its API.

Each group of flags is parsed separately, so that a flag that a script adds conditionally does not
hide the router mode.
"""

from typing import NamedTuple

from dgd_admission.engines.config import Config
from dgd_admission.engines.flags import Flags, config_key, spellings, variable_of
from dgd_admission.engines.settings import Launch, first, is_on, switch_of
from dgd_admission.engines.values import UNKNOWN, Setting, Value

BLOCKS_THRESHOLD = "--active-decode-blocks-threshold"
TOKENS_THRESHOLD = "--active-prefill-tokens-threshold"
BATCHES_THRESHOLD = "--active-prefill-tokens-threshold-frac"
METRICS_PATH_VARIABLE = "DYN_HTTP_SVC_METRICS_PATH"

_THRESHOLD_NAMES = spellings(
    "--active-d[ecode-blocks-threshold]",
    TOKENS_THRESHOLD,
    "--active-prefill-tokens-threshold-[frac]",
)
_TRACK_TOKENS, _TRACK_BLOCKS = "--router-track-prefill-tokens", "--router-track-active-blocks"
_ROUTER_NAMES = spellings(
    *("--router-track-p[refill-tokens]", "--no-router-track-p[refill-tokens]"),
    "--router-track-a[ctive-blocks] --track-a[ctive-blocks]",
    "--no-router-track-a[ctive-blocks] --no-track-a[ctive-blocks]",
    *("--load-aware", "--no-load-aware", "--router-po[licy-config]"),
)
_SERVER_NAMES = spellings(
    *("--kserve-g[rpc-server]", "--no-kserve-g[rpc-server]"),
    *("--interactive -i", "--no-interactive", "--http-h[ost]"),
)


class LoadTracking(NamedTuple):
    """The settings that turn off a kv router's load tracking, or may, if their value is unknown."""

    no_tokens: Setting | None = None
    no_blocks: Setting | None = None
    shared_by_file: bool | None = None
    """The policy file's setting for replica sync, which takes precedence over the flag."""


class ThresholdSettings(NamedTuple):
    """The threshold settings of one command that starts a frontend."""

    start_values: dict[str, tuple[Setting, ...]]
    """The settings of each threshold's flag, in order of precedence."""
    load_tracking: LoadTracking
    no_http: Setting | None
    """The setting that makes the frontend serve gRPC or a terminal in place of HTTP."""
    host: Setting | None
    metrics_path: Setting | None


def read_thresholds(launch: Launch) -> ThresholdSettings:
    values, server = Flags(launch.args, _THRESHOLD_NAMES), Flags(launch.args, _SERVER_NAMES)
    modes = (_set_to(True, server, launch, f) for f in ("--kserve-grpc-server", "--interactive"))
    return ThresholdSettings(
        {
            flag: values.with_variable(flag, launch)
            for flag in (BLOCKS_THRESHOLD, TOKENS_THRESHOLD, BATCHES_THRESHOLD)
        },
        read_load_tracking(launch),
        no_http=next(filter(None, modes), None),
        host=first(server.with_variable("--http-host", launch)),
        metrics_path=first(launch.variable(METRICS_PATH_VARIABLE)),
    )


def read_load_tracking(launch: Launch) -> LoadTracking:
    """Reads load tracking. The policy file overrides `--load-aware`, which overrides the flags."""
    flags = Flags(launch.args, _ROUTER_NAMES)
    source = first(flags.with_variable("--router-policy-config", launch))
    file = Config.from_file(source, launch, section="router")
    preset = switch_of(flags.switch("--load-aware"), launch.variable("DYN_ROUTER_LOAD_AWARE"))

    def turned_off(flag: str) -> Setting | None:
        if stated := file.all(config_key(flag)):
            return None if is_on(stated) else stated[0]
        return None if preset else _set_to(False, flags, launch, flag)

    sync = file.all("router_replica_sync")
    return LoadTracking(
        turned_off(_TRACK_TOKENS), turned_off(_TRACK_BLOCKS), is_on(sync) if sync else None
    )


def _set_to(on: bool, flags: Flags, launch: Launch, flag: str) -> Setting | None:
    """Returns the flag or variable that sets a switch to `on`, or that may do so."""
    name = flag if on else f"--no-{flag[2:]}"
    if (state := flags.switch(flag)) == on:
        return Setting(name, Value("", flags.word(name).path))
    if flags.is_uncertain(flag) and (optional := first(flags.all(name))):
        return Setting(name, Value(UNKNOWN, optional.value.path))
    variable = launch.variable(variable_of(flag)) if state is None else ()
    if not variable or _is_withheld(variable[0].value):
        return None
    return variable[0] if is_on(variable) == on or not variable[0].value.known else None


def _is_withheld(value: Value) -> bool:
    """Whether a script keeps the variable from the program."""
    return not value.exported or value.written.startswith(("unset ", "env -u "))
