"""Which version of Dynamo reads which variables. The compatibility page is made from this."""

import re
from collections.abc import Mapping
from enum import Enum, StrEnum
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from dgd_admission.api.limits import Limit
from dgd_admission.engines.dynamo import WorkerSettings

BUNDLED_VERSION = "1.7.0.dev20261026"
"""The Dynamo in the bundled engine image, which a component with no image runs."""
DEFAULT_ENGINE_IMAGE = f"localhost/dgd-admission-engine:{BUNDLED_VERSION}"

PER_RANK_NAMES = {
    Limit.REQUEST_LIMIT: "DYN_BACKEND_ADMISSION_ENGINE_REQUEST_LIMIT",
    Limit.WAITING_LIMIT: "DYN_BACKEND_ADMISSION_ENGINE_REQUEST_WAITING_LIMIT",
    Limit.QUEUE_LIMIT: "DYN_BACKEND_ADMISSION_REQUEST_QUEUE_LIMIT",
}
LEGACY_NAMES = {
    Limit.REQUEST_LIMIT: "DYN_ENGINE_REQUEST_LIMIT",
    Limit.QUEUE_LIMIT: "DYN_DYNAMO_REQUEST_QUEUE_LIMIT",
}
WAITING_ALIAS = "DYN_BACKEND_ADMISSION_ENGINE_WAIT_LIMIT"
GATE_VARIABLES = {
    **{name: limit for limit, name in PER_RANK_NAMES.items()},
    WAITING_ALIAS: Limit.WAITING_LIMIT,
    **{name: limit for limit, name in LEGACY_NAMES.items()},
}
"""Every variable of any gate. For each limit, the name that takes precedence comes first."""

LEGACY_MIN_QUEUE = 2
LEGACY_DEFAULT_QUEUE = 16

TCP_POOL_VARIABLE = "DYN_TCP_WORKER_POOL_SIZE"
TCP_DEFAULT_POOL = 10_000

Version: TypeAlias = tuple[int, int]
Release: TypeAlias = tuple[int, int, int]

SGLANG_ROUNDS_UP_SINCE = (0, 5, 23)
"""From this SGLang on, a capacity below the number of ranks gives each rank one sequence."""

VLLM_FLAG_SINCE: Mapping[Limit, Version] = {
    Limit.MAX_NUM_QUEUED_REQS: (0, 30),
    Limit.MAX_NUM_ACTIVE_SEQS: (0, 31),
}


class Feature(Enum):
    """A feature of Dynamo that `Live` depends on: its first release, and its description."""

    THRESHOLDS = (0, 8), "a frontend takes thresholds while it runs"
    LOAD_GAUGES = (1, 0), "a frontend's metrics show the prompt tokens that wait at a worker"
    THRESHOLD_VARIABLES = (1, 0), "variables can give the thresholds' start values"
    TOKENS_SWITCH = (1, 1), "the kv router can be told to count no prompt tokens"
    PREFILL_GATE = (1, 3), "the threshold on prompt tokens keeps requests from a prefill pool"
    ADMIN_SWITCH = (1, 3), "`DYN_DISABLE_FRONTEND_ADMIN_API` closes the admin API"
    PUBLISH_KV_EVENTS = (1, 3), "TensorRT-LLM takes `--publish-kv-events`"
    THRESHOLDS_CHECKED = (1, 4), "a frontend does not start with a threshold that is out of range"
    WORKER_ROUTER = (1, 5), "a worker's `--router-mode` replaces the frontend's router settings"
    SIZE_BUCKETS = (1, 5), "the router sorts requests by length, as its policy file says"
    PUBLISH_METRICS = (1, 6), "TensorRT-LLM takes `--publish-metrics`, and needs it for KV use"
    PLAIN_BUCKET_NAMES = (1, 6), "the histograms' variables lose the prefix `DYN_HISTOGRAM_`"
    POSSIBLE_ADMIN_PORT = (1, 7), "the admin API may have a port of its own"
    ADMIN_PORT = (1, 8), "the admin API has a port of its own"
    SIZE_HEADER = (1, 8), "only a header tells the router a request's size"
    POLICY_FILE_ROUTES = (1, 8), "a router policy file alone chooses the kv router"

    def __init__(self, since: Version, text: str) -> None:
        self.since, self.text = since, text

    def is_in(self, release: Version | None) -> bool:
        """This and `is_not_in` are both false for a release that is not known."""
        return release is not None and release >= self.since

    def is_not_in(self, release: Version | None) -> bool:
        return release is not None and release < self.since


