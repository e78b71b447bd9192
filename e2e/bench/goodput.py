"""Goodput at twice capacity: the defaults, N / N / 2N, the best cell of a sweep, and the tuner."""

import argparse
import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dgd_admission.api.names import Json
from e2e.host.cache import REPOSITORY, fingerprint
from e2e.rig import cells, plot, rigs, sweep
from e2e.rig.rigs import MAX_NUM_SEQS, Rig
from e2e.rig.sweep import SEEDS, Limits, grid
from e2e.rig.tuned import Tuned

SWEEPS: dict[Rig, list[Limits]] = {
    rigs.AGGREGATED: [
        *grid("aggregated", (13, 15, 17, 18, 20), (0, 1, 2)),
        {"aggregated": (19, 0)},
    ],
    rigs.DISAGGREGATED: [
        *grid("prefill", (3, 4, 5, 6, 8), (0, 2, 4), decode=(28, 2)),
        *grid("prefill", (6, 7), (1,), decode=(34, 0)),
        *grid("decode", (24, 32), (0, 8), prefill=(5, 2)),
    ],
    rigs.LONG_PROMPTS: grid("aggregated", (8, 9, 10, 11, 12), (0, 1, 2)),
    rigs.TWO_REPLICAS: grid("aggregated", (12, 14, 15, 16, 18), (0, 1, 2)),
}
SHIFTS = {rigs.AGGREGATED: (rigs.AGGREGATED_LONGER, grid("aggregated", (8, 9, 10, 11), (0,)))}
"""In one of a rig's runs, its traffic then turns into another rig's, which has its own sweep."""

MIGRATION_LIMIT = 0
"""Dynamo's default, which rendered frontends keep."""

_PACKAGE = REPOSITORY / "operator" / "dgd_admission"
_SOURCE = fingerprint(*sorted(_PACKAGE.glob("tuning/*.py")), _PACKAGE / "controller/observer.py")


async def _tuner(runner: cells.Runner, rig: Rig) -> Json:
    cell = Tuned(rig, MIGRATION_LIMIT, _SOURCE)
    then = SHIFTS[rig][0].traffic if rig in SHIFTS else None
    first, second, third = SEEDS
    runs = await asyncio.gather(
        runner.result(replace(cell, seed=first, calm=True)),
        runner.result(replace(cell, seed=second, then=then)),
        runner.result(replace(cell, seed=third)),
    )
    calm = {key: runs[0]["calm"][key] for key in ("rejected", "restarts")}
    shifted = _figures([runs[1]["then"]]) if then else None
    return {**_figures(runs), "calm": calm, "shifted": shifted}


def _figures(runs: Sequence[Json]) -> Json:
    return {
        **sweep.summary(runs),
        "limits": [run["limits"] for run in runs],
        "restarts": [max(run["restarts"].values(), default=0) for run in runs],
        "settled": all(run["settled"] for run in runs),
    }


async def measure(runner: cells.Runner, rig: Rig) -> Json:
    nvidia = {pool.role: (MAX_NUM_SEQS, 2 * MAX_NUM_SEQS) for pool in rig.pools}
    tuner, defaults, starting_point, best = await asyncio.gather(
        _tuner(runner, rig),
        sweep.repeat(runner, rig, {}, MIGRATION_LIMIT),
        sweep.repeat(runner, rig, nvidia, MIGRATION_LIMIT),
        sweep.best(runner, rig, SWEEPS[rig], MIGRATION_LIMIT),
    )
    result = {
        "offered": rig.traffic.rate,
        "defaults": defaults,
        "n_n_2n": starting_point,
        **_compared(tuner, best),
    }
    if shifted := tuner.pop("shifted"):
        result["shift"] = _compared(
            shifted, await sweep.best(runner, *SHIFTS[rig], MIGRATION_LIMIT)
        )
    return result


def _compared(tuner: Json, best: Json) -> Json:
    return {"sweep": best, "tuner": tuner, "ratio": tuner["goodput"] / best["goodput"]}


def _line(name: str, result: Json) -> str:
    columns = [column for column in plot.COLUMNS if column in result]
    goodputs = "  ".join(f"{plot.COLUMNS[c]} {result[c]['goodput']:.2f}" for c in columns)
    lag = max(result[column]["lag_p99"] for column in columns)
    return (
        f"{name:18} {goodputs}  ratio {result['ratio']:.2f}  "
        f"restarts {result['tuner']['restarts']}  p99 lag of the load {lag * 1000:.0f} ms"
    )


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [rig.name for rig in SWEEPS]
    parser.add_argument("--rig", action="append", choices=names, help="only this one; repeatable")
    parser.add_argument("--plot", type=Path, metavar="SVG", help="draw the result here")
    cells.add_arguments(parser)
    args = parser.parse_args()
    runner = cells.Runner(args.jobs, args.resume)
    async with asyncio.TaskGroup() as group:
        chosen = [rig for rig in SWEEPS if rig.name in (args.rig or names)]
        tasks = {rig.name: group.create_task(measure(runner, rig)) for rig in chosen}
    results = {name: task.result() for name, task in tasks.items()}
    for name, result in results.items():
        print(_line(name, result))
        if "shift" in result:
            print(_line("  after a shift", result["shift"]))
    if args.plot:
        args.plot.write_text(plot.svg(results))
    tuners = [result["tuner"] for result in results.values()]
    figures = {
        "worst_ratio": min(result["ratio"] for result in results.values()),
        "most_restarts": max(max(tuner["restarts"]) for tuner in tuners),
        "worst_calm_rejected": max(tuner["calm"]["rejected"] for tuner in tuners),
        "settled": all(tuner["settled"] for tuner in tuners),
        "rigs": results,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    asyncio.run(main())
