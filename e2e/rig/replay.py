"""One run of a workload on real Dynamo, with fixed gate limits or under the live loop."""

import asyncio
import contextlib
import functools
import itertools
import os
import signal
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass

from yarl import URL

from dgd_admission.admission.buckets import bucket_variables
from dgd_admission.admission.live import EVICTION, KV_ROUTER
from dgd_admission.admission.objectives import DEFAULT_PERCENTILE, GraphClass, Objective, Objectives
from dgd_admission.api.live_status import Thresholds
from dgd_admission.api.names import Json
from dgd_admission.clients.frontend import FrontendClient
from dgd_admission.controller.shedder.graph import TICK_SECONDS, GraphShedder, TickInputs
from dgd_admission.controller.shedder.link import Frontend
from dgd_admission.shedding import figures, report, sizing
from dgd_admission.shedding.ledger import Outcomes
from dgd_admission.shedding.reading import PoolLayout
from e2e.host.commands import HarnessError
from e2e.rig.fixed import gate_variables
from e2e.rig.graph import Env, RunningGraph
from e2e.rig.processes import MODEL_NAME, Pod, Processes, answers
from e2e.rig.rigs import Rig
from e2e.rig.traffic import Client
from e2e.rig.workloads import Workload

_FIRST_REQUEST_SECONDS = 1.0


def live_frontend(rig: Rig) -> dict[str, str]:
    """The variables that Live gives a new frontend."""
    return KV_ROUTER | EVICTION | bucket_variables(Objective(rig.objective.ttft, rig.objective.itl))


@dataclass(frozen=True)
class Replay:
    workload: Workload
    limits: Mapping[str, tuple[int, int]]
    """The request and queue limit by role. A pool that is left out has the runtime's defaults."""
    seed: int = 0
    calm_only: bool = False
    """Leaves out the arrivals of every overload."""

    def __str__(self) -> str:
        what = "only the calm of " * self.calm_only + self.workload.name
        return f"{what} with {self.limits or 'the defaults'}, seed {self.seed}"

    async def run(self, processes: Processes) -> Json:
        rig = self.workload.rig
        router = KV_ROUTER if rig.router == "kv" else {}
        workers, frontends = await start(rig, processes, router, gate_variables(self.limits))
        urls = [frontend.url for frontend in frontends]
        await slow_first_request(workers, urls[0])
        return await replay(self.workload, self.seed, urls, calm_only=self.calm_only)


@dataclass(frozen=True)
class LiveReplay:
    """The operator's own loop, which starts with nothing learned, and the gate's defaults."""

    workload: Workload
    source: str
    """A fingerprint of the loop's code, so that no result outlives it."""
    seed: int = 0
    percentile: float = DEFAULT_PERCENTILE

    def __str__(self) -> str:
        return f"{self.workload.name} under Live at {self.percentile:g}%, seed {self.seed}"

    async def run(self, processes: Processes) -> Json:
        rig = self.workload.rig
        workers, frontends = await start(rig, processes, live_frontend(rig), {})
        urls = [frontend.url for frontend in frontends]
        return await under_live(self.workload, self.seed, workers, urls, percentile=self.percentile)


async def under_live(
    workload: Workload,
    seed: int,
    workers: Sequence[Pod],
    urls: Sequence[str],
    guards: Sequence[str] = (),
    words: Mapping[int, str] = {},
    percentile: float = DEFAULT_PERCENTILE,
) -> Json:
    """`guards` has the admin port of each of `urls`, where those are guards."""
    async with shedding(workload.rig, urls, guards=guards, percentile=percentile) as journal:
        await slow_first_request(workers, urls[0])
        before = len(journal)
        result = await replay(workload, seed, urls, words=words)
        await asyncio.sleep(2 * TICK_SECONDS)  # The loop counts the last requests.
    counted = sum((Counter(entry["counted"]) for entry in journal[before:]), Counter[str]())
    ended = sum(pod.process.poll() is not None for pod in workers)
    return {**result, "worker_restarts": ended, "journal": journal, "counted": counted}


async def start(
    rig: Rig, processes: Processes, router: Env, gates: Mapping[str, Env]
) -> tuple[list[Pod], list[Pod]]:
    """Returns the workers and the frontends, once each frontend serves the model."""
    graph = RunningGraph(rig, processes)
    frontends = [await processes.frontend([], router) for _ in range(rig.frontends)]
    graph.frontend = frontends[0]
    await graph.start_workers(gates)
    for frontend in frontends:
        await answers(f"{frontend.url}/v1/models", f'"{MODEL_NAME}"')
    return [pod for pods in graph.workers.values() for pod in pods], frontends


