"""An engine's launch (arguments, environment and files), and the settings that result from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dgd_admission.api.limits import Limit
from dgd_admission.engines import Role
from dgd_admission.engines.token_budget import BudgetTerms, stated_number
from dgd_admission.engines.values import OPTIONAL, UNKNOWN, Setting, Value


class Launch(NamedTuple):
    """A program's arguments, environment and files."""

    args: tuple[Value, ...]
    env: Mapping[str, Value]
    read_file: Callable[[str], str | None]
    """The text at a path in the container, or None if the file is not in the input."""
    stock: bool = False
    """Whether this is the engine's own server beside a sidecar, not `python -m dynamo.ENGINE`."""
    node_gpus: int | None = 0
    """The GPUs of each node, where NVIDIA's operator spreads one command over several nodes.
    None if the operator does so, and the DGD does not state the number of GPUs."""

    def variable(self, name: str) -> tuple[Setting, ...]:
        """The variable that stands in for a flag, if it is set."""
        return (Setting(name, self.env[name]),) if name in self.env else ()

    def positional_model(self) -> tuple[Setting, ...]:
        """The model in `serve MODEL`."""
        named = self.stock and self.args and not self.args[0].text.startswith("-")
        return (Setting("model", self.args[0]),) if named else ()


class Fault(NamedTuple):
    """A limit's flag that does not reach the engine."""

    flag: Setting
    problem: str
    fix: str
    unsupported: bool = False
    """The flag belongs to another engine; `problem` and `fix` are then empty."""
    tolerated: bool = False
    """Only a warning: NVIDIA's own recipes have this mistake, and they must not be refused."""


@dataclass(frozen=True)
class EngineSettings:
    """An engine's admission settings. The defaults describe an engine that is not known."""

    limits: Mapping[Limit, tuple[Setting, ...]] = field(default_factory=dict)
    """Every setting of each limit, in order of precedence."""
    flags: Mapping[Limit, str] = field(default_factory=dict)
    """The flag to write for each limit that this engine has."""
    ranks: int | None = None
    ranks_are_local: bool = False
    """Whether each node serves its own ranks, and not the leader all of them."""
    role: Role | None = None
    shares_capacity: bool = False
    """Whether `maxNumSeqs` is, or may be, a total that the ranks divide among them."""
    default_capacity: int | None = None
    budget: BudgetTerms = field(default_factory=BudgetTerms)
    gates: int | None = 1
    """The processes that Dynamo is told to put in front of the engine, each with its own gate."""
    tokenizer_workers: int | None = 1
    """SGLang's tokenizer workers. A Dynamo with gateway processes starts one gateway for each."""
    hidden: Setting | None = None
    """A file or variable that cannot be read, and may contain more settings."""
    hidden_wins: bool = False
    """Whether `hidden` would override a capacity flag at the end of the command."""
    faults: tuple[Fault, ...] = ()
    model_card: tuple[tuple[str, str], ...] = ()
    model_name: str | None = None
    """The name under which the model is served, where that is certain."""

    def overriding(self, limit: Limit) -> str:
        """Returns why a flag for this limit would have no effect, or an empty string."""
        if limit == Limit.MAX_NUM_BATCHED_TOKENS:
            return self.budget.overridden
        return why_overridden(self.hidden) if self.hidden_wins else ""


def why_overridden(hidden: Setting | None) -> str:
    return f"{hidden.name} cannot be read, and would override the flag" if hidden else ""


_ROLES = {
    "prefill": Role.PREFILL,
    "decode": Role.DECODE,
    "encode": Role.ENCODE,
    **dict.fromkeys(("agg", "aggregated", "pd", "null", "prefill_and_decode"), Role.AGGREGATED),
}


def first(settings: Sequence[Setting]) -> Setting | None:
    return settings[0] if settings else None


def first_value(settings: Sequence[Setting]) -> Value | None:
    return settings[0].value if settings else None


def role_from(modes: Sequence[Setting]) -> Role | None:
    """Returns the role from the `--disaggregation-mode` that takes precedence."""
    return _ROLES.get(modes[0].value.text.lower()) if modes else None


def size_from(settings: Sequence[Setting], hidden: Setting | None = None) -> int | None:
    """Returns a parallel size. The default is 1, or None if a hidden setting may set the size."""
    if not settings:
        return None if hidden else 1
    return stated_number(settings)


def is_on(settings: Sequence[Setting]) -> bool:
    return bool(settings) and settings[0].value.text.lower() in ("true", "1", "yes", "on")


def switch_of(flag: bool | None, variable: Sequence[Setting]) -> bool | None:
    """Returns a switch's flag, or else its variable, or None if neither is set."""
    return is_on(variable) if flag is None and variable else flag


def model_name(settings: Sequence[Setting], hidden: Setting | None) -> str | None:
    """Returns the served name, if certain. `settings` are the served name's, then the model's."""
    if hidden or not (settings and settings[0].value.known):
        return None
    name = settings[0].value.text
    return None if "," in name or " " in name else name  # Dynamo splits a list of aliases there.


def model_card(**entries: Sequence[Setting]) -> tuple[tuple[str, str], ...]:
    """Returns the effective value of each entry. An unknown value counts as it is written."""
    card = {
        name: settings[0].value
        for name, settings in entries.items()
        if settings and not settings[0].value.text.startswith(OPTIONAL)
    }
    return tuple(
        (name, (value.written or value.text) if UNKNOWN in value.text else value.text)
        for name, value in sorted(card.items())
    )
