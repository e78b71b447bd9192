"""The same burst against a plain DGD, and against that DGD under a `Live` policy."""

import asyncio
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any

import yaml

from dgd_admission.api.names import Json
from e2e.cluster.base import Cluster
from e2e.cluster.kubectl import Kubectl
from e2e.demo import locally
from e2e.demo.story import cli, quote, tell
from e2e.harness import graphs, load
from e2e.host.cache import REPOSITORY
from e2e.host.commands import HarnessError
from e2e.host.wait import wait_until
from e2e.rig.replay import replay, shedding
from e2e.rig.score import score
from e2e.rig.workloads import AGGREGATED_DAY, Workload

GRAPH = "chat"
DGD, POLICY = (REPOSITORY / "manifests" / "live" / name for name in ("graph.yaml", "policy.yaml"))
_CALM, _BURST, *_ = AGGREGATED_DAY.phases
BURST = replace(AGGREGATED_DAY, phases=(replace(_CALM, seconds=8), replace(_BURST, seconds=12)))


def on_cluster(cluster: Cluster, kube: Kubectl) -> tuple[Json, Json]:
    """Returns the scores without the policy and with it."""
    applied = kube("apply", "--filename", DGD)
    tell("Applying a plain graph", f"kubectl apply -f {DGD}", applied)
    graphs.wait_for_condition(kube, graphs.DGD, GRAPH)
    workers = graphs.pod_names(kube, GRAPH, "worker")
    with cluster.expose(kube.namespace, f"{GRAPH}-frontend") as url:
        load.wait_until_serving(url)
        without = _burst(send(BURST, url))
        warnings = kube.apply(yaml.safe_load(POLICY.read_text()))
        tell("Stating an objective", f"kubectl apply -f {POLICY}", POLICY.read_text() + warnings)
        wait_until_live(kube, url)
        with_live = _burst(send(BURST, url))
    if graphs.pod_names(kube, GRAPH, "worker") != workers:
        raise HarnessError("a worker was replaced")
    status = cli("status", GRAPH, "--kubeconfig", kube.kubeconfig, "--namespace", kube.namespace)
    tell("The same worker pod served both", f"dgd-admission status {GRAPH}", status)
    return without, with_live


def as_processes() -> None:
    """The operator's loop runs in this process."""

    async def under_live(url: str) -> Json:
        async with shedding(BURST.rig, [url], graphs.MODEL):
            return await send(BURST, url)

    with locally.running(DGD) as url:
        _burst(send(BURST, url))
    tell("Stating an objective", output=POLICY.read_text())
    with locally.running(DGD, POLICY) as url:
        _burst(under_live(url))


def wait_until_live(kube: Kubectl, url: str) -> None:
    graphs.wait_for_condition(kube, graphs.POLICY, GRAPH)
    wait_until(
        lambda: len(graphs.pod_names(kube, GRAPH, "frontend")) == 1, "the old frontend's end"
    )
    graphs.wait_for_condition(kube, graphs.POLICY, GRAPH, "Tuning", reason="Holding")
    load.wait_until_serving(url)


async def send(workload: Workload, url: str) -> Json:
    return score(workload, (await replay(workload, 0, [url], graphs.MODEL))["requests"])


def _burst(sending: Coroutine[Any, Any, Json]) -> Json:
    calm, burst = BURST.phases
    tell(f"Sending {calm.seconds:g} s of calm, then {burst.seconds:g} s at three times capacity")
    result = asyncio.run(sending)
    if result["failed"]:
        raise HarnessError(f"{result['failed']} requests failed")
    counts = result["phases"][1]
    quote(
        f"Of the burst, {counts['met']} met 1 s to the first token and 100 ms between tokens,\n"
        f"{counts['late']} were late, and {counts['refused']} were refused (HTTP 529)"
    )
    return result