class Dialect(StrEnum):
    NONE = "none"
    LEGACY = "legacy"
    PER_RANK = "per-rank"
    UNKNOWN = "unknown"


class Defaults(StrEnum):
    """What a gate does about a limit that nobody set."""

    NO_GATE = "there is no gate"
    LEGACY = f"no limit; with a request limit, a queue of {LEGACY_DEFAULT_QUEUE} per process"
    FROM_CAPACITY = "request and waiting limits are the engine's capacity, and the queue twice that"
    UNLIMITED = "no limit and no queue; a queue with neither engine limit fails start-up"
    UNKNOWN = "not known"


class Runtime(NamedTuple):
    """A range of Dynamo versions that behave alike."""

    versions: str
    dialect: Dialect
    defaults: Defaults
    vllm: Version | None = None
    """The newest vLLM that any of these versions ships with."""
    evidence: str = "measured"
    sglang: Release | None = None
    """The newest SGLang that any of these versions ships with."""
    gateways: bool = False
    """Whether SGLang's `--tokenizer-worker-num` starts that many processes, each with a gate."""
    way_to_gate: str = "upgrade the image"
    """The fix to suggest if the dialect is `none`."""

    @property
    def measured(self) -> bool:
        return self.evidence == "measured"


UNKNOWN_RUNTIME = Runtime("no version", Dialect.UNKNOWN, Defaults.UNKNOWN, evidence="")

# Version order does not give the behaviour: 1.6.0.dev20261023 has the per-rank gate and 1.6.1
# does not. So releases and nightlies each have their own rows, keyed by where a row begins.
RELEASES: Mapping[Version, Runtime] = {
    (0, 0): Runtime("up to 1.2", Dialect.NONE, Defaults.NO_GATE, (0, 28), sglang=(0, 5, 11)),
    (1, 3): Runtime("1.3 to 1.5", Dialect.LEGACY, Defaults.LEGACY, (0, 28), sglang=(0, 5, 18)),
    (1, 6): Runtime(
        "1.6", Dialect.LEGACY, Defaults.LEGACY, (0, 31), sglang=(0, 5, 21), gateways=True
    ),
    (1, 7): Runtime(
        "1.7 and later",
        Dialect.PER_RANK,
        Defaults.UNLIMITED,
        (0, 33),
        "documented",
        sglang=(0, 5, 23),
        gateways=True,
    ),
}
NIGHTLIES: Mapping[int, Runtime] = {
    20261013: Runtime("nightly of 2026-10-13", Dialect.NONE, Defaults.NO_GATE),
    20261014: UNKNOWN_RUNTIME._replace(versions="other nightlies"),
    20261023: Runtime(
        "nightlies of 2026-10-23 to 2026-10-26",
        Dialect.PER_RANK,
        Defaults.FROM_CAPACITY,
        (0, 32),
        sglang=(0, 5, 22),
        gateways=True,
    ),
    20261027: Runtime(
        "later nightlies", Dialect.PER_RANK, Defaults.UNKNOWN, (0, 33), "inferred", gateways=True
    ),
}

_VERSION = re.compile(r"v?([0-9])\.([0-9]{1,3})(\.[0-9]{1,3})?(?![0-9])(.*)")
DEVELOPMENT_BUILD = re.compile("dev|nightly")
_NIGHTLY = re.compile(r"[.-]?dev[.-]?(20[0-9]{6})")
_STOCK_VLLM = re.compile(r"(^|/)(vllm(-openai[\w-]*|-cpu[\w-]*)?|vllm/vllm-(?!runtime)[\w-]+)$")
_STOCK_SGLANG = re.compile(r"(^|/)(sglang|lmsysorg/sglang[\w-]*)$")
_STOCK_ENGINE = re.compile(
    r"(^|/)(sglang|(vllm|lmsysorg)/(?![\w-]+-runtime)[\w-]+"
    r"|tensorrt-llm/\w+|pytorch|python|cuda|ubuntu)$"
)


