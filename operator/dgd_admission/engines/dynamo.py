"""The settings of Dynamo's own programs that are the same under every engine."""

from typing import NamedTuple

from dgd_admission.engines.flags import Flags, spellings
from dgd_admission.engines.settings import Launch, first, is_on
from dgd_admission.engines.values import Setting, Value

ROUND_ROBIN = "round-robin"
KV = "kv"

_FRONTEND_NAMES = spellings(
    "--router-mo[de]",
    "--router-po[licy-config]",
    "--load-aware",
    "--no-load-aware",
    "--migration-l[imit]",
)
_WORKER_NAMES = spellings("--router-mo[de]", "--request-p[lane]")


class FrontendSettings(NamedTuple):
    router_mode: str | None = None
    """How it picks workers, or None where that is only known at run time."""
    policy_file_alone: bool = False
    """Whether it has a router policy file and no mode."""
    migration_flag: Value | None = None


class WorkerSettings(NamedTuple):
    router_mode: Value | None = None
    """The router that it asks the frontends to use for its pool."""
    request_plane: Value | None = None
    bypasses_gate: bool = False

    @property
    def off_tcp(self) -> bool:
        """Whether requests are known to arrive by another way than TCP, such as NATS."""
        plane = self.request_plane
        return plane is not None and plane.known and plane.text.lower() not in ("tcp", "")


def read_frontend(launch: Launch) -> FrontendSettings:
    flags = Flags(launch.args, _FRONTEND_NAMES)
    migration = _value(first(flags.all("--migration-limit")))
    load_aware = flags.switch("--load-aware")
    if is_on(launch.variable("DYN_ROUTER_LOAD_AWARE")) if load_aware is None else load_aware:
        return FrontendSettings(KV, migration_flag=migration)
    if mode := _option(flags, launch, "--router-mode", "DYN_ROUTER_MODE"):
        return FrontendSettings(mode.text if mode.known else None, migration_flag=migration)
    file = _option(flags, launch, "--router-policy-config", "DYN_ROUTER_POLICY_CONFIG")
    return FrontendSettings(
        None if flags.hidden else ROUND_ROBIN, bool(file and file.text), migration
    )


def read_worker(launch: Launch, bypasses_gate: bool) -> WorkerSettings:
    flags = Flags(launch.args, _WORKER_NAMES)
    return WorkerSettings(
        _option(flags, launch, "--router-mode", "DYN_ROUTER_MODE"),
        _option(flags, launch, "--request-plane", "DYN_REQUEST_PLANE"),
        bypasses_gate,
    )


def _option(flags: Flags, launch: Launch, flag: str, variable: str) -> Value | None:
    """The variable is only the flag's default."""
    return _value(first(flags.all(flag) + launch.variable(variable)))


def _value(setting: Setting | None) -> Value | None:
    return setting.value if setting else None
