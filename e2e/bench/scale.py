"""The operator's cost at 1,000 DGDs, on a real API server with no nodes.

The operator is a local process with the chart's RBAC and webhooks. Its CPU time and memory come
from the kernel, and writes are counted by the API server, so it reports nothing about itself.
"""

import argparse
import asyncio
import json
import os
import re
import statistics
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

from dgd_admission.api.names import Json
from dgd_admission.clients.kube.api import Api, connect
from dgd_admission.clients.kube.kinds import (
    CHILDREN,
    CLUSTER_POLICY,
    DEPLOYMENT,
    DGD,
    EVENT,
    POLICIES,
)
from e2e.bench import write_latency
from e2e.bench.write_latency import graph, in_parallel
from e2e.cluster.control_plane import ControlPlane, control_plane
from e2e.harness import graphs, metrics
from e2e.harness.local_operator import LocalOperator
from e2e.harness.release import released_source
from e2e.host.commands import HarnessError, say, step

NAMESPACE = "default"
RELEASE = "7f6e618"
LIMITS = {"prefill": {"requestLimit": 8}, "decode": {"maxNumActiveSeqs": 64}}
IDLE_SECONDS = 45
SOAK_ROUNDS = 4
EDITS = 20
_PROGRESS = "name[]=dgd_admission_reconciles_total&name[]=dgd_admission_queue_depth"


class Fleet:
    """DGDs of three components under one cluster policy, with a ceiling."""

    def __init__(self, plane: ControlPlane, operator: LocalOperator, api: Api, size: int) -> None:
        self.plane, self.operator, self.api = plane, operator, api
        self.names = [f"graph-{number}" for number in range(size)]

    async def create(self, **more: Json) -> None:
        spec = {"maximum": {"requestLimit": 256, "queueLimit": 512}, **LIMITS, **more}
        await self.api.create(graphs.cluster_policy("all", **spec))
        await self.each(lambda name: self.api.create(graph(NAMESPACE, name)))
        await self.settle()
        if (made := len(await self.api.list(DEPLOYMENT, NAMESPACE))) != 3 * len(self.names):
            raise HarnessError(f"{len(self.names)} graphs got {made} Deployments")

    async def each(self, write: Callable[[str], Awaitable[object]]) -> None:
        await in_parallel(4, write, self.names)

    async def settle(self, passes: int = 0) -> None:
        """Waits for that many passes, an empty queue, and a policy that counts every graph."""
        async with asyncio.timeout(1800):
            while True:
                page = self.operator.get(f"/metrics?{_PROGRESS}")
                policy = await self.api.get(CLUSTER_POLICY, None, "all") or {}
                counted = policy.get("status", {}).get("summary", {}).get("graphs", "")
                if (
                    metrics.total(page, "dgd_admission_reconciles_total", queue="graphs") >= passes
                    and not metrics.total(page, "dgd_admission_queue_depth")
                    and int(counted.rpartition("/")[2] or 0) >= len(self.names)
                ):
                    return
                await asyncio.sleep(1)

    def cpu_seconds(self) -> float:
        fields = self._proc("stat").rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self, field: str) -> float:
        [kibibytes] = re.findall(rf"{field}:\s+(\d+)", self._proc("status"))
        return round(int(kibibytes) * 1024 / 1e6, 1)

    def writes(self) -> int:
        """Requests to change a DGD, policy, workload or event, even ones that changed nothing."""
        kinds = (DGD, *POLICIES, EVENT, *CHILDREN)
        return metrics.writes(self.plane.kubectl, *(kind.plural for kind in kinds))

    async def edit_seconds(self, name: str) -> float:
        """From sending a new replica count to seeing it on the Deployment."""
        selector = graphs.selector(name, "decode")
        patch = [{"op": "replace", "path": "/spec/components/2/replicas", "value": 2}]
        [deployment] = await self.api.list(DEPLOYMENT, NAMESPACE, label_selector=selector)
        started = time.monotonic()
        await self.api.patch(DGD, NAMESPACE, name, patch)
        async with asyncio.timeout(60):
            while deployment["spec"]["replicas"] != 2:
                await asyncio.sleep(0.005)
                found = await self.api.get(DEPLOYMENT, NAMESPACE, deployment["metadata"]["name"])
                deployment = found or deployment
        return time.monotonic() - started

    async def soak(self) -> list[float]:
        """Memory after each round in which every graph is admitted, watched and reconciled."""
        resident = []
        for number in range(SOAK_ROUNDS):
            await self._annotate(str(number))
            await self.settle()
            resident.append(self.megabytes("VmRSS"))
        return resident

    async def _annotate(self, value: str) -> None:
        patch = {"metadata": {"annotations": {"round": value}}}
        await self.each(lambda name: self.api.patch(DGD, NAMESPACE, name, patch))

    def _proc(self, file: str) -> str:
        return Path(f"/proc/{self.operator.process.pid}/{file}").read_text()


