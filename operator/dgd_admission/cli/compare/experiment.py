"""Runs the load on a graph under each of the two settings, and records the results."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from dgd_admission.cli.compare.aiperf import Aiperf
from dgd_admission.cli.compare.arms import ArmSetting
from dgd_admission.cli.compare.override import PolicyOverride
from dgd_admission.cli.compare.pods import Pods, list_pods, wait_in_force
from dgd_admission.cli.compare.report import saturation
from dgd_admission.cli.compare.report.comparison import Comparison, LoadLevel, Side, run_order
from dgd_admission.cli.compare.report.figures import Run, ServerView, summarise
from dgd_admission.cli.compare.report.metrics import METRICS
from dgd_admission.cli.compare.server import server_view
from dgd_admission.cli.errors import CommandError
from dgd_admission.clients.prometheus import Prometheus, PrometheusError
from dgd_admission.graph.model import Graph

MIN_REQUESTS = 5
"""The fewest requests that the measured part of a run may have."""


@dataclass
class Experiment:
    graph: Graph
    settings: Mapping[Side, ArmSetting]
    report: Comparison
    override: PolicyOverride
    aiperf: Aiperf
    prometheus: Prometheus | None
    rollout_timeout: float
    log: Callable[[str], None]
    _side: Side | None = None
    _pods: Pods | None = None

    async def run(self, repeats: int, fixed: float | None, saturated_at: float | None) -> None:
        await self._switch("a")
        rates = saturation.loads(saturated_at or await self._find_saturation(fixed), fixed)
        loads = self.report.loads = [LoadLevel(name, rate) for name, rate in rates.items()]
        steps = [(side, repeat, load) for side, repeat in run_order(repeats) for load in loads]
        for number, (side, repeat, load) in enumerate(steps, 1):
            await self._switch(side)
            self.log(f"[{number}/{len(steps)}] {side.upper()}, repeat {repeat + 1}: {load.title}")
            load.runs[side].append(await self._measure(load.rate, repeat))

    async def _switch(self, side: Side) -> None:
        if side == self._side:
            return
        self.log(f"Switching to {side.upper()} ({self.settings[side].arm.name})")
        await self.override.set(self.settings[side].spec)
        status, pods = await wait_in_force(
            self.override, self.graph, self.rollout_timeout, self.log
        )
        self.report.notes += (
            f"The limits of {pool.component} were not confirmed: {pool.in_force.message}"
            for pool in status.pools
            if pool.in_force.status != "True"
        )
        if self._pods and (unfair := pods.differs_from(self._pods)):
            raise CommandError(f"the two arms cannot be compared: {unfair}")
        self._side, self._pods, self.report.images = side, pods, pods.images

    async def _find_saturation(self, fixed: float | None) -> float:
        workload, shares = self.report.workload, dict[float, float]()
        first = max(fixed or 1, 4 * MIN_REQUESTS / workload.duration)
        while (rate := saturation.next_probe(shares, first)) is not None:
            self.log(f"Looking for the saturation of A: {rate:g} req/s")
            run = await self._measure(rate, repeat=-1)
            if run.masked:
                raise CommandError(f"the client saturated before the server did: {run.masked}")
            shares[rate] = run.figures["withinObjective"] or 0
        if found := saturation.saturation(shares):
            return found
        raise CommandError(
            f"A did not go from meeting the objective to missing it between {min(shares):g} and "
            f"{max(shares):g} req/s; check --ttft and --itl, or give --saturation"
        )

    async def _measure(self, rate: float, repeat: int) -> Run:
        workload = self.report.workload
        started, requests = await self.aiperf.send(workload, workload.arrivals(rate, repeat))
        await self.override.policy()
        pods = await list_pods(self.override.api, self.graph)
        if self._pods and (unfair := pods.differs_from(self._pods)):
            raise CommandError(f"the graph changed during a run: {unfair}")
        if pods != self._pods:
            self.report.notes.append(f"A pod restarted during a run at {rate:g} req/s.")
            self._pods = pods
        view = await self._server_view(pods, started + workload.warmup + workload.duration)
        run = summarise(requests, workload, view)
        goodput, rejected = (METRICS[key].show(run.figures[key]) for key in ("goodput", "rejected"))
        self.log(f"  goodput {goodput} req/s, {rejected}% rejected")
        if run.masked:
            self.log(f"  the client masks the server: {run.masked}")
        return run

    async def _server_view(self, pods: Pods, end: float) -> ServerView:
        if self.prometheus is None:
            self.report.notes.append("Queue delay, KV use and GPU use need --prometheus-url.")
            return ServerView()
        seconds = round(self.report.workload.duration)
        try:
            return await server_view(self.prometheus, self.graph, pods, end, seconds)
        except PrometheusError as error:
            self.report.notes.append(f"Some estimates are missing. {error}")
            return ServerView()
