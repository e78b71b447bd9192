"""The settings of Dynamo's own programs that are the same under every engine."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from dgd_admission.engines import Backend
from dgd_admission.engines.flags import Flags, spellings, variable_of
from dgd_admission.engines.kv_cache import KvCache, read_kv_cache
from dgd_admission.engines.programs import Program
from dgd_admission.engines.settings import Launch, first, first_value, is_on, switch_of
from dgd_admission.engines.thresholds import LoadTracking, read_load_tracking
from dgd_admission.engines.values import Setting, Value

ROUND_ROBIN = "round-robin"
KV = "kv"
DIRECT = "direct"

_FRONTEND_NAMES = spellings(
    "--router-mo[de]",
    "--router-po[licy-config]",
    "--load-aware",
    "--no-load-aware",
    "--migration-l[imit]",
    "--router-replica-sync",
    "--no-router-replica-sync",
)
_TLS_NAMES = spellings("--tls-ce[rt-path]", "--tls-cl[ient-ca-cert-path]")
"""These are parsed separately, so that adding one conditionally does not hide the router mode."""
_QUEUE_FLAGS = ("--router-policy-config", "--router-queue-threshold", "--router-queue-policy")
_QUEUE_NAMES = spellings(
    "--router-po[licy-config]", "--router-queue-t[hreshold]", "--router-queue-p[olicy]"
)
_ADDRESS_NAMES = spellings(
    "--http-p[ort]", "--http-h[ost]", "--kserve-g[rpc-server]", "--no-kserve-g[rpc-server]"
)
_INDEX_OPTIONS = {
    "--router-kv-events": "DYN_ROUTER_USE_KV_EVENTS",
    "--kv-events": "DYN_ROUTER_USE_KV_EVENTS",
    "--router-ttl-secs": "DYN_ROUTER_TTL_SECS",
    "--router-approximate-cache-policy": "DYN_ROUTER_APPROXIMATE_CACHE_POLICY",
}
_INDEX_NAMES = spellings(
    *("--router-kv-e[vents]", "--kv-e[vents]", "--router-tt[l-secs]"),
    "--router-ap[proximate-cache-policy]",
)
_NAMESPACE_NAMES = spellings("--namespace", "--namespace-[prefix]")
_JOINING_NAMES = spellings("--namespace", "--endpoint")
_TEXT_SWITCHES = {
    "--use-vllm-tokenizer": "USE_TOKENIZER",
    "--use-sglang-tokenizer": "USE_TOKENIZER",
    "--embedding-worker": "EMBEDDING_WORKER",
    "--classify-worker": "CLASSIFY_WORKER",
    "--rerank-worker": "RERANK_WORKER",
    "--image-diffusion-worker": "IMAGE_DIFFUSION_WORKER",
    "--video-generation-worker": "VIDEO_GENERATION_WORKER",
    "--realtime": "REALTIME",
}
"""Each switch, with the name of its variable after `DYN_VLLM_` or `DYN_SGL_`."""
_OMNI_NAMES = spellings("--omni", "--no-omni")
_VARIABLE_PREFIXES = {
    Backend.VLLM: ("VLLM",),
    Backend.SGLANG: ("SGL",),
    Backend.UNKNOWN: ("VLLM", "SGL"),
}
_WORKER_NAMES = spellings(
    *("--router-mo[de]", "--request-p[lane]", "--modality", "--config", *_TEXT_SWITCHES),
    *("--disable-log-stats", "--enable-metrics", "--kv-events-config"),
    *("--publish-metrics", "--publish-events-and-metrics"),
)
"""If a script adds one of these conditionally, the worker's flags are hidden, and its frontends do
not get the kv router. A change to this list can therefore restart frontends at an upgrade."""


class Tls(NamedTuple):
    """The paths that make the whole of the clients' port speak TLS."""

    certificate: Value
    client_authority: Value | None = None
    """If this is set, every client must present a certificate."""


class Listener(NamedTuple):
    """Where a frontend is told to serve its clients."""

    host: Value | None
    port: Value | None
    grpc: bool
    hidden: bool
    """Whether the frontend may have flags that cannot be read, and that override these values."""


@dataclass(frozen=True, kw_only=True)
class FrontendSettings:
    """What a frontend's flags and variables set. Any other component has the defaults."""

    router_mode: str | None = None
    """Its `--router-mode`, or None if that is not known. `router_of` returns a pool's router."""
    router_policy_alone: bool = False
    """Whether the frontend has a router policy file and no `--router-mode`."""
    chooses_router: bool = True
    """False if the frontend certainly configures no router, and so runs the default router."""
    shares_router_load: bool | None = None
    """The value of `--router-replica-sync`, or None if that is not set."""
    dynamo_namespace: tuple[str, ...] = ()
    """The settings that make the frontend look for workers outside its own graph."""
    sets_index: bool = False
    """Whether the frontend may configure how its router learns what the workers have cached."""
    migration_flag: Value | None = None
    """The value of `--migration-limit`, or None if the frontend lacks that flag."""
    tls: Tls | None = None
    http_port: int | None = None
    router_queue: Setting | None = None
    """The frontend's own policy file or queue setting, or an argument that may hide either."""
    listener: Listener | None = None
    """None unless the pods are known to run Dynamo's frontend."""


