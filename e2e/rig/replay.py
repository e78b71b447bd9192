"""One run of a workload on real Dynamo, with fixed gate limits or under the live loop."""

import asyncio
import contextlib
import itertools
import os
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass

from yarl import URL

from dgd_admission.admission.live import KV_ROUTER
from dgd_admission.api.live_status import Thresholds
from dgd_admission.api.names import Json
from dgd_admission.clients.frontend import Frontends
from dgd_admission.controller.shedder.graph import TICK_SECONDS, Frontend, GraphShedder, Target
from dgd_admission.shedding import memory
from dgd_admission.shedding.law import Objective
from dgd_admission.shedding.reading import Layout
from e2e.rig.fixed import gate_variables
from e2e.rig.graph import RunningGraph
from e2e.rig.processes import MODEL_NAME, Processes, answers
from e2e.rig.rigs import Rig
from e2e.rig.traffic import Client
from e2e.rig.workloads import Workload


@dataclass(frozen=True)
class Replay:
    workload: Workload
    limits: Mapping[str, tuple[int, int]]
    """The request and queue limit by role. A pool that is left out has the runtime's defaults."""
    seed: int = 0
    turn: int = 0
    """Tells a second run from the first, whose result may be kept."""

    def __str__(self) -> str:
        return f"{self.workload.name} with {self.limits or 'the defaults'}, seed {self.seed}"

    async def run(self, processes: Processes) -> Json:
        graph = RunningGraph(self.workload.rig, processes)
        await graph.start(gate_variables(self.limits), migration_limit=0)
        return await replay(self.workload, self.seed, [graph.frontend.url])


@dataclass(frozen=True)
class LiveReplay:
    """The operator's own loop, which starts with nothing learned, and the gate's defaults."""

    workload: Workload
    source: str
    """A fingerprint of the loop's code, so that no result outlives it."""
    seed: int = 0
    frontends: int = 1

    def __str__(self) -> str:
        return f"{self.workload.name} under Live, seed {self.seed}"

    async def run(self, processes: Processes) -> Json:
        graph = RunningGraph(self.workload.rig, processes)
        frontends = [await processes.frontend([], KV_ROUTER) for _ in range(self.frontends)]
        graph.frontend = frontends[0]
        await graph.start_workers({})
        for frontend in frontends:
            await answers(f"{frontend.url}/v1/models", f'"{MODEL_NAME}"')
        urls = [frontend.url for frontend in frontends]
        async with shedding(self.workload.rig, urls) as journal:
            result = await replay(self.workload, self.seed, urls)
        workers = [pod for pods in graph.workers.values() for pod in pods]
        ended = sum(pod.process.poll() is not None for pod in workers)
        return {**result, "worker_restarts": ended, "journal": journal}


@contextlib.asynccontextmanager
async def shedding(
    rig: Rig, urls: Sequence[str], model: str = MODEL_NAME
) -> AsyncIterator[list[Json]]:
    """Runs the operator's loop on these frontends. The list gains its report at each tick."""
    journal: list[Json] = []
    prefill = sum(pool.replicas for pool in rig.pools if pool.role == "prefill")
    target = Target(
        Objective(rig.objective.ttft, rig.objective.itl),
        tuple(Frontend(url, URL(url)) for url in urls),
        Layout(sum(pool.replicas for pool in rig.pools) - prefill, prefill),
    )

    async def record(frontend: Frontend, original: Mapping[str, Thresholds]) -> None:
        """These frontends end with the run, so nothing is ever given back."""

    async def loop(shedder: GraphShedder) -> None:
        start = time.monotonic()
        while True:
            now = time.monotonic()
            await shedder.tick(target, now)
            if state := shedder.states.get(model):
                report = memory.report(model, state).model_dump(exclude_none=True)
                journal.append({"at": now - start, "troubles": shedder.troubles, **report})
            await asyncio.sleep(now + TICK_SECONDS - time.monotonic())

    async with Frontends() as client, asyncio.TaskGroup() as tasks:
        running = tasks.create_task(loop(GraphShedder(client, record)))
        yield journal
        running.cancel()


async def replay(
    workload: Workload, seed: int, urls: Sequence[str], model: str = MODEL_NAME
) -> Json:
    """Sends the arrivals to these frontends in turn, and returns the fate of each."""
    arrivals, objective = workload.arrivals(seed), workload.rig.objective
    async with Client(model, seed) as client:
        start = time.monotonic()
        for arrival, url in zip(arrivals, itertools.cycle(urls)):
            prompt = client.prompt(arrival.input_tokens)
            await client.send_at(start + arrival.at, url, prompt, arrival.output_tokens)
        # Whatever is still open after this has missed the objective.
        end = max(a.at + objective.ttft + objective.itl * a.output_tokens for a in arrivals)
        await asyncio.sleep(start + end - time.monotonic())
    return {
        "requests": [
            {"at": r.due - start, "outcome": r.outcome, "ttft": r.ttft, "itl": r.itl, "lag": r.lag}
            for r in client.requests
        ],
        "load_average": os.getloadavg()[1],
    }
