"""Runs cases with several classes under Live, and gives the worst of each figure."""

import argparse
import asyncio
import json
from collections.abc import Sequence

from dgd_admission.api.names import Json
from dgd_admission.shedding.sizing import Measurement
from e2e.host.cache import fingerprint
from e2e.host.commands import HarnessError, say
from e2e.rig import cells, graph
from e2e.rig.by_class import ClassReplay, Sender
from e2e.rig.by_size import Measuring
from e2e.rig.capacity import STARVED_LAG_SECONDS, capacity, lag_p99, unstarved
from e2e.rig.class_cases import Case, Part
from e2e.rig.class_score import Account, leftover_used, share_error
from e2e.rig.contest import PACKAGE
from e2e.rig.replay import Replay
from e2e.rig.size_contest import MEASURING, SIZED

_SOURCE = SIZED + fingerprint(PACKAGE / "admission" / "objectives.py")
_CALM_SECONDS = 300
"""Over so much of a trace, the calm in which the rate is measured has the load of chat."""
_WORST = {
    "top_on_time": min,
    "top_refused": max,
    "leftover_used": min,
    "share_error": max,
    "settle_seconds": max,
    "alone_used": min,
}


async def main(description: str, cases: Sequence[Case], **defaults: int) -> None:
    parser = argparse.ArgumentParser(description=description)
    names = [case.name for case in cases]
    parser.add_argument("--only", action="extend", nargs="+", choices=names, help="these cases")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=1, help="runs of each case")
    cells.add_arguments(parser)
    parser.set_defaults(**defaults)
    args = parser.parse_args()
    chosen = [case for case in cases if case.name in (args.only or names)]
    runner = cells.Runner(args.jobs, args.resume)
    for pool in {pool for case in chosen for pool in case.parts[0].shape.rig.pools}:
        graph.install(pool)
    seeds = range(args.seed, args.seed + args.seeds)
    # One rate serves a rig: the one that Live measures on the rig's first kind of chat.
    calm = {case.parts[0].shape.rig: case.parts[0] for case in reversed(cases)}

    async def measure(case: Case) -> list[Json]:
        each = (_measure(runner, case, calm[case.parts[0].shape.rig], seed) for seed in seeds)
        try:
            return await asyncio.gather(*each)
        except HarnessError as error:
            say(f"SKIPPED {case.name}: {error}")
            return []

    async with asyncio.TaskGroup() as group:
        tasks = {case: group.create_task(measure(case)) for case in chosen}
    results = {case: task.result() for case, task in tasks.items()}
    for case, runs in results.items():
        for run in runs:
            print(_lines(case, run))
    by_name = {case.name: runs for case, runs in results.items()}
    skipped = [name for name, runs in by_name.items() if not runs]
    print(json.dumps({**worst(results), "skipped": skipped, "cases": by_name}))


def worst(results: dict[Case, list[Json]]) -> Json:
    """None for a figure that none of these cases counts towards."""
    return {
        key: pick(
            (run[key] for case, runs in results.items() if key in case.headline for run in runs),
            default=None,
        )
        for key, pick in _WORST.items()
    }


def judge(case: Case, first: Account, second: Account) -> Json:
    accounts = {part.name: each for part, each in zip(case.parts, (first, second), strict=True)}
    figures: Json = {}
    if case.protected:
        figures["top_on_time"] = first.on_time(case.protected)
        figures["top_refused"] = first.refused(case.protected)
        figures["leftover_used"] = leftover_used(first, second, case.steady)
    else:
        used = {name: account.used(case.steady) for name, account in accounts.items()}
        figures["share_error"] = share_error(used, {part.name: part.weight for part in case.parts})
    if case.alone:
        figures["alone_used"] = second.used(case.alone)
        figures["settle_seconds"] = first.settle_seconds((case.alone[1], case.steady[1]))
    return figures | {"steady": {name: a.summary(case.steady) for name, a in accounts.items()}}


async def _measure(runner: cells.Runner, case: Case, calm: Part, seed: int) -> Json:
    found = await asyncio.gather(*(capacity(runner, part.shape) for part in case.parts))
    rates = [each.rate for each in found]
    senders = tuple(
        part.sender(rate, case.steady[1], seed)
        for part, rate in zip(case.parts, rates, strict=True)
    )
    measurement = None if case.new_graph else await _measurement(runner, calm)
    cell = ClassReplay(case.name, senders, _SOURCE, measurement, seed)
    run, ceiling = await asyncio.gather(
        runner.result(cell, jobs=case.parts[0].shape.rig.frontends),
        _ceiling(runner, case, senders[0], rates[0], seed),
    )
    first, second = (
        Account(run["classes"][sender.name], sender.workload.rig.objective, rate)
        for sender, rate in zip(senders, rates, strict=True)
    )
    every = [*first.requests, *second.requests]
    # The requests of a clump wait for each other to be sent.
    lag = lag_p99([request for request in every if request["at"] > senders[1].begins + 1])
    if lag > STARVED_LAG_SECONDS:
        say(f"STARVED {cell}: requests were sent {lag:.3f} s late")
    return {
        "seed": seed,
        **judge(case, first, second),
        "ceiling": ceiling,
        "capacities": {p.shape.name: vars(each) for p, each in zip(case.parts, found, strict=True)},
        "prefill_rate": measurement and measurement.prefill_rate,
        "failed": sum(request["outcome"] == "failed" for request in every),
        "worker_restarts": run["worker_restarts"],
        "lag_p99": lag,
        "file": str(cells.result_file(cell)),
    }


async def _measurement(runner: cells.Runner, calm: Part) -> Measurement:
    rate = (await capacity(runner, calm.shape)).rate
    cell = Measuring(calm.sender(rate, _CALM_SECONDS, seed=0).workload, MEASURING)
    if found := (await runner.result(cell, keep=True))["measurement"]:
        return Measurement(*found)
    runner.forget(cell)
    raise HarnessError(f"Live measured no prefill rate on {calm.shape.rig.name}")


async def _ceiling(
    runner: cells.Runner, case: Case, sender: Sender, rate: float, seed: int
) -> float | None:
    """`top_on_time` of the same requests alone, with no protection."""
    if not case.protected:
        return None
    run = await unstarved(runner, Replay(sender.workload, {}, seed), sender.workload.rig)
    start, end = (at - sender.begins for at in case.protected)
    return Account(run["requests"], sender.workload.rig.objective, rate).on_time((start, end))


def _lines(case: Case, run: Json) -> str:
    """Figures in brackets do not count towards the last line's."""
    figures = [
        f"{key} {run[key]:.3g}" if key in case.headline else f"({key} {run[key]:.3g})"
        for key in (*_WORST, "ceiling")
        if run.get(key) is not None
    ]
    classes = [
        f"    {name:6} offered {each['offered']} ({each['load']:.0%} of the pool), "
        f"refused {each['refused']}, completed {each['completed']} ({each['used']:.0%}), "
        f"on time {each['on_time']} ({each['used_on_time']:.0%})"
        for name, each in run["steady"].items()
    ]
    title = f"{case.name}, seed {run['seed']}: {'  '.join(figures)}"
    return "\n".join([title, *classes, f"    {run['file']}"])
