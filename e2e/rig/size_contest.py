"""Sets Live, with the router's file and the token budget that it advises, against fixed limits."""

import asyncio
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from dgd_admission.admission.objectives import DEFAULT_PERCENTILE
from dgd_admission.api.names import Json
from dgd_admission.shedding.sizing import Measurement
from e2e.host.cache import fingerprint
from e2e.rig import cells
from e2e.rig.by_size import Measuring, SizedReplay
from e2e.rig.contest import PACKAGE, SOURCE, best_fixed, total
from e2e.rig.replay import LiveReplay, Replay
from e2e.rig.score import calm_ratio, score
from e2e.rig.sweep import Limits
from e2e.rig.workloads import Workload

MEASURING = fingerprint(PACKAGE / "shedding" / "rate.py", PACKAGE / "shedding" / "sizing.py")
_JOBS_OF_TEXT = 3
"""A frontend tokenizes every prompt, also those that it refuses."""
SIZED = SOURCE + fingerprint(PACKAGE / "admission" / "sizes.py")


@dataclass(frozen=True)
class SizeContest:
    runner: cells.Runner
    seeds: range
    queue: int = 0

    async def measure(self, workload: Workload, sweep: list[Limits], by_header: bool) -> Json:
        """By variant. All are set against the best fixed limits under either budget."""
        budget = await self.advised_budget(workload)
        advised = workload.with_token_budget(budget) if budget else workload
        variants = {"default": (workload, False), "advised": (advised, False)}
        if by_header:
            variants["header"] = advised, True
        rivals, results = await asyncio.gather(
            asyncio.gather(*(self._fixed(each, sweep) for each in (workload, advised))),
            asyncio.gather(*(self._live(*variant) for variant in variants.values())),
        )
        rival = max(rivals, key=lambda each: total(each["runs"], "met"))
        for result in results:
            for figure, key in (("ratio", "met"), ("token_ratio", "met_prompt_tokens")):
                result[figure] = total(result["runs"], key) / total(rival["runs"], key)
        return {"budget": budget, "fixed": rivals, **dict(zip(variants, results, strict=True))}

    async def advised_budget(self, workload: Workload) -> int | None:
        """What the status of a new graph says at the workload's end, for the median seed."""
        cold = (self.runner.result(LiveReplay(workload, SOURCE, seed)) for seed in self.seeds)
        advice = [run["journal"][-1]["advice"] for run in await asyncio.gather(*cold)]
        return statistics.median_high(each[0] if each else 0 for each in advice) or None

    async def run(
        self,
        workload: Workload,
        seed: int,
        by_header: bool = False,
        like: Workload | None = None,
        percentile: float = DEFAULT_PERCENTILE,
    ) -> Json:
        """The rate is measured on the calm of `like`. With no rate there is no file."""
        measuring = Measuring(like or workload, MEASURING, seed, by_header)
        measured = await self.runner.result(measuring, keep=True)
        cell: cells.Cell = LiveReplay(workload, SOURCE, seed, percentile)
        if found := measured["measurement"]:
            cell = SizedReplay(
                workload, SIZED, Measurement(*found), seed, by_header, self.queue, percentile
            )
        jobs = _JOBS_OF_TEXT if by_header else 1
        return await self.runner.result(cell, jobs=jobs) | {"measured": measured}

    async def _live(self, workload: Workload, by_header: bool) -> Json:
        calm = (Replay(workload, {}, seed, calm_only=True) for seed in self.seeds)
        runs, unprotected = await asyncio.gather(
            asyncio.gather(*(self.run(workload, seed, by_header) for seed in self.seeds)),
            asyncio.gather(*(self.runner.result(cell, keep=True) for cell in calm)),
        )
        ours = _scores(workload, runs)
        return {
            "on_time": min(run["on_time"] for run in ours),
            "calm_ratio": calm_ratio(ours, [score(workload, r["requests"]) for r in unprotected]),
            "first_settle_seconds": max(run["first_settle_seconds"] for run in ours),
            "failed": total(ours, "failed"),
            "worker_restarts": total(runs, "worker_restarts"),
            "measured": [[run["measured"][k] for k in ("measurement", "seconds")] for run in runs],
            "runs": ours,
        }

    async def _fixed(self, workload: Workload, sweep: list[Limits]) -> Json:
        limits, runs, swept = await best_fixed(self.runner, workload, sweep, self.seeds)
        return {"limits": limits, "runs": _scores(workload, runs), "sweep": swept}


def _scores(workload: Workload, runs: Sequence[Json]) -> list[Json]:
    """`runs` has one run for each seed, from 0 on."""
    goal, scores = workload.rig.objective, []
    for seed, run in enumerate(runs):
        pairs = zip(workload.arrivals(seed), run["requests"], strict=True)
        met = (a for a, r in pairs if r["ttft"] <= goal.ttft and r["itl"] <= goal.itl)
        tokens = sum(arrival.input_tokens for arrival in met)
        scores.append(score(workload, run["requests"]) | {"met_prompt_tokens": tokens})
    return scores
