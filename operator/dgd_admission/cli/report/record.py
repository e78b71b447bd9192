"""What Prometheus holds of one graph, step by step."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self, TypeAlias

MINUTE, HOUR, DAY = 60, 3600, 86400
_STEPS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR)
_MAX_STEPS = 2200

Values: TypeAlias = Mapping[int, float]
"""By the Unix time at which a step starts. A step with no data is absent."""


class Window(NamedTuple):
    """In Unix time. Both ends are multiples of the step, so no step straddles two hours."""

    start: int
    end: int
    step: int

    @classmethod
    def ending(cls, until: float, seconds: int) -> Self:
        step = next((step for step in _STEPS if seconds <= step * _MAX_STEPS), HOUR)
        end = int(until // step * step)
        return cls((end - seconds) // step * step, end, step)

    @property
    def seconds(self) -> int:
        return self.end - self.start

    @property
    def steps(self) -> range:
        return range(self.start, self.end, self.step)

    def split(self, seconds: int) -> list[range]:
        """The steps of each hour, or other multiple of the step. The outer two may be short."""
        return [
            range(max(start, self.start), min(start + seconds, self.end), self.step)
            for start in range(self.start // seconds * seconds, self.end, seconds)
        ]


class FlowKey(NamedTuple):
    """The requests of one class for one model. The class is empty in a graph that has none."""

    model: str
    class_name: str


@dataclass(frozen=True)
class Record:
    """A count is of the requests within a step, summed over the operator's pods."""

    namespace: str
    name: str
    window: Window
    observed: Values
    """The seconds for which a leader was scraped that ran `Live` for the graph."""
    percentile: Values
    offered: Mapping[FlowKey, Values]
    on_time: Mapping[FlowKey, Values]
    late: Mapping[FlowKey, Values]
    refused: Mapping[FlowKey, Mapping[str, Values]]
    """By cause."""
    size_offered: Mapping[FlowKey, Mapping[str, Values]] = field(default_factory=dict)
    size_refused: Mapping[FlowKey, Mapping[str, Values]] = field(default_factory=dict)
    """Both by a size's least tokens."""
    objectives: Mapping[FlowKey, Mapping[str, Values]] = field(default_factory=dict)
    """Seconds by latency. The policy's own have neither a model nor a class."""
    unreachable: Values = field(default_factory=dict)
    """The seconds for which the leader could not reach some frontend."""
    lower_classes: frozenset[str] = frozenset()
    replicas: Mapping[str, Values] = field(default_factory=dict)
    """The fewest that each pool had within a step."""
    desired: Mapping[str, Values] = field(default_factory=dict)
    """The most that its load needed."""


def total(series: Iterable[Values], steps: Sequence[int]) -> float:
    return sum(values.get(step, 0) for values in series for step in steps)


def latest(values: Values) -> float | None:
    return values[max(values)] if values else None
