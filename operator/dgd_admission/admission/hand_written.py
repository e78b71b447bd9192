"""The limits that a DGD sets by hand, parsed as the runtime will parse them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dgd_admission.admission.dialects import GATE_VARIABLES, LEGACY_NAMES, Dialect
from dgd_admission.api.limits import Limit
from dgd_admission.engines import Backend
from dgd_admission.engines.values import Setting, Value
from dgd_admission.engines.vllm import token_count
from dgd_admission.graph.model import Pod

_OPTIONAL = (Limit.MAX_NUM_ACTIVE_SEQS, Limit.MAX_NUM_QUEUED_REQS)
_GATE_NUMBER = re.compile(r"\s*\+?[0-9]{1,19}\s*")
_LEGACY_NUMBER = re.compile(r"\+?[0-9]{1,19}")


class Written(NamedTuple):
    limit: Limit
    name: str
    value: Value
    number: int | None
    """None unless it is an integer that the runtime accepts."""
    unsets: bool = False
    """Whether the value means no limit: vLLM's `None`, or the -1 that turns off SGLang's chunks."""

    @property
    def invalid(self) -> bool:
        return self.number is None and self.value.known and not self.unsets

    @property
    def has_legacy_name(self) -> bool:
        return self.name == LEGACY_NAMES.get(self.limit)

    def __str__(self) -> str:
        return f"{self.name}{'=' if self.name in GATE_VARIABLES else ' '}{self.value}"


def minimum(limit: Limit) -> int:
    return 0 if limit in (Limit.QUEUE_LIMIT, Limit.MAX_NUM_QUEUED_REQS) else 1


def written_limits(pod: Pod, dialect: Dialect) -> dict[Limit, list[Written]]:
    """Returns every setting of each limit, with the setting that takes precedence first."""
    written: dict[Limit, list[Written]] = {limit: [] for limit in Limit}
    for limit, settings in pod.settings.limits.items():
        written[limit] += [_flag(limit, setting, pod.backend) for setting in settings]
    for found in _variables(pod, dialect):
        written[found.limit].append(found)
    return written


def _flag(limit: Limit, setting: Setting, backend: Backend) -> Written:
    optional = backend == Backend.VLLM and limit in _OPTIONAL
    unsets = optional and setting.value.text in ("None", "")
    number = setting.value.integer
    if limit == Limit.MAX_NUM_BATCHED_TOKENS and backend == Backend.VLLM:
        number = token_count(setting.value)
    elif limit == Limit.MAX_NUM_BATCHED_TOKENS and backend == Backend.SGLANG:
        unsets = number is not None and number <= 0
    return Written(limit, *setting, _in_range(limit, number), unsets)


def _variables(pod: Pod, dialect: Dialect) -> Iterator[Written]:
    for name, limit in GATE_VARIABLES.items():
        strict = dialect == Dialect.LEGACY and name == LEGACY_NAMES.get(limit)
        for value in pod.gate.env.get(name, ()):
            accepted = (_LEGACY_NUMBER if strict else _GATE_NUMBER).fullmatch(value.text)
            yield Written(limit, name, value, _in_range(limit, value.integer if accepted else None))


def _in_range(limit: Limit, number: int | None) -> int | None:
    return number if number is not None and minimum(limit) <= number < 2**63 else None