async def first_settling(fleet: Fleet) -> Json:
    idle, started = fleet.cpu_seconds(), time.monotonic()
    with step(f"Creating {len(fleet.names)} DGDs through the webhook"):
        await fleet.create()
    cpu = fleet.cpu_seconds()
    return {
        "graphs": len(fleet.names),
        "cpu_seconds": cpu,
        "cpu_ms_per_graph": round(1000 * (cpu - idle) / len(fleet.names), 2),
        "peak_mb": fleet.megabytes("VmHWM"),
        "settle_seconds": round(time.monotonic() - started, 1),
    }


async def restart_and_idle(fleet: Fleet) -> Json:
    figures: Json = {}
    with step("Restarting the operator"):
        before = fleet.writes()
        fleet.operator.stop()
        fleet.operator.start(ping=False)  # The API server would count its dry run as a write.
        await fleet.settle(passes=len(fleet.names))
        figures["restart_cpu_seconds"] = fleet.cpu_seconds()
        figures["restart_peak_mb"] = fleet.megabytes("VmHWM")
        restarted = fleet.writes()
        figures["restart_writes"] = restarted - before
    with step(f"Idling for {IDLE_SECONDS} s"):
        cpu = fleet.cpu_seconds()
        await asyncio.sleep(IDLE_SECONDS)
        figures["idle_cpu_percent"] = round(100 * (fleet.cpu_seconds() - cpu) / IDLE_SECONDS, 1)
        figures["idle_writes"] = fleet.writes() - restarted
    return figures


async def under_change(fleet: Fleet) -> Json:
    figures: Json = {}
    with step("Scraping its metrics"):
        started = time.monotonic()
        figures["scrape_mb"] = round(len(fleet.operator.get("/metrics")) / 1e6, 2)
        figures["scrape_seconds"] = round(time.monotonic() - started, 2)
        policy = await fleet.api.get(CLUSTER_POLICY, None, "all") or {}
        figures["status_kb"] = round(len(json.dumps(policy["status"])) / 1e3)
    with step(f"Editing {EDITS} DGDs, one at a time"):
        edits = [await fleet.edit_seconds(name) for name in fleet.names[:EDITS]]
        figures["edit_seconds"] = round(statistics.median(edits), 3)
        figures["slowest_edit_seconds"] = round(max(edits), 3)
    with step(f"Soaking for {SOAK_ROUNDS} rounds"):
        figures["soak_mb"] = await fleet.soak()
    return figures


async def latency(fleet: Fleet) -> Json:
    with step("Timing writes with and without admission"):
        return await write_latency.measure(fleet.api, NAMESPACE, fleet.names, fleet.settle)


async def measure(
    size: int, stages: Iterable[Callable[[Fleet], Awaitable[Json]]], checkout: Path | None = None
) -> Json:
    figures: Json = {}
    with control_plane() as plane, LocalOperator(plane, checkout=checkout) as operator:
        async with connect(str(plane.kubeconfig)) as api:
            fleet = Fleet(plane, operator, api, size)
            for stage in stages:
                figures |= (found := await stage(fleet))
                say(f"    {found}")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=1000)
    parser.add_argument("--against", default=RELEASE, metavar="COMMIT", help="default: %(default)s")
    args = parser.parse_args()
    size = args.graphs
    with step(f"Measuring {args.against}"):
        released = asyncio.run(measure(size, [first_settling], released_source(args.against)))
    tenth = asyncio.run(measure(size // 10, [first_settling]))
    whole = asyncio.run(measure(size, [first_settling, restart_and_idle, under_change, latency]))
    linearity = round(whole["cpu_ms_per_graph"] / tenth["cpu_ms_per_graph"], 2)
    ratios = {
        "cost_per_graph_ratio": linearity,
        "cpu_to_release": round(whole["cpu_seconds"] / released["cpu_seconds"], 2),
    }
    print(json.dumps(whole | ratios | {"tenth": tenth, "release": released}))


if __name__ == "__main__":
    main()