class WorkerSettings(NamedTuple):
    router_mode: Value | None = None
    """The router that the worker asks the frontends to use for its pool."""
    request_plane: Value | None = None
    bypasses_gate: bool = False
    takes_text: str = ""
    """The program, flag or variable that makes the worker take raw requests, and not tokens."""
    may_take_text: bool = False
    """Whether the worker has any engine's setting for raw requests, or flags that are hidden."""
    kv_cache: KvCache = KvCache()
    load_tracking: LoadTracking = LoadTracking()
    """The load tracking of the router that the worker asks for."""
    namespace: Value | None = None
    """The Dynamo namespace that the worker sets for itself, if any."""

    @property
    def off_tcp(self) -> bool:
        """Whether requests are known to arrive by another way than TCP, such as NATS."""
        plane = self.request_plane
        return plane is not None and plane.known and plane.text.lower() not in ("tcp", "")


def read_frontend(launch: Launch) -> FrontendSettings:
    flags = Flags(launch.args, _FRONTEND_NAMES)
    listener = _listener(launch)
    common = FrontendSettings(
        migration_flag=first_value(flags.all("--migration-limit")),
        shares_router_load=_switch(flags, launch, "--router-replica-sync"),
        tls=_tls(launch),
        http_port=listener.port.integer if listener.port else None,
        router_queue=_router_queue(launch),
        sets_index=_sets_index(launch),
        listener=listener,
        dynamo_namespace=_namespace(launch),
    )
    if _switch(flags, launch, "--load-aware", "DYN_ROUTER_LOAD_AWARE"):
        return replace(common, router_mode=KV)
    if mode := _option(flags, launch, "--router-mode"):
        return replace(common, router_mode=mode.text if mode.known else None)
    file = _option(flags, launch, "--router-policy-config")
    return replace(
        common,
        router_mode=None if flags.hidden else ROUND_ROBIN,
        router_policy_alone=bool(file and file.text),
        chooses_router=bool(flags.hidden or file),
    )


def _router_queue(launch: Launch) -> Setting | None:
    flags = Flags(launch.args, _QUEUE_NAMES)
    options = (flags.with_variable(flag, launch) for flag in _QUEUE_FLAGS)
    return next(filter(None, map(first, options)), flags.hidden)


def _sets_index(launch: Launch) -> bool:
    flags = Flags(launch.args, _INDEX_NAMES)
    return bool(flags.hidden) or any(
        flag in flags or flags.with_variable(flag, launch, name)
        for flag, name in _INDEX_OPTIONS.items()
    )


def _namespace(launch: Launch) -> tuple[str, ...]:
    flags = Flags(launch.args, _NAMESPACE_NAMES)
    values = {flag: _option(flags, launch, flag) for flag in ("--namespace", "--namespace-prefix")}
    return tuple(f"{flag}={value.text}" for flag, value in values.items() if value)


def _listener(launch: Launch) -> Listener:
    flags = Flags(launch.args, _ADDRESS_NAMES)
    return Listener(
        _option(flags, launch, "--http-host"),
        _option(flags, launch, "--http-port"),
        grpc=bool(_switch(flags, launch, "--kserve-grpc-server")),
        hidden=bool(flags.hidden),
    )


def _tls(launch: Launch) -> Tls | None:
    flags = Flags(launch.args, _TLS_NAMES)
    certificate = _option(flags, launch, "--tls-cert-path")
    authority = _option(flags, launch, "--tls-client-ca-cert-path")
    if not (certificate and certificate.text):
        return None
    return Tls(certificate, authority if authority and authority.text else None)


def read_worker(launch: Launch, backend: Backend, program: Program | None) -> WorkerSettings:
    flags = Flags(launch.args, _WORKER_NAMES)
    router = _option(flags, launch, "--router-mode")
    omni = backend == Backend.VLLM and _switch(
        Flags(launch.args, _OMNI_NAMES), launch, "--omni", "DYN_VLLM_OMNI"
    )
    text = "--omni" if omni else _text_setting(flags, launch, backend)
    return WorkerSettings(
        router,
        _option(flags, launch, "--request-plane"),
        bypasses_gate=bool(program and program.bypasses_gate),
        takes_text=(program.takes_text if program else "") or text,
        may_take_text=bool(_text_setting(flags, launch, Backend.UNKNOWN) or flags.hidden),
        kv_cache=read_kv_cache(launch, backend),
        load_tracking=read_load_tracking(launch) if router else LoadTracking(),
        namespace=_joined_namespace(launch),
    )


def _joined_namespace(launch: Launch) -> Value | None:
    """Returns the worker's namespace. An endpoint (`dyn://NAMESPACE.a.b`) takes precedence."""
    flags = Flags(launch.args, _JOINING_NAMES)
    endpoint = _option(flags, launch, "--endpoint")
    if endpoint and len(parts := endpoint.text.removeprefix("dyn://").split(".")) == 3:
        return endpoint._replace(text=parts[0])
    return _option(flags, launch, "--namespace")


def _text_setting(flags: Flags, launch: Launch, backend: Backend) -> str:
    """Returns the setting that makes a worker take text. Other engines' variables do not count."""
    if backend in (Backend.TRTLLM, Backend.UNKNOWN):
        modality = _option(flags, launch, "--modality", "DYN_TRTLLM_MODALITY")
        if modality and "diffusion" in modality.text:
            return "--modality"
    if flag := next((flag for flag in _TEXT_SWITCHES if flag in flags), ""):
        return flag
    prefixes = _VARIABLE_PREFIXES.get(backend, ())
    variables = (f"DYN_{engine}_{name}" for name in _TEXT_SWITCHES.values() for engine in prefixes)
    return next((name for name in variables if is_on(launch.variable(name))), "")


def _switch(flags: Flags, launch: Launch, flag: str, variable: str = "") -> bool | None:
    return switch_of(flags.switch(flag), launch.variable(variable or variable_of(flag)))


def _option(flags: Flags, launch: Launch, flag: str, variable: str = "") -> Value | None:
    return first_value(flags.with_variable(flag, launch, variable))
