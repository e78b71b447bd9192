"""Finds a rig's best limits the slow way, by trying a grid of them."""

import asyncio
import itertools
import statistics
from collections.abc import Mapping, Sequence

from dgd_admission.api.names import Json
from e2e.rig.cells import Runner
from e2e.rig.fixed import Fixed
from e2e.rig.rigs import Rig

Limits = Mapping[str, tuple[int, int]]
SEEDS = (0, 1, 2)
_FINALISTS = 3


def grid(
    role: str, requests: tuple[int, ...], queues: tuple[int, ...], **others: tuple[int, int]
) -> list[Limits]:
    return [{role: limits, **others} for limits in itertools.product(requests, queues)]


async def repeat(runner: Runner, rig: Rig, limits: Limits, migration_limit: int) -> Json:
    """The median goodput of one setting over the seeds."""
    runs = await asyncio.gather(
        *(runner.result(Fixed(rig, limits, migration_limit, seed)) for seed in SEEDS)
    )
    return {"limits": limits, **summary(runs)}


def summary(runs: Sequence[Json]) -> Json:
    return {
        "goodput": statistics.median(run["goodput"] for run in runs),
        "runs": [run["goodput"] for run in runs],
        "lag_p99": max(run["lag_p99"] for run in runs),
    }


async def best(runner: Runner, rig: Rig, cells: list[Limits], migration_limit: int) -> Json:
    """Runs every cell once and the leaders again, so that no single lucky run wins."""
    runs = await asyncio.gather(
        *(runner.result(Fixed(rig, limits, migration_limit, SEEDS[0])) for limits in cells)
    )
    ranked = sorted(zip(cells, runs, strict=True), key=lambda pair: -pair[1]["goodput"])
    finalists = await asyncio.gather(
        *(repeat(runner, rig, limits, migration_limit) for limits, _ in ranked[:_FINALISTS])
    )
    return max(finalists, key=lambda result: result["goodput"])
