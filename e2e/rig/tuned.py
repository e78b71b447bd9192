"""One run of a rig under the tuner, from the runtime's defaults.

The DGD and the policy go through the operator's own reader, planner, observer and decision. Only
the kubelet's part is played here: a pool whose variables change gets new processes.
"""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from dgd_admission.admission.plan import Plan, make_plan
from dgd_admission.api.names import (
    DYNAMO_COMPONENT_LABEL,
    GRAPH_LABEL,
    POLICY_API_VERSION,
    POLICY_KIND,
    Json,
)
from dgd_admission.api.parse import parse_policy
from dgd_admission.api.tuning_status import TuningReason
from dgd_admission.clients.prometheus import Prometheus
from dgd_admission.clients.prometheus_settings import PrometheusSettings
from dgd_admission.controller.tuner.evaluation import evaluate
from dgd_admission.graph.read import read_graph
from e2e.rig.fixed import MEASURE_SECONDS, WARM_UP_SECONDS
from e2e.rig.graph import RunningGraph, component, worker_args
from e2e.rig.processes import MODEL_NAME, Processes
from e2e.rig.rigs import Rig
from e2e.rig.scraper import NAMESPACE, Scraper
from e2e.rig.traffic import Load, Traffic

COOLDOWN_SECONDS = 60
_LOOK_SECONDS = COOLDOWN_SECONDS / 4
_SCRAPE_SECONDS = 5
_QUIET_SECONDS = 2.5 * COOLDOWN_SECONDS
"""With no step for this long, the tuner has settled."""
_PATIENCE_SECONDS = 15 * COOLDOWN_SECONDS
_CALM_SHARE = 0.7
_CALM_SECONDS = 180


@dataclass(frozen=True)
class Tuned:
    rig: Rig
    migration_limit: int
    source: str
    """A fingerprint of the tuner's code, so that no result outlives it."""
    seed: int = 0
    calm: bool = False
    """Whether to measure the tuned limits below capacity too."""
    then: Traffic | None = None
    """Traffic of another shape, to which the tuner must adapt afterwards."""

    async def run(self, processes: Processes) -> Json:
        rig, graph, scraper = self.rig, RunningGraph(self.rig, processes), Scraper(processes)
        await graph.start({}, self.migration_limit)
        await scraper.start(_SCRAPE_SECONDS)
        loop = _Loop(graph, scraper)
        async with (
            Load(graph.frontend.url, MODEL_NAME, rig.traffic, self.seed) as load,
            asyncio.TaskGroup() as tasks,
        ):
            tuning = tasks.create_task(loop.run())
            result = await loop.settle(load)
            if self.calm:
                load.traffic = replace(rig.traffic, rate=_CALM_SHARE * rig.capacity)
                await asyncio.sleep(WARM_UP_SECONDS)
                result["calm"] = await load.measure(_CALM_SECONDS, rig.objective)
                result["calm"]["restarts"] = loop.restarts.total()
            if self.then:
                load.traffic = self.then
                result["then"] = await loop.settle(load)
            tuning.cancel()
        return {**result, "journal": loop.journal}


class _Loop:
    def __init__(self, graph: RunningGraph, scraper: Scraper) -> None:
        self.restarts: Counter[str] = Counter()
        self.journal: list[Json] = []
        self._graph, self._scraper = graph, scraper
        self._annotations: dict[str, str] = {}
        self._envs: dict[str, dict[str, str]] = {pool.role: {} for pool in graph.rig.pools}
        self._started = self._changed = time.monotonic()

    async def run(self) -> None:
        prometheus = Prometheus(PrometheusSettings(self._scraper.url))
        while True:
            self._scraper.scrape(pod for pods in self._graph.pods.values() for pod in pods)
            await asyncio.sleep(_LOOK_SECONDS)
            decision = await evaluate(
                prometheus, self._plan(), self._pods(), datetime.now(UTC), may_apply=True
            )
            report = decision.report.model_dump(mode="json", exclude_none=True)
            self.journal.append({"at": round(time.monotonic() - self._started), **report})
            if decision.report.reason.needs_attention:
                raise RuntimeError(decision.report.message)
            if decision.report.reason in (TuningReason.APPLIED, TuningReason.UNDONE):
                self._changed = time.monotonic()
            merged = {**self._annotations, **decision.annotations}
            self._annotations = {key: text for key, text in merged.items() if text is not None}
            await self._roll()

    async def settle(self, load: Load) -> Json:
        """Measures once the tuner has left the limits alone for a while, or will not."""
        start = self._changed = time.monotonic()
        while True:
            wait = self._changed + _QUIET_SECONDS - MEASURE_SECONDS - time.monotonic()
            await asyncio.sleep(wait)
            changed = self._changed
            result = await load.measure(MEASURE_SECONDS, self._graph.rig.objective)
            settled = changed == self._changed and time.monotonic() - changed >= _QUIET_SECONDS
            if settled or time.monotonic() - start > _PATIENCE_SECONDS:
                break
        restarts, self.restarts = self.restarts, Counter()
        limits = {role: list(env.values()) for role, env in self._envs.items()}
        return {**result, "settled": settled, "restarts": dict(restarts), "limits": limits}

    async def _roll(self) -> None:
        for pool, workers in zip(self._plan().pools, self._graph.rig.pools, strict=True):
            env = {name: str(value) for name, value in pool.injections[0].env.items()}
            if env != self._envs[workers.role]:
                self._envs[workers.role] = env
                self.restarts[workers.role] += 1
                await self._graph.replace(workers, env)

    def _plan(self) -> Plan:
        rig = self._graph.rig
        frontend = ["-m", "dynamo.frontend", "--router-mode", rig.router]
        components = [component("frontend", "frontend", frontend, 1)]
        components += [
            component(pool.role, "worker", worker_args(pool), pool.replicas) for pool in rig.pools
        ]
        metadata = {"name": "rig", "namespace": NAMESPACE}
        dgd = {
            "metadata": {**metadata, "annotations": self._annotations},
            "spec": {"components": components},
        }
        tuning = {
            "mode": "Apply",
            "ttft": f"{rig.objective.ttft}s",
            "itl": f"{rig.objective.itl}s",
            "cooldown": f"{COOLDOWN_SECONDS}s",
        }
        policy = {
            "apiVersion": POLICY_API_VERSION,
            "kind": POLICY_KIND,
            "metadata": metadata,
            "spec": {"target": {"name": "rig"}, "tuning": tuning},
        }
        return make_plan(read_graph(dgd), parse_policy(policy))

    def _pods(self) -> list[Json]:
        return [
            {
                "metadata": {
                    "name": pod.name,
                    "labels": {DYNAMO_COMPONENT_LABEL: name, GRAPH_LABEL: "rig"},
                },
                "status": {"conditions": [_ready(pod.ready_at)]},
            }
            for name, pods in self._graph.pods.items()
            for pod in pods
        ]


def _ready(since: float) -> Json:
    moment = datetime.fromtimestamp(since, UTC).isoformat()
    return {"type": "Ready", "status": "True", "lastTransitionTime": moment}
