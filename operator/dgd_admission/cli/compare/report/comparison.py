"""The runs of both arms side by side, and which of their differences are significant."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, TypeAlias

from dgd_admission.api.names import Json
from dgd_admission.cli.compare.report.figures import Run, Workload
from dgd_admission.cli.compare.report.metrics import METRICS, metric_of

Side: TypeAlias = Literal["a", "b"]
SIDES: tuple[Side, Side] = ("a", "b")

MIN_DIFFERENCE = 0.05
# Student's t for a two-sided 95% interval, by degrees of freedom. Larger samples use the last.
_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)
_CACHE_GAP = 0.05

METHOD = (
    "Each figure is the mean of the repeats, with their lowest and highest in brackets.",
    "Rejected and failed requests count as misses. Latencies are of answered requests only.",
    "Estimates come from Prometheus' samples; the rest is counted at the client.",
    "A difference is clear when it is at least 5% and its 95% confidence interval excludes zero.",
)


class Difference(StrEnum):
    A_HIGHER = "A higher"
    B_HIGHER = "B higher"
    UNCLEAR = "no clear difference"
    MASKED = "masked by the client"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Row:
    """One figure, with a value for each repeat of each arm."""

    key: str
    values: Mapping[Side, Sequence[float | None]]
    verdict: Difference

    def known(self, side: Side) -> list[float]:
        return [value for value in self.values[side] if value is not None]

    def mean(self, side: Side) -> float | None:
        return statistics.fmean(known) if (known := self.known(side)) else None

    def cell(self, side: Side) -> str:
        show, known = metric_of(self.key).show, self.known(side)
        spread = f" ({show(min(known))} to {show(max(known))})" if len(set(known)) > 1 else ""
        return show(self.mean(side)) + spread


@dataclass
class LoadLevel:
    name: str
    rate: float
    runs: dict[Side, list[Run]] = field(default_factory=lambda: {side: [] for side in SIDES})

    @property
    def pairs(self) -> list[tuple[Run, Run]]:
        """The repeats that both arms finished. Within a pair the arrivals were the same."""
        return list(zip(*self.runs.values(), strict=False))

    @property
    def masked(self) -> str | None:
        return next((run.masked for pair in self.pairs for run in pair if run.masked), None)

    @property
    def title(self) -> str:
        return f"{self.name.capitalize()}, {self.rate:g} req/s"

    def rows(self) -> dict[str, Row]:
        found = {key for pair in self.pairs for run in pair for key in run.figures}
        rows = {}
        for name in METRICS:
            for key in sorted(key for key in found if key.partition("/")[0] == name) or [name]:
                a, b = ([pair[n].figures.get(key) for pair in self.pairs] for n in (0, 1))
                verdict = Difference.MASKED if self.masked else significance(a, b)
                rows[key] = Row(key, {"a": a, "b": b}, verdict)
        return rows

    def conclusion(self) -> str:
        row = self.rows()["goodput"]
        a, b = (metric_of(row.key).show(row.mean(side)) for side in SIDES)
        if self.masked:
            return f"No conclusion, because the client masked the server: {self.masked}."
        outcome = {
            Difference.A_HIGHER: "A has the higher goodput",
            Difference.B_HIGHER: "B has the higher goodput",
        }.get(row.verdict, "No clear difference in goodput")
        return f"{outcome}: {a} req/s for A, {b} for B."


@dataclass(frozen=True)
class Arm:
    name: str
    limits: Mapping[str, Mapping[str, int]]
    """The limits that are set, by pool."""

    def describe(self) -> list[str]:
        return [
            f"{pool}: {', '.join(f'{name} {n}' for name, n in limits.items()) or 'no limits set'}"
            for pool, limits in self.limits.items()
        ]


@dataclass
class Comparison:
    namespace: str
    graph: str
    arms: Mapping[Side, Arm]
    workload: Workload
    loads: list[LoadLevel] = field(default_factory=list)
    images: Mapping[str, Sequence[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def finished(self) -> list[LoadLevel]:
        return [load for load in self.loads if load.pairs]

    def conditions(self) -> str:
        load = self.workload
        limits = {"time to first token": load.ttft, "inter-token latency": load.itl}
        objective = " and ".join(f"{k} at most {v * 1000:g} ms" for k, v in limits.items() if v)
        return (
            f"Objective: {objective}. {load.input_tokens} tokens in and {load.output_tokens} out; "
            f"{load.duration:g} s measured after {load.warmup:g} s of warm-up; seed {load.seed}; "
            f"repeats: {min(len(each.pairs) for each in self.finished)}."
        )

    def caveats(self) -> list[str]:
        caveats = list(dict.fromkeys(self.notes))
        if any(len(load.pairs) < 2 for load in self.finished):
            caveats.append("One repeat shows no spread, so no difference counts as clear.")
        for load in self.finished:
            a, b = (load.rows()["prefixCacheHits"].mean(side) for side in SIDES)
            if a is not None and b is not None and abs(a - b) > _CACHE_GAP:
                caveats.append(f"{load.title}: the prefix cache helped one arm more.")
        return caveats

    def to_json(self) -> Json:
        load = self.workload
        return {
            "namespace": self.namespace,
            "graph": self.graph,
            "arms": {side: {"name": a.name, "limits": a.limits} for side, a in self.arms.items()},
            "images": self.images,
            "objective": {"ttft": load.ttft, "itl": load.itl},
            "workload": {
                "inputTokens": load.input_tokens,
                "outputTokens": load.output_tokens,
                "warmup": load.warmup,
                "duration": load.duration,
                "seed": load.seed,
            },
            "loads": [_load_json(each) for each in self.finished],
            "notes": self.caveats(),
        }


def significance(a: Sequence[float | None], b: Sequence[float | None]) -> Difference:
    """Compares the arms by a paired t-test, since both had the same arrivals in each repeat."""
    pairs = [(x, y) for x, y in zip(a, b, strict=True) if x is not None and y is not None]
    if not pairs:
        return Difference.UNKNOWN
    if len(pairs) == 1:
        return Difference.UNCLEAR
    gains = [y - x for x, y in pairs]
    gain = statistics.fmean(gains)
    margin = _T[min(len(gains) - 1, len(_T)) - 1] * statistics.stdev(gains) / math.sqrt(len(gains))
    larger = max(map(statistics.fmean, zip(*pairs, strict=True)))
    if abs(gain) <= margin or abs(gain) < MIN_DIFFERENCE * larger:
        return Difference.UNCLEAR
    return Difference.B_HIGHER if gain > 0 else Difference.A_HIGHER


def run_order(repeats: int) -> list[tuple[Side, int]]:
    """Orders the runs A B, B A, A B, which evens out drift and saves half of the switches."""
    return [(side, n) for n in range(repeats) for side in SIDES[:: -1 if n % 2 else 1]]


def _load_json(load: LoadLevel) -> Json:
    figures = {
        key: {
            **{side: {"mean": row.mean(side), "runs": row.values[side]} for side in SIDES},
            "verdict": row.verdict,
            "estimate": metric_of(key).estimate,
        }
        for key, row in load.rows().items()
    }
    return {"name": load.name, "rate": load.rate, "masked": load.masked, "figures": figures}
