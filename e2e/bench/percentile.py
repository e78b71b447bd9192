"""Live at three percentiles: the share on time that clients measure, and what it reports."""

import argparse
import asyncio
import json
from collections.abc import Sequence

from dgd_admission.admission.objectives import DEFAULT_PERCENTILE
from dgd_admission.api.names import Json
from dgd_admission.shedding.ledger import Outcomes
from e2e.bench.sizes import SWEEPS, USUAL
from e2e.host.commands import say
from e2e.rig import cells, graph, workloads
from e2e.rig.capacity import lag_p99
from e2e.rig.score import fates, on_time, score
from e2e.rig.size_contest import SizeContest
from e2e.rig.traces import TRACES
from e2e.rig.workloads import Workload

_ERRORS = ("on_time_error", "offered_error", "refused_error")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [workload.name for workload in SWEEPS]
    parser.add_argument("--workload", action="append", choices=names, help="only this; repeatable")
    parser.add_argument("--percentiles", type=float, nargs="+", default=[90, 95, 99])
    parser.add_argument("--seeds", type=int, default=1, help="runs at each percentile")
    cells.add_arguments(parser)
    args = parser.parse_args()
    chosen = [w for w in SWEEPS if w.name in (args.workload or ())] or [
        *USUAL,
        workloads.MOE_REPLICAS,
    ]
    if skipped := [workload.name for workload in chosen if not workload.available]:
        say(f"SKIPPED {', '.join(skipped)}: their traces are not in {TRACES}")
    chosen = [workload for workload in chosen if workload.available]
    contest = SizeContest(cells.Runner(args.jobs, args.resume), range(args.seeds))
    for pool in (pool for workload in chosen for pool in workload.rig.pools):
        graph.install(pool)
    results: dict[str, list[Json]] = {}
    for found in await asyncio.gather(*(_measure(contest, w, args.percentiles) for w in chosen)):
        results |= found
    for name, rows in results.items():
        for row in rows:
            print(f"{name:20} " + "  ".join(f"{key} {value:.4g}" for key, value in row.items()))
    print(json.dumps({**_worst(list(results.values())), "skipped": skipped, "workloads": results}))


async def _measure(
    contest: SizeContest, workload: Workload, percentiles: Sequence[float]
) -> dict[str, list[Json]]:
    """Under the default token budget, and under the one that the status then advises."""

    async def row(each: Workload, percentile: float) -> Json:
        runs = (contest.run(each, seed, percentile=percentile) for seed in contest.seeds)
        return _judged(each, percentile, await asyncio.gather(*runs))

    async def rows(each: Workload) -> dict[str, list[Json]]:
        return {each.name: await asyncio.gather(*(row(each, p) for p in percentiles))}

    async def advised() -> dict[str, list[Json]]:
        usual = min(percentiles, key=lambda each: abs(each - DEFAULT_PERCENTILE))
        advice = (await contest.run(workload, 0, percentile=usual))["journal"][-1]["advice"]
        return await rows(workload.with_token_budget(advice[0])) if advice else {}

    first, second = await asyncio.gather(rows(workload), advised())
    return first | second


def _judged(workload: Workload, percentile: float, runs: Sequence[Json]) -> Json:
    """The share on time is that of all seeds together. Each error is the worst seed's."""
    every = [fate for run in runs for fate in fates(workload, run["requests"])]
    errors = [_errors(workload, run) for run in runs]
    scores = [score(workload, run["requests"]) for run in runs]
    return {
        "percentile": percentile,
        "on_time": on_time(every),
        "met": sum(fate.met for fate in every) / len(runs),
        "calm_refused": sum(s["calm_refused"] for s in scores)
        / sum(s["calm_sent"] for s in scores),
        **{key: max((each[key] for each in errors), key=abs) for key in _ERRORS},
        "lag_p99": max(lag_p99(run["requests"]) for run in runs),
    }


def _errors(workload: Workload, run: Json) -> Json:
    """What the counters say, less what the clients saw."""
    every, counted = fates(workload, run["requests"]), Outcomes(**run["counted"])
    refused = sum(not fate.admitted for fate in every)
    return {
        "on_time_error": (counted.on_time_share or 0) - on_time(every),
        "offered_error": counted.offered / len(every) - 1,
        "refused_error": (counted.refused - refused) / max(refused, 1),
    }


def _worst(results: Sequence[Sequence[Json]]) -> Json:
    rows = [row for each in results for row in each]
    return {
        "shortfall": max((row["percentile"] / 100 - row["on_time"] for row in rows), default=None),
        "lowest_over_highest": min(
            (each[0]["met"] / each[-1]["met"] for each in results), default=None
        ),
        **{key: max((abs(row[key]) for row in rows), default=None) for key in _ERRORS},
    }


if __name__ == "__main__":
    asyncio.run(main())