async def slow_first_request(workers: Sequence[Pod], url: str) -> None:
    """A new engine is slow to answer, so the workers are stopped while a small request waits."""
    await asyncio.sleep(2 * TICK_SECONDS)  # The loop has read the frontends by then.
    async with Client(MODEL_NAME, seed=2**32) as client:
        for pod in workers:
            pod.process.send_signal(signal.SIGSTOP)
        await client.send_at(time.monotonic(), url, client.prompt(32), 8)
        await asyncio.sleep(_FIRST_REQUEST_SECONDS)
        for pod in workers:
            pod.process.send_signal(signal.SIGCONT)
        await client.wait(time.monotonic() + 120)
    await asyncio.sleep(2 * TICK_SECONDS)


@contextlib.asynccontextmanager
async def shedding(
    rig: Rig,
    urls: Sequence[str],
    model: str = MODEL_NAME,
    guards: Sequence[str] = (),
    classes: tuple[GraphClass, ...] = (),
    percentile: float = DEFAULT_PERCENTILE,
) -> AsyncIterator[list[Json]]:
    """Runs the operator's loop on these frontends. The list gains its report at each tick.

    A class names its frontends by their URLs.
    """
    journal: list[Json] = []
    prefill = sum(pool.replicas for pool in rig.pools if pool.role == "prefill")
    objectives = Objectives(
        Objective(rig.objective.ttft, rig.objective.itl), {}, classes, percentile
    )
    target = TickInputs(
        objectives,
        tuple(
            Frontend(
                url,
                URL(url),
                admin_url=URL(admin) if admin else None,
                class_name=objectives.class_of(url),
            )
            for url, admin in itertools.zip_longest(urls, guards)
        ),
        PoolLayout(sum(pool.replicas for pool in rig.pools) - prefill, prefill),
        by_header=bool(guards),
    )

    async def record(frontend: Frontend, original: Mapping[str, Thresholds]) -> None:
        """These frontends end with the run, so nothing is ever given back."""

    async def loop(shedder: GraphShedder) -> None:
        began = time.monotonic()
        while True:
            now = time.monotonic()
            await shedder.tick(target, now)
            if failures := [h.failure for h in shedder.health.values() if h.failure]:
                raise HarnessError(f"the law fails with {failures[0]}")
            if state := shedder.states.get(model):
                health, claims = (
                    shedder.health[model],
                    report.class_states_of(model, objectives, state),
                )
                status = figures.model_of(model, state, health, claims)
                latest = (ledger.latest for ledger in health.ledgers.values())
                counted = functools.reduce(Outcomes.plus, latest)._asdict()
                due = sizing.due(None, shedder.states, now, target.by_header)
                sequences = state.estimate.last.pool.sequences if state.estimate.last else 1
                advice = state.estimate.advised_budget(
                    rig.objective.itl, round(min(sequences, 2**20))
                )
                notes: Json = {"troubles": shedder.troubles, "due": due, "advice": advice}
                caution = state.estimate.caution
                notes |= {"counted": counted, "caution": [caution.ttft, caution.itl]}
                journal.append({"at": now - began, **notes, **status.model_dump(exclude_none=True)})
            await asyncio.sleep(now + TICK_SECONDS - time.monotonic())

    async with FrontendClient() as client, asyncio.TaskGroup() as tasks:
        running = tasks.create_task(loop(GraphShedder(client, record)))
        yield journal
        running.cancel()


async def replay(
    workload: Workload,
    seed: int,
    urls: Sequence[str],
    model: str = MODEL_NAME,
    calm_only: bool = False,
    words: Mapping[int, str] = {},
) -> Json:
    """Sends the arrivals to these frontends in turn, and returns the fate of each."""
    arrivals, objective = workload.arrivals(seed, calm_only), workload.rig.objective
    async with Client(model, seed, words=words) as client:
        began = time.monotonic()
        for arrival, url in zip(arrivals, itertools.cycle(urls)):
            prompt = client.prompt(arrival.input_tokens, arrival.blocks)
            await client.send_at(began + arrival.at, url, prompt, arrival.output_tokens)
        # Whatever is still open after this has missed the objective.
        end = max(a.at + objective.ttft + objective.itl * a.output_tokens for a in arrivals)
        await client.wait(began + end)
    return {
        "requests": [
            {"at": r.due - began, "outcome": r.outcome, "ttft": r.ttft, "itl": r.itl, "lag": r.lag}
            for r in client.requests
        ],
        "load_average": os.getloadavg()[1],
    }
