"""How many requests of one shape a rig serves on time, under the best of a few fixed limits."""

import asyncio
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from dgd_admission.api.names import Json
from e2e.host.commands import HarnessError, say
from e2e.rig import cells
from e2e.rig.replay import Replay
from e2e.rig.rigs import Rig
from e2e.rig.score import between, fates
from e2e.rig.sweep import Limits
from e2e.rig.traces import Trace
from e2e.rig.traffic import Traffic
from e2e.rig.workloads import Phase, Workload

STARVED_LAG_SECONDS = 0.025
"""Where requests are sent later than this, the mocker's steps are slow too."""
_ATTEMPTS = 3
_STEADY_SECONDS = 75


@dataclass(frozen=True)
class Shape:
    """One kind of traffic on one rig."""

    name: str
    rig: Rig
    flood: Traffic | Trace
    """At two to three times what the rig can serve."""
    sweep: tuple[Limits, ...] = field(hash=False)
    answer_seconds: float
    """About how long an answer takes in a full pool."""

    def at_rate(self, rate: float, seconds: float, seed: int) -> Traffic | Trace:
        """A trace is sped so that `rate` is its mean over the part that plays in `seconds`."""
        if isinstance(self.flood, Traffic):
            return replace(self.flood, rate=round(rate, 3))
        return self.flood.holding(round(rate * seconds), seconds, seed)


@dataclass(frozen=True)
class Capacity:
    rate: float
    """Requests on time a second. Its inverse is the pool time that one request costs."""
    sweep: list[Json]


async def capacity(runner: cells.Runner, shape: Shape) -> Capacity:
    """Neither the filling of the pool counts, nor the requests that end while it drains."""
    start = 1.5 * shape.answer_seconds + 5
    end = start + _STEADY_SECONDS
    flood = Phase("flood", end + shape.answer_seconds, shape.flood)
    workload = Workload(f"{shape.name} on {shape.rig.name}", shape.rig, (flood,))
    runs = await asyncio.gather(
        *(unstarved(runner, Replay(workload, x), shape.rig) for x in shape.sweep)
    )
    sweep: list[Json] = []
    for limits, run in zip(shape.sweep, runs, strict=True):
        steady = between(fates(workload, run["requests"]), start, end)
        met, admitted = sum(f.met for f in steady), sum(f.admitted for f in steady)
        rates = {"on_time": met / _STEADY_SECONDS, "admitted": admitted / _STEADY_SECONDS}
        sweep.append({"limits": limits, **rates, "lag_p99": lag_p99(run["requests"])})
    return Capacity(max(each["on_time"] for each in sweep), sweep)


async def unstarved(runner: cells.Runner, cell: cells.Cell, rig: Rig) -> Json:
    """A result to keep for the next time. One that the machine starved is run again."""
    for _ in range(_ATTEMPTS):
        run = await runner.result(cell, keep=True, jobs=rig.frontends)
        if (lag := lag_p99(run["requests"])) <= STARVED_LAG_SECONDS:
            return run
        say(f"STARVED {cell}: requests were sent {lag:.3f} s late")
        runner.forget(cell)
    raise HarnessError(f"the machine is too busy for {cell}; try fewer --jobs")


def lag_p99(requests: Sequence[Json]) -> float:
    lags: list[float] = [request["lag"] for request in requests]
    return statistics.quantiles(lags, n=100, method="inclusive")[-1]