@lru_cache(maxsize=256)
def runtime_of(version: str | None) -> Runtime:
    """The row for a version such as `1.6.1`, `v1.3.0-efa` or `1.7.0.dev20261026`."""
    match = _VERSION.fullmatch(version or "")
    if not match:
        return UNKNOWN_RUNTIME
    release = int(match[1]), int(match[2])
    if nightly := _NIGHTLY.match(match[4]):
        since = [date for date in NIGHTLIES if date <= int(nightly[1])]
        if since and release >= (1, 6):
            return NIGHTLIES[max(since)]
    if release == (1, 6) and match[3] in (None, ".0") and DEVELOPMENT_BUILD.search(match[4]):
        return UNKNOWN_RUNTIME  # The gate was replaced while 1.6.0 was in development.
    return RELEASES[max(first for first in RELEASES if first <= release)]


def runtime_for(runtime: Runtime, worker: WorkerSettings) -> Runtime:
    """Adjusts a runtime for a worker whose requests bypass the gate that its version has."""
    if runtime.dialect == Dialect.LEGACY and worker.off_tcp:
        how, fix = "off the TCP request plane", "set DYN_REQUEST_PLANE=tcp or upgrade to 1.7"
    elif runtime.dialect in (Dialect.PER_RANK, Dialect.UNKNOWN) and worker.bypasses_gate:
        how, fix = "with Triton or another raw engine", "limit the engine's own queue"
    else:
        return runtime
    known = runtime.dialect != Dialect.UNKNOWN
    return runtime._replace(
        versions=f"{runtime.versions} {how}" if known else how,
        dialect=Dialect.NONE,
        defaults=Defaults.NO_GATE,
        way_to_gate=fix,
    )


def release_of(version: str | None) -> Version | None:
    """The first two numbers of a version of Dynamo."""
    match = _VERSION.fullmatch(version or "")
    return (int(match[1]), int(match[2])) if match else None


def publishing_release(version: str | None) -> Version | None:
    """Returns the release whose `--publish-` flags TensorRT-LLM takes, or None if it is unknown.

    A development build may have the flags of the next release, as 1.5.0.dev20260917 does.
    """
    if (release := release_of(version)) and DEVELOPMENT_BUILD.search(version or ""):
        following = release[0], release[1] + 1
        if following in (Feature.PUBLISH_KV_EVENTS.since, Feature.PUBLISH_METRICS.since):
            return None
    return release


def version_text(version: Version) -> str:
    return "{}.{}".format(*version)


def dynamo_version(image: str | None) -> str | None:
    """Returns the Dynamo version in an image's tag. None for the stock image of an engine."""
    if image is None:
        return BUNDLED_VERSION
    repository, tag = _split(image)
    match = _VERSION.fullmatch(tag)
    if not match or not match[3] or _STOCK_VLLM.search(repository):
        return None
    return None if _STOCK_ENGINE.search(repository) else tag


def engine_image_version(image: str) -> str:
    """Returns the Dynamo version of the image for components that name no image.

    Users tag their builds of the bundled engine freely, and every such build has a gate.
    """
    version = dynamo_version(image)
    known = runtime_of(version).dialect in (Dialect.LEGACY, Dialect.PER_RANK)
    return version if version and known else BUNDLED_VERSION


def stock_vllm_version(image: str | None) -> Version | None:
    """The version of one of vLLM's own images, such as `vllm/vllm-openai:v0.32.0`."""
    repository, tag = _split(image or "")
    return release_of(tag) if _STOCK_VLLM.search(repository) else None


def stock_sglang_version(image: str | None) -> Release | None:
    repository, tag = _split(image or "")
    match = _VERSION.fullmatch(tag)
    if not match or not match[3] or not _STOCK_SGLANG.search(repository):
        return None
    return int(match[1]), int(match[2]), int(match[3][1:])


def _split(image: str) -> tuple[str, str]:
    name = image.partition("@")[0]
    repository, colon, tag = name.rpartition(":")
    return (repository, tag) if colon and "/" not in tag else (name, "")
