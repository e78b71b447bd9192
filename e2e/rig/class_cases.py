"""Who sends what in each case of the benchmark of classes, and which seconds are judged."""

from dataclasses import dataclass, replace

from e2e.rig import shapes
from e2e.rig.by_class import Sender
from e2e.rig.capacity import Shape
from e2e.rig.class_score import Span
from e2e.rig.traffic import Clump, Traffic
from e2e.rig.workloads import Phase, Workload

_CHAT_LOAD, _QUIET_LOAD, _FLOOD_LOAD = 0.6, 0.25, 2.0
_BATCH_TTFT = 30.0
_FLOOD_BEGINS, _STEADY_BEGINS, _FLOOD_ENDS = 20, 50, 120
_CHAT_RETURNS, _RETURN_ENDS = 80, 140
_ALLOWED_SETTLE_SECONDS = 10
_TAIL_SECONDS = 10
"""Traffic goes on after the judged seconds, so that their last requests meet a full pool too."""


@dataclass(frozen=True)
class Part:
    """A class in a case."""

    name: str
    shape: Shape
    load: float
    """As a multiple of the shape's capacity."""
    begins: float = 0
    priority: int = 0
    weight: int = 1
    ttft: float | None = None
    clump: int = 0
    """How many requests it begins with, in one instant."""

    def sender(self, capacity: float, ends: float, seed: int) -> Sender:
        rig, seconds = self.shape.rig, ends + _TAIL_SECONDS - self.begins
        source = self.shape.at_rate(self.load * capacity, seconds, seed)
        phases = [Phase("steady", seconds, source)]
        if self.clump:
            assert isinstance(source, Traffic)
            phases.insert(0, Phase("clump", 0, Clump(self.clump, source)))
        if self.ttft:
            rig = replace(rig, objective=replace(rig.objective, ttft=self.ttft))
        name = f"{self.shape.name} at {self.load:.0%} on {rig.name}"
        workload = Workload(name, rig, tuple(phases))
        return Sender(self.name, workload, self.begins, self.priority, self.weight)


@dataclass(frozen=True)
class Case:
    name: str
    parts: tuple[Part, Part]
    """The protected class, where there is one, comes first."""
    headline: tuple[str, ...]
    """Those of its figures that count towards the benchmark's."""
    steady: Span
    """When the pool's time is counted. The case ends with it."""
    protected: Span | None = None
    """When the first class must be on time. None: both flood, and share by weight."""
    alone: Span | None = None
    """When the second class has the pool to itself, before the first begins."""
    new_graph: bool = False
    """The frontends have no router's file yet."""


def _chat(shape: Shape, begins: float = 0) -> Part:
    return Part("chat", shape, _CHAT_LOAD, begins, priority=1)


def _batch(shape: Shape, begins: float = 0, clump: int = 0) -> Part:
    return Part("batch", shape, _FLOOD_LOAD, begins, ttft=_BATCH_TTFT, clump=clump)


def _flood(name: str, chat: Shape, batch: Shape, clump: int = 0) -> Case:
    return Case(
        name,
        (_chat(chat), _batch(batch, _FLOOD_BEGINS, clump)),
        ("top_on_time", "top_refused", "leftover_used"),
        steady=(_STEADY_BEGINS, _FLOOD_ENDS),
        protected=(_FLOOD_BEGINS, _FLOOD_ENDS),
    )


def _returning(name: str, batch: Shape) -> Case:
    settled = _CHAT_RETURNS + _ALLOWED_SETTLE_SECONDS, _RETURN_ENDS
    return Case(
        name,
        (_chat(shapes.CHAT, _CHAT_RETURNS), _batch(batch)),
        ("alone_used", "settle_seconds"),
        steady=settled,
        protected=settled,
        alone=(_STEADY_BEGINS - _FLOOD_BEGINS, _CHAT_RETURNS),
    )


def _sharing(weight: int) -> Case:
    first = Part("a", shapes.CHAT, _FLOOD_LOAD, weight=weight)
    return Case(
        f"shares-{weight}-1",
        (first, Part("b", shapes.SHORT, _FLOOD_LOAD)),
        ("share_error",),
        steady=(_STEADY_BEGINS - _FLOOD_BEGINS, _FLOOD_ENDS),
    )


def _quiet(quiet: Shape, flooding: Shape) -> Case:
    return replace(
        _flood(f"quiet-{quiet.name}", quiet, flooding),
        parts=(
            Part("quiet", quiet, _QUIET_LOAD),
            Part("loud", flooding, _FLOOD_LOAD, _FLOOD_BEGINS),
        ),
        headline=("top_on_time", "top_refused"),
    )


def _on_a_new_graph(case: Case) -> Case:
    return replace(case, name=f"{case.name}-new", headline=(), new_graph=True)


_SHORT = _flood("short", shapes.CHAT, shapes.SHORT)
_CLUMP = _flood("clump", shapes.CHAT, shapes.SHORT, clump=100)

ON_A_GPUS_TIMINGS = (
    _SHORT,
    _flood("long", shapes.CHAT, shapes.LONG),
    _CLUMP,
    _returning("returns", shapes.SHORT),
    _sharing(1),
    _sharing(3),
    _quiet(shapes.CHAT, shapes.SHORT),
    _quiet(shapes.SHORT, shapes.CHAT),
    _flood("replicas", shapes.REPLICAS_CHAT, shapes.REPLICAS_SHORT),
    _flood("disaggregated", shapes.SPLIT_CHAT, shapes.SPLIT_SHORT),
    _on_a_new_graph(_SHORT),
    _on_a_new_graph(_CLUMP),
    # Nothing is preempted, so no law frees the pool sooner than these answers end.
    replace(_returning("returns-long", shapes.LONG), headline=()),
)
ON_VLLM = (
    # The engine serves so few requests a second that it needs longer to give a figure.
    replace(
        _flood("short", shapes.VLLM_CHAT, shapes.VLLM_SHORT),
        steady=(_STEADY_BEGINS, 260),
        protected=(_FLOOD_BEGINS, 260),
    ),
)
