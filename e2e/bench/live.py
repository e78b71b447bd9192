"""Changing traffic on real Dynamo: the defaults, the best fixed limits of a sweep, and Live."""

import argparse
import asyncio
import json
from collections.abc import Sequence
from pathlib import Path

from dgd_admission.api.names import Json
from e2e.host.cache import CACHE, REPOSITORY, fingerprint
from e2e.host.commands import say
from e2e.rig import cells, timeline, workloads
from e2e.rig.replay import LiveReplay, Replay
from e2e.rig.score import fates, score
from e2e.rig.sweep import Limits, grid
from e2e.rig.workloads import Workload

SWEEPS: dict[Workload, list[Limits]] = {
    workloads.AGGREGATED_DAY: [
        *grid("aggregated", (10, 14, 16, 18, 20, 24), (0,)),
        *grid("aggregated", (16,), (2,)),
    ],
    workloads.DISAGGREGATED_DAY: [
        *grid("prefill", (3, 5, 7, 9, 12), (1,), decode=(34, 0)),
        *grid("prefill", (4, 7, 10), (0,), decode=(48, 0)),
        *grid("prefill", (10,), (1,), decode=(30, 0)),
    ],
    workloads.AZURE: grid("aggregated", (6, 8, 10, 12, 14, 16), (0,)),
    workloads.STEADY: [
        *grid("aggregated", (16, 17, 18, 19), (0,)),
        *grid("aggregated", (17,), (1,)),
    ],
    workloads.HELD_OUT: grid("aggregated", (8, 12, 16, 20, 26), (0,)),
}
HEADLINE = (workloads.AGGREGATED_DAY, workloads.DISAGGREGATED_DAY, workloads.AZURE)
"""The last line's figures are the worst of these."""

_PACKAGE = REPOSITORY / "operator" / "dgd_admission"
_SOURCE = fingerprint(
    *sorted(_PACKAGE.glob("shedding/*.py")), _PACKAGE / "controller/shedder/graph.py"
)


async def measure(runner: cells.Runner, workload: Workload, seeds: int, plots: Path) -> Json:
    frontends = 2 if workload == workloads.HELD_OUT else 1
    defaults, live, (limits, fixed) = await asyncio.gather(
        runner.result(Replay(workload, {})),
        asyncio.gather(
            *(runner.result(LiveReplay(workload, _SOURCE, s, frontends)) for s in range(seeds))
        ),
        _best_fixed(runner, workload, seeds),
    )
    drawn = {"defaults": defaults, "best fixed limits": fixed[0], "Live": live[0]}
    plot = timeline.svg(workload, {k: fates(workload, run["requests"]) for k, run in drawn.items()})
    (plots / f"live-{workload.name}.svg").write_text(plot)
    ours, theirs = ([score(workload, run["requests"]) for run in runs] for runs in (live, fixed))
    every = [defaults, *live, *fixed]
    return {
        "ratio": _total(ours, "met") / _total(theirs, "met"),
        "on_time": min(run["on_time"] for run in ours),
        "settle_seconds": max(run["settle_seconds"] for run in ours),
        "calm_rejected": _total(ours, "calm_refused") / max(_total(ours, "calm_sent"), 1),
        "worker_restarts": _total(live, "worker_restarts"),
        "failed": _total(ours, "failed"),
        "live": ours,
        "fixed": {"limits": limits, "runs": theirs},
        "defaults": score(workload, defaults["requests"]),
        "most_lag_seconds": max(r["lag"] for run in every for r in run["requests"]),
        "load_average": max(run["load_average"] for run in every),
    }


async def _best_fixed(
    runner: cells.Runner, workload: Workload, seeds: int
) -> tuple[Limits, list[Json]]:
    """The sweep depends on none of our code, so its results are kept. Its winner runs again."""
    sweep = SWEEPS[workload]
    runs = await asyncio.gather(*(runner.result(Replay(workload, x), keep=True) for x in sweep))
    met = [score(workload, run["requests"])["met"] for run in runs]
    best = sweep[met.index(max(met))]
    again = (runner.result(Replay(workload, best, seed, turn=1)) for seed in range(seeds))
    return best, await asyncio.gather(*again)


def _total(runs: Sequence[Json], key: str) -> int:
    return sum(run[key] for run in runs)


def _line(name: str, result: Json) -> str:
    live, fixed = (
        [run["met"] for run in runs] for runs in (result["live"], result["fixed"]["runs"])
    )
    return (
        f"{name:14} met the objective: defaults {result['defaults']['met']}, "
        f"{result['fixed']['limits']} {fixed}, Live {live}  ratio {result['ratio']:.2f}  "
        f"on time {result['on_time']:.3f}  settled in {result['settle_seconds']:.1f} s  "
        f"refused when calm {result['calm_rejected']:.3f}"
    )


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [workload.name for workload in SWEEPS]
    parser.add_argument("--workload", action="append", choices=names, help="only this; repeatable")
    parser.add_argument("--seeds", type=int, default=3, help="runs of Live and of the winner")
    parser.add_argument("--plots", type=Path, default=CACHE / "plots", metavar="FOLDER")
    cells.add_arguments(parser)
    args = parser.parse_args()
    args.plots.mkdir(parents=True, exist_ok=True)
    runner, tasks = cells.Runner(args.jobs, args.resume), {}
    async with asyncio.TaskGroup() as group:
        for workload in (w for w in SWEEPS if w.name in (args.workload or names)):
            if workload.available:
                tasks[workload] = group.create_task(
                    measure(runner, workload, args.seeds, args.plots)
                )
            else:
                say(f"SKIPPED {workload.name}: its traces are not in {workloads.TRACES}")
    results = {workload.name: task.result() for workload, task in tasks.items()}
    for name, result in results.items():
        print(_line(name, result))
    print(f"The plots are in {args.plots}")
    judged = [results[w.name] for w in HEADLINE if w.name in results] or list(results.values())
    worst = {"ratio": min, "on_time": min} | dict.fromkeys(
        ("settle_seconds", "calm_rejected", "worker_restarts", "failed"), max
    )
    figures = {key: pick((r[key] for r in judged), default=None) for key, pick in worst.items()}
    skipped = [workload.name for workload in SWEEPS if workload.name not in results]
    print(json.dumps({**figures, "skipped": skipped, "workloads": results}))


if __name__ == "__main__":
    asyncio.run(main())
