"""Computes a report's figures from a record. The models are also its JSON. None means unknown."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from dgd_admission.cli.report.record import HOUR, FlowId, Record, Values, latest, total

_WORST_HOURS = 5


class _Figures(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, frozen=True)


class SizeTotals(_Figures):
    min_tokens: int
    offered: int | None
    refused: int


class Totals(_Figures):
    offered: int
    refused: int
    on_time: int
    late: int
    on_time_share: float | None
    met: bool | None


class FlowTotals(Totals):
    """The figures of one flow over the whole window."""

    model: str
    class_name: str = Field(serialization_alias="class")
    objective_seconds: dict[str, float]
    refused_by: dict[str, int]
    sizes: list[SizeTotals]


class PoolNeed(_Figures):
    """The replicas that a pool had and needed, at its peak demand while requests were refused."""

    component: str
    replicas: int | None
    needed: int | None
    hours_short: int


class HourTotals(Totals):
    """The figures of one hour, summed over all flows except those of lower classes."""

    start: datetime
    pools: list[PoolNeed]


class DataGap(_Figures):
    start: datetime
    end: datetime
    missing_seconds: int


class GraphSummary(_Figures):
    namespace: str
    name: str
    percentile: float | None
    objective_changed: bool
    observed_seconds: int
    unreachable_seconds: int
    gaps: list[DataGap]
    lower_classes: list[str]
    traffic: list[FlowTotals]
    worst_hours: list[HourTotals]
    pools: list[PoolNeed]


class Counts(NamedTuple):
    offered: float
    refused: float
    on_time: float
    late: float

    @property
    def on_time_share(self) -> float | None:
        ended = self.on_time + self.late
        return round(self.on_time / ended, 6) if ended else None


def summarise(record: Record) -> GraphSummary:
    objectives = [values for each in record.objectives.values() for values in each.values()]
    return GraphSummary(
        namespace=record.namespace,
        name=record.name,
        percentile=latest(record.percentile),
        objective_changed=any(len(set(v.values())) > 1 for v in (record.percentile, *objectives)),
        observed_seconds=round(sum(record.observed.values())),
        unreachable_seconds=round(sum(record.unreachable.values())),
        gaps=list(_gaps(record)),
        lower_classes=sorted(record.lower_classes),
        traffic=[_traffic(record, flow) for flow in flows_of(record)],
        worst_hours=_worst_hours(record),
        pools=_needs(record, record.window.steps),
    )


def flows_of(record: Record) -> list[FlowId]:
    """Returns the flows with requests, lower classes last. Counters remain after a flow ends."""
    flows = (flow for flow in record.offered if any(counts(record, [flow], record.window.steps)))
    return sorted(flows, key=lambda f: (f.model, f.class_name in record.lower_classes, f))


def counts(record: Record, flows: Sequence[FlowId], steps: range) -> Counts:
    def of(counter: Mapping[FlowId, Values]) -> float:
        return total((counter.get(flow, {}) for flow in flows), steps)

    causes = (values for flow in flows for values in record.refused.get(flow, {}).values())
    return Counts(of(record.offered), total(causes, steps), of(record.on_time), of(record.late))


def moment(unix_time: int) -> datetime:
    return datetime.fromtimestamp(unix_time, UTC)


def _requests(seen: Counts, percentile: float | None) -> Totals:
    share = seen.on_time_share
    return Totals(
        offered=round(seen.offered),
        refused=round(seen.refused),
        on_time=round(seen.on_time),
        late=round(seen.late),
        on_time_share=share,
        met=None if share is None or percentile is None else share >= round(percentile / 100, 6),
    )


def _traffic(record: Record, flow: FlowId) -> FlowTotals:
    steps = record.window.steps

    def totals(counter: Mapping[FlowId, Mapping[str, Values]]) -> dict[str, int]:
        sums = {key: round(total([values], steps)) for key, values in counter.get(flow, {}).items()}
        return {key: count for key, count in sums.items() if count}

    # Before Dynamo 1.6 the router counts only what it refuses.
    offered, refused = totals(record.size_offered), totals(record.size_refused)
    sizes = (
        SizeTotals(min_tokens=int(size), offered=offered.get(size), refused=refused.get(size, 0))
        for size in offered | refused
    )
    return FlowTotals(
        **dict(_requests(counts(record, [flow], steps), latest(record.percentile))),
        model=flow.model,
        class_name=flow.class_name,
        objective_seconds=_objective(record, flow),
        refused_by=dict(sorted(totals(record.refused).items(), key=lambda item: -item[1])),
        sizes=sorted(sizes, key=lambda size: size.min_tokens),
    )


def _objective(record: Record, flow: FlowId) -> dict[str, float]:
    """Returns the flow's latest objective, or else the policy's, in seconds by latency."""
    own = record.objectives.get(flow, {})
    usual = {} if flow.class_name else record.objectives.get(FlowId("", ""), {})
    last = max((step for each in (own, usual) for v in each.values() for step in v), default=0)
    in_force = [{k: v[last] for k, v in each.items() if last in v} for each in (own, usual)]
    return in_force[0] or in_force[1]


def _gaps(record: Record) -> Iterator[DataGap]:
    step = record.window.step
    missing = {start: step - record.observed.get(start, 0) for start in record.window.steps}
    for is_gap, run in groupby(missing, key=lambda start: missing[start] > 0):
        if is_gap:
            starts = list(run)
            yield DataGap(
                start=moment(starts[0]),
                end=moment(starts[-1] + step),
                missing_seconds=round(sum(missing[start] for start in starts)),
            )


def _worst_hours(record: Record) -> list[HourTotals]:
    """Returns the hours with the most requests refused, or late beyond the percentile."""
    flows = [flow for flow in record.offered if flow.class_name not in record.lower_classes]
    percentile = latest(record.percentile)
    allowed = 1 - (percentile or 100) / 100

    def harm(steps: range) -> float:
        each = (counts(record, [flow], steps) for flow in flows)
        return sum(c.refused + max(c.late - allowed * (c.on_time + c.late), 0) for c in each)

    hours = sorted(record.window.split(HOUR), key=harm, reverse=True)[:_WORST_HOURS]
    return [
        HourTotals(
            **dict(_requests(counts(record, flows, steps), percentile)),
            start=moment(steps.start // HOUR * HOUR),
            pools=_needs(record, steps),
        )
        for steps in hours
        if round(harm(steps))
    ]


def _needs(record: Record, steps: range) -> list[PoolNeed]:
    causes = [values for each in record.refused.values() for values in each.values()]
    refusing = [step for step in steps if any(values.get(step) for values in causes)]
    pools = sorted({*record.replicas, *record.desired})
    return [_need(record, pool, refusing) for pool in pools] if refusing else []


def _need(record: Record, pool: str, steps: Sequence[int]) -> PoolNeed:
    had, desired = record.replicas.get(pool, {}), record.desired.get(pool, {})
    peak = max(steps, key=lambda step: (desired.get(step, -1), step in had, -had.get(step, 0)))
    short = (step for step in steps if step in had and desired.get(step, 0) > had[step])
    return PoolNeed(
        component=pool,
        replicas=round(had[peak]) if peak in had else None,
        needed=round(desired[peak]) if peak in desired else None,
        hours_short=len({step // HOUR for step in short}),
    )
