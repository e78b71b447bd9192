"""Sets Live against the best fixed limits of a sweep, on the same arrivals."""

import argparse
import asyncio
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from dgd_admission.api.names import Json
from e2e.host.cache import CACHE, REPOSITORY, fingerprint
from e2e.host.commands import say
from e2e.rig import cells, graph, timeline
from e2e.rig.replay import LiveReplay, Replay
from e2e.rig.score import calm_ratio, fates, score
from e2e.rig.sweep import Limits
from e2e.rig.traces import TRACES
from e2e.rig.workloads import Workload

_FINALISTS = 2
_WORST = {"ratio": min, "on_time": min, "calm_ratio": min} | dict.fromkeys(
    ("settle_seconds", "calm_rejected", "worker_restarts", "failed"), max
)
PACKAGE = REPOSITORY / "operator" / "dgd_admission"
SOURCE = fingerprint(PACKAGE / "shedding", PACKAGE / "controller" / "shedder")


async def main(description: str, sweeps: Mapping[Workload, list[Limits]], **defaults: int) -> None:
    """The last line has the worst of each figure over the workloads."""
    parser = argparse.ArgumentParser(description=description)
    names = [workload.name for workload in sweeps]
    parser.add_argument("--workload", action="append", choices=names, help="only this; repeatable")
    parser.add_argument("--seeds", type=int, default=3, help="runs of Live and of the best limits")
    parser.add_argument("--plots", type=Path, default=CACHE / "plots", metavar="FOLDER")
    cells.add_arguments(parser)
    parser.set_defaults(**defaults)
    args = parser.parse_args()
    args.plots.mkdir(parents=True, exist_ok=True)
    names = args.workload or names
    runner, tasks = cells.Runner(args.jobs, args.resume), {}
    async with asyncio.TaskGroup() as group:
        for workload in (w for w in sweeps if w.name in names):
            if not workload.available:
                say(f"SKIPPED {workload.name}: its traces are not in {TRACES}")
                continue
            for pool in workload.rig.pools:
                graph.install(pool)
            measuring = _measure(runner, workload, sweeps[workload], range(args.seeds), args.plots)
            tasks[workload.name] = group.create_task(measuring)
    results = {name: task.result() for name, task in tasks.items()}
    for name, result in results.items():
        print(_line(name, result))
    print(f"The plots are in {args.plots}")
    figures = {
        k: pick((r[k] for r in results.values()), default=None) for k, pick in _WORST.items()
    }
    skipped = [name for name in names if name not in results]
    print(json.dumps({**figures, "skipped": skipped, "workloads": results}))


async def _measure(
    runner: cells.Runner, workload: Workload, sweep: list[Limits], seeds: range, plots: Path
) -> Json:
    """Runs that depend on none of the operator's code are kept for the next time."""
    defaults, calm, live, (limits, fixed, swept) = await asyncio.gather(
        runner.result(Replay(workload, {}), keep=True),
        asyncio.gather(
            *(
                runner.result(Replay(workload, {}, seed, calm_only=True), keep=True)
                for seed in seeds
            )
        ),
        asyncio.gather(*(runner.result(LiveReplay(workload, SOURCE, seed)) for seed in seeds)),
        best_fixed(runner, workload, sweep, seeds),
    )
    drawn = {"defaults": defaults, "best fixed limits": fixed[0], "Live": live[0]}
    plot = timeline.svg(workload, {k: fates(workload, run["requests"]) for k, run in drawn.items()})
    (plots / f"live-{workload.name}.svg").write_text(plot)
    ours, theirs, unprotected = (
        [score(workload, run["requests"]) for run in runs] for runs in (live, fixed, calm)
    )
    every = [defaults, *calm, *live, *fixed]
    return {
        "ratio": total(ours, "met") / total(theirs, "met"),
        "on_time": min(run["on_time"] for run in ours),
        "calm_ratio": calm_ratio(ours, unprotected),
        "settle_seconds": max(run["settle_seconds"] for run in ours),
        "first_settle_seconds": max(run["first_settle_seconds"] for run in ours),
        "calm_rejected": total(ours, "calm_refused") / max(total(ours, "calm_sent"), 1),
        "worker_restarts": total(live, "worker_restarts"),
        "failed": total(ours, "failed"),
        "live": ours,
        "fixed": {"limits": limits, "runs": theirs, "sweep": swept},
        "defaults": score(workload, defaults["requests"]),
        "most_lag_seconds": max(r["lag"] for run in every for r in run["requests"]),
        "load_average": max(run["load_average"] for run in every),
    }


async def best_fixed(
    runner: cells.Runner, workload: Workload, sweep: list[Limits], seeds: range
) -> tuple[Limits, list[Json], list[Json]]:
    """The winner, its runs, and the first seed's count for each of the sweep.

    The leaders of the first seed run on every seed, and the best of them with hindsight wins.
    """

    async def runs(limits: Limits, seeds: range) -> list[Json]:
        each = (runner.result(Replay(workload, limits, seed), keep=True) for seed in seeds)
        return await asyncio.gather(*each)

    def met(results: list[Json]) -> int:
        return total([score(workload, run["requests"]) for run in results], "met")

    first = await asyncio.gather(*(runs(limits, seeds[:1]) for limits in sweep))
    swept: list[Json] = [{"limits": x, "met": met(r)} for x, r in zip(sweep, first, strict=True)]
    leaders = [each["limits"] for each in sorted(swept, key=lambda each: -each["met"])[:_FINALISTS]]
    final = await asyncio.gather(*(runs(limits, seeds) for limits in leaders))
    limits, results = max(zip(leaders, final, strict=True), key=lambda pair: met(pair[1]))
    return limits, results, swept


def total(runs: Sequence[Json], key: str) -> int:
    return sum(run[key] for run in runs)


def _line(name: str, result: Json) -> str:
    live, fixed = (
        [run["met"] for run in runs] for runs in (result["live"], result["fixed"]["runs"])
    )
    return (
        f"{name:20} met the objective: defaults {result['defaults']['met']}, "
        f"{result['fixed']['limits']} {fixed}, Live {live}  ratio {result['ratio']:.2f}  "
        f"on time {result['on_time']:.3f}  settled in {result['settle_seconds']:.1f} s  "
        f"calm ratio {result['calm_ratio']:.3f}"
    )
