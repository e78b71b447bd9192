"""Recognises Dynamo's programs and the engines' own servers in a command line."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from dgd_admission.engines import Backend, Role, mocker, sglang, trtllm, vllm
from dgd_admission.engines.flags import Flags, spellings
from dgd_admission.engines.settings import EngineSettings, Launch, role_from
from dgd_admission.engines.values import UNKNOWN


class ProgramKind(Enum):
    WORKER = auto()
    """Dynamo's gate and an engine in one process."""
    SIDECAR = auto()
    """The gate alone, which talks to a stock engine in another container."""
    STOCK = auto()
    FRONTEND = auto()
    SERVICE = auto()
    """A router or planner."""


class Program(NamedTuple):
    kind: ProgramKind
    backend: Backend
    start: int
    """The index of the program's first argument."""
    passes_on: bool = False
    """Whether what follows `--` reaches the engine as flags, as under `vllm-rs serve`."""
    bypasses_gate: bool = False
    """A worker on Dynamo's `RawEngine`, such as Triton's sidecar, which has no per-rank gate."""
    takes_text: str = ""
    """The name of a worker that never takes its requests as tokens."""


_READERS = {
    Backend.VLLM: vllm.read,
    Backend.SGLANG: sglang.read,
    Backend.TRTLLM: trtllm.read,
    Backend.MOCKER: mocker.read,
}
_DYNAMO_MODULE = re.compile(r"dynamo\.(\w+)((?:\.\w+)*)")
_MODULE_OPTION = re.compile(r"-[bBEIOPqsSu]*m")
_DYNAMO_SCRIPT = re.compile(r"(?:^|/)dynamo/(\w+)/(?:main|__main__)\.py$")
_SIDECAR = re.compile(r"dynamo-(?:(vllm|sglang|trtllm|lpx|triton)-)?sidecar")
_SIDECAR_ENGINES = {
    **{backend.value: backend for backend in (Backend.VLLM, Backend.SGLANG, Backend.TRTLLM)},
    **dict.fromkeys(("lpx", "triton"), Backend.UNKNOWN),
}
_STOCK = {
    "vllm": Backend.VLLM,
    "vllm-rs": Backend.VLLM,
    "vllm.entrypoints.cli.main": Backend.VLLM,
    "vllm.entrypoints.grpc_server": Backend.VLLM,
    "vllm.entrypoints.openai.api_server": Backend.VLLM,
    "sglang": Backend.SGLANG,
    "sglang.launch_server": Backend.SGLANG,
    "trtllm-serve": Backend.TRTLLM,
    "tensorrt_llm.commands.serve": Backend.TRTLLM,
}
_NEED_SERVE = ("vllm", "vllm-rs", "sglang")
# These commands take another command's text as data.
_NOT_LAUNCHER = re.compile(
    r"echo|printf|logger|:|p?grep|pkill|which|type|test|pip3?|ls|cat|chmod|cp|mv|ln|sed|patch"
)
_TEXT_MODULE = re.compile(
    r"triton|squeeze_evolve|vllm\.(unified_)?omni|.*(sample|unified)_diffusion"
)
_SIDECAR_NAMES = spellings("--disaggregation-mode")


def recognise(words: Sequence[str]) -> Program | None:
    """Returns the program that a command runs, behind any launcher such as `mpirun`."""
    if not may_launch(words):
        return None
    for index, word in enumerate(words):
        is_module = index > 0 and _MODULE_OPTION.fullmatch(words[index - 1])
        name = word if is_module else basename(word).removeprefix("-m")
        if (is_module or word.startswith("-m")) and (module := _DYNAMO_MODULE.fullmatch(name)):
            return _dynamo(module[1], module[2], index + 1)
        if script := _DYNAMO_SCRIPT.search(word):
            return _dynamo(script[1], "", index + 1)
        if sidecar := _SIDECAR.fullmatch(name):
            # The image with all sidecars has one program, which takes the engine's name.
            engine = sidecar[1] or "".join(words[index + 1 : index + 2])
            if engine in _SIDECAR_ENGINES:
                backend, start = _SIDECAR_ENGINES[engine], index + 1 + (not sidecar[1])
                raw = "Triton's sidecar" if engine == "triton" else ""
                return Program(
                    ProgramKind.SIDECAR, backend, start, bypasses_gate=bool(raw), takes_text=raw
                )
        serves = tuple(words[index + 1 : index + 2]) == ("serve",)
        if serves and word.endswith(UNKNOWN):  # As in `"$(find-the-binary)" serve`.
            return Program(ProgramKind.STOCK, Backend.UNKNOWN, index + 2, passes_on=True)
        if name in _STOCK and (serves or name not in _NEED_SERVE):
            return Program(ProgramKind.STOCK, _STOCK[name], index + 1 + serves, name == "vllm-rs")
    return None


def may_launch(words: Sequence[str]) -> bool:
    """False for a command that only prints, copies or looks for what its arguments name."""
    return bool(words) and not _NOT_LAUNCHER.fullmatch(basename(words[0])) and "--help" not in words


def basename(word: str) -> str:
    return word.rpartition("/")[2]


def _dynamo(package: str, submodule: str, start: int) -> Program:
    text = f"dynamo.{package}{submodule}" if _TEXT_MODULE.match(package + submodule) else ""
    if package in _READERS:
        kind = ProgramKind.SIDECAR if submodule == ".sidecar" else ProgramKind.WORKER
        return Program(kind, Backend(package), start, takes_text=text)
    if package == "frontend":
        return Program(ProgramKind.FRONTEND, Backend.UNKNOWN, start)
    is_service = package.endswith(("router", "planner", "profiler", "relay", "agent"))
    kind = ProgramKind.SERVICE if is_service else ProgramKind.WORKER
    raw = "sample_diffusion" in submodule
    return Program(kind, Backend.UNKNOWN, start, bypasses_gate=raw, takes_text=text)


def read_engine(backend: Backend, launch: Launch) -> EngineSettings:
    return _READERS[backend](launch) if backend in _READERS else EngineSettings()


def sidecar_role(launch: Launch) -> Role | None:
    flags = Flags(launch.args, _SIDECAR_NAMES)
    return role_from(flags.with_variable("--disaggregation-mode", launch))
