"""The metrics that Prometheus has for one graph, for each step of a window."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self, TypeAlias

MINUTE, HOUR, DAY = 60, 3600, 86400
_STEPS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR)
_MAX_STEPS = 2200

Values: TypeAlias = Mapping[int, float]
"""A series, keyed by the Unix time at which each step starts. A step with no data is absent."""


class Window(NamedTuple):
    """A period in Unix time. Both ends are multiples of the step, so no step spans two hours."""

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
        """Groups the steps into periods of `seconds`. The first and the last may be shorter."""
        return [
            range(max(start, self.start), min(start + seconds, self.end), self.step)
            for start in range(self.start // seconds * seconds, self.end, seconds)
        ]


class FlowId(NamedTuple):
    """Names a flow: one class's requests for one model. Without classes, the class is empty."""

    model: str
    class_name: str


@dataclass(frozen=True)
class Record:
    """One graph's series. Each count is the requests in a step, summed over the operator's pods."""

    namespace: str
    name: str
    window: Window
    observed: Values
    """The seconds per step in which Prometheus scraped a leader running `Live` for the graph."""
    percentile: Values
    offered: Mapping[FlowId, Values]
    on_time: Mapping[FlowId, Values]
    late: Mapping[FlowId, Values]
    refused: Mapping[FlowId, Mapping[str, Values]]
    """The refused requests of each flow, by cause."""
    size_offered: Mapping[FlowId, Mapping[str, Values]] = field(default_factory=dict)
    size_refused: Mapping[FlowId, Mapping[str, Values]] = field(default_factory=dict)
    """Both are keyed by flow, and then by the fewest tokens of each prompt size."""
    objectives: Mapping[FlowId, Mapping[str, Values]] = field(default_factory=dict)
    """Each flow's objective in seconds, by latency. The policy's has an empty model and class."""
    unreachable: Values = field(default_factory=dict)
    """The seconds for which the leader could not reach some frontend."""
    lower_classes: frozenset[str] = frozenset()
    replicas: Mapping[str, Values] = field(default_factory=dict)
    """The fewest replicas that each pool had within a step."""
    desired: Mapping[str, Values] = field(default_factory=dict)
    """The most replicas that each pool's load needed within a step."""


def total(series: Iterable[Values], steps: Sequence[int]) -> float:
    return sum(values.get(step, 0) for values in series for step in steps)


def latest(values: Values) -> float | None:
    return values[max(values)] if values else None
