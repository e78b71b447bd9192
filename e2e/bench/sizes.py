"""Live with the router's file, under the default token budget and the one that it advises."""

import argparse
import asyncio
import json

from dgd_admission.api.names import Json
from e2e.bench import live, live_vllm
from e2e.host.commands import say
from e2e.rig import cells, graph, guard, workloads
from e2e.rig.replay import Replay
from e2e.rig.score import score
from e2e.rig.size_contest import SizeContest
from e2e.rig.traces import TRACES
from e2e.rig.workloads import Workload

MOONCAKE = (workloads.CONVERSATION, workloads.SYNTHETIC)
USUAL = (*MOONCAKE, workloads.AZURE, workloads.AZURE_DISAGGREGATED)
SWEEPS = live.SWEEPS | live_vllm.SWEEPS
_WORST = {"ratio": min, "token_ratio": min, "on_time": min, "calm_ratio": min, "failed": max}


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [workload.name for workload in SWEEPS]
    parser.add_argument("--workload", action="append", choices=names, help="only this; repeatable")
    parser.add_argument("--seeds", type=int, default=3, help="runs of Live and of the best limits")
    parser.add_argument("--queue", type=int, default=0, help="let so many of each size wait")
    cells.add_arguments(parser)
    args = parser.parse_args()
    chosen = [w for w in SWEEPS if w.name in args.workload] if args.workload else USUAL
    contest = SizeContest(cells.Runner(args.jobs, args.resume), range(args.seeds), args.queue)
    guard.install()
    if skipped := [workload.name for workload in chosen if not workload.available]:
        say(f"SKIPPED {', '.join(skipped)}: their traces are not in {TRACES}")
    chosen = [workload for workload in chosen if workload.available]
    for pool in (pool for workload in chosen for pool in workload.rig.pools):
        graph.install(pool)
    measured = await asyncio.gather(*(_measure(contest, workload) for workload in chosen))
    results = {workload.name: result for workload, result in zip(chosen, measured, strict=True)}
    for name, result in results.items():
        for variant in filter(result.__contains__, ("default", "advised", "header")):
            figures = "  ".join(f"{key} {result[variant][key]:.3g}" for key in _WORST)
            print(f"{name:20} {variant:8} {[r['met'] for r in result[variant]['runs']]}  {figures}")
        print(f"{name:20} advised budget {result['budget']}, beside a clump {result['clump']}")
    worst = {
        key: pick((result["advised"][key] for result in measured), default=None)
        for key, pick in _WORST.items()
    }
    clump = min((result["clump"]["on_time"] for result in measured), default=None)
    print(json.dumps({**worst, "clump_on_time": clump, "skipped": skipped, "workloads": results}))


async def _measure(contest: SizeContest, workload: Workload) -> Json:
    result, clump = await asyncio.gather(
        contest.measure(workload, SWEEPS[workload], by_header=workload in MOONCAKE),
        _beside_a_clump(contest, workload),
    )
    return result | {"clump": clump}


async def _beside_a_clump(contest: SizeContest, workload: Workload) -> Json:
    """What becomes of the calm requests in the 25 s after a clump."""
    if budget := await contest.advised_budget(workload):
        workload = workload.with_token_budget(budget)
    clumped = workloads.with_clump(workload)
    ours, theirs = await asyncio.gather(
        asyncio.gather(*(contest.run(clumped, seed, like=workload) for seed in contest.seeds)),
        asyncio.gather(
            *(
                contest.runner.result(Replay(clumped, {}, seed, calm_only=True), keep=True)
                for seed in contest.seeds
            )
        ),
    )
    (_, clump, after), (*_, alone) = (
        zip(*(score(clumped, run["requests"])["phases"] for run in runs), strict=True)
        for runs in (ours, theirs)
    )
    met, sent = sum(p["met"] for p in after), sum(sum(p.values()) for p in after)
    return {
        "on_time": met / sent,
        "on_time_with_no_clump": sum(phase["met"] for phase in alone) / sent,
        "let_in": [phase["met"] + phase["late"] for phase in clump],
    }


if __name__ == "__main__":
    asyncio.run(main())
