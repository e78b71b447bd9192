"""Judges what became of a workload's requests."""

from collections.abc import Sequence
from dataclasses import dataclass

from dgd_admission.api.names import Json
from e2e.rig.workloads import Workload

ON_TIME = 0.95
SETTLED_FOR_SECONDS = 20
DRAIN_SECONDS = 10
"""The start of a calm that follows an overload is not calm yet."""


@dataclass(frozen=True)
class Fate:
    at: float
    outcome: str
    ttft: float
    itl: float
    met: bool

    @property
    def admitted(self) -> bool:
        return self.outcome != "rejected"


def fates(workload: Workload, requests: Sequence[Json]) -> list[Fate]:
    goal = workload.rig.objective
    return [
        Fate(
            r["at"],
            r["outcome"],
            r["ttft"],
            r["itl"],
            r["ttft"] <= goal.ttft and r["itl"] <= goal.itl,
        )
        for r in requests
    ]


def between(every: Sequence[Fate], start: float, end: float) -> list[Fate]:
    return [fate for fate in every if start <= fate.at < end]


def on_time(some: Sequence[Fate]) -> float:
    """Of no admitted request, none is on time."""
    return sum(fate.met for fate in some) / max(sum(fate.admitted for fate in some), 1)


def settle_seconds(every: Sequence[Fate], start: float, end: float) -> float:
    """How long after `start` the first stretch begins in which admitted requests are on time."""
    admitted = [fate for fate in between(every, start, end) if fate.admitted]
    for moment in [start, *(fate.at for fate in admitted)]:
        if on_time(between(admitted, moment, moment + SETTLED_FOR_SECONDS)) >= ON_TIME:
            return moment - start
    return end - start


def score(workload: Workload, requests: Sequence[Json]) -> Json:
    every, spans = fates(workload, requests), workload.spans()
    calm = [f for phase, start, end in spans if phase.calm for f in between(every, start, end)]
    # A step comes with each phase but the first, and a stretch counts from the first arrival.
    steps = [(some[0].at, end) for _, at, end in spans[1:] if (some := between(every, at, end))]
    settled = [settle_seconds(every, *step) for step in steps]
    return {
        "sent": len(every),
        "met": sum(fate.met for fate in every),
        "on_time": on_time(every),
        "settle_seconds": max(settled, default=0),
        "first_settle_seconds": next(iter(settled), 0),
        "calm_met": [
            sum(fate.met for fate in between(every, start and start + DRAIN_SECONDS, end))
            for phase, start, end in spans
            if phase.calm
        ],
        "calm_sent": len(calm),
        "calm_refused": sum(not fate.admitted for fate in calm),
        "failed": sum(fate.outcome == "failed" for fate in every),
        "phases": [_phase(between(every, start, end)) for _, start, end in spans],
    }


def calm_ratio(protected: Sequence[Json], unprotected: Sequence[Json]) -> float:
    """In the worst calm phase, the requests on time over those with no protection.

    Both are scores, one for each seed. The unprotected runs must have had no overload: the backlog
    of one would make all that follows it late, and any protection look good.
    """
    ours, theirs = (
        [sum(phase) for phase in zip(*(run["calm_met"] for run in runs), strict=True)]
        for runs in (protected, unprotected)
    )
    return float(min(met / most for met, most in zip(ours, theirs, strict=True)))


def _phase(some: Sequence[Fate]) -> dict[str, int]:
    met, admitted = sum(fate.met for fate in some), sum(fate.admitted for fate in some)
    return {"met": met, "late": admitted - met, "refused": len(some) - admitted}
