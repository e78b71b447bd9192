"""Chat beside a batch flood: through one frontend, and then with a class for each."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

import yaml

from dgd_admission.admission.objectives import objectives_of
from dgd_admission.api.names import Json
from dgd_admission.api.policy import Tuning
from e2e.cluster.base import Cluster
from e2e.cluster.kubectl import Kubectl
from e2e.demo import locally
from e2e.demo.live import GRAPH
from e2e.demo.story import cli, quote, tell
from e2e.harness import graphs, load
from e2e.host.cache import REPOSITORY
from e2e.host.commands import HarnessError
from e2e.rig.replay import replay, shedding
from e2e.rig.rigs import AGGREGATED
from e2e.rig.score import score
from e2e.rig.traffic import Traffic
from e2e.rig.workloads import Phase, Workload

MANIFESTS = REPOSITORY / "manifests" / "classes"
DGD, POLICY = MANIFESTS / "graph.yaml", MANIFESTS / "policy.yaml"
COMPONENTS = {"chat": "frontend", "batch": "batch"}
LOADS = {"chat": 0.6, "batch": 2.0}
"""As shares of the pool's capacity."""
_SECONDS = 15


def on_cluster(cluster: Cluster, kube: Kubectl) -> None:
    """Goes on from `live.on_cluster`, whose graph this one extends."""
    workers = graphs.pod_names(kube, GRAPH, "worker")
    with cluster.expose(kube.namespace, f"{GRAPH}-frontend") as url:
        asyncio.run(_show("both to chat's frontend", dict.fromkeys(COMPONENTS, url)))
    kube("apply", "--filename", DGD, "--filename", POLICY)
    command = f"kubectl apply -f {DGD} -f {POLICY}"
    tell("Giving batch a frontend of its own, and a lower priority", command, POLICY.read_text())
    with exposed(cluster, kube) as urls:
        asyncio.run(_show("each to its own frontend", urls))
    if graphs.pod_names(kube, GRAPH, "worker") != workers:
        raise HarnessError("a worker was replaced")
    status = cli("status", GRAPH, "--kubeconfig", kube.kubeconfig, "--namespace", kube.namespace)
    tell("The status tells who was refused", f"dgd-admission status {GRAPH}", status)


def as_processes() -> None:
    """The operator's loop runs in this process."""
    tuning = Tuning.model_validate(yaml.safe_load(POLICY.read_text())["spec"]["tuning"])
    classes = objectives_of(tuning, COMPONENTS.values()).classes

    async def under_live(urls: Mapping[str, str]) -> None:
        by_url = tuple(replace(each, frontends=(urls[each.name],)) for each in classes)
        async with shedding(AGGREGATED, list(urls.values()), graphs.MODEL, classes=by_url):
            await _show("both to chat's frontend", dict.fromkeys(urls, urls["chat"]))
            await _show("each to its own frontend", urls)

    tell("Giving batch a frontend of its own, and a lower priority", output=POLICY.read_text())
    with locally.frontends(DGD, POLICY) as urls:
        asyncio.run(under_live({name: urls[component] for name, component in COMPONENTS.items()}))


def apply_with_thresholds_only(kube: Kubectl) -> Json:
    """Returns the policy. A measured prefill rate would replace the frontends at any moment."""
    policy, dgd = (yaml.safe_load(file.read_text()) for file in (POLICY, DGD))
    policy["spec"]["tuning"]["bySize"] = False
    kube.apply(policy, dgd)
    return dict(policy)


@contextlib.contextmanager
def exposed(cluster: Cluster, kube: Kubectl) -> Iterator[dict[str, str]]:
    """Gives the URL of each class, once all of them serve under `Live`."""
    for kind in (graphs.DGD, graphs.POLICY):
        graphs.wait_for_condition(kube, kind, GRAPH)
    with contextlib.ExitStack() as stack:
        urls = {
            name: stack.enter_context(cluster.expose(kube.namespace, f"{GRAPH}-{component}"))
            for name, component in COMPONENTS.items()
        }
        for url in urls.values():
            load.wait_until_serving(url)
        graphs.wait_for_condition(kube, graphs.POLICY, GRAPH, "Tuning")
        yield urls


async def flood(urls: Mapping[str, str], seconds: float, calm: float = 0) -> dict[str, Json]:
    """By class, the fates of its requests in the flood. Chat is alone for `calm` seconds first."""

    async def send(seed: int, name: str) -> Json:
        traffic = Traffic(LOADS[name] * AGGREGATED.capacity, 256, 48, spread=0.5)
        phases = [Phase("calm", calm, traffic, calm=True), Phase("flood", seconds, traffic)]
        if name != "chat":
            await asyncio.sleep(calm)
            phases = phases[1:]
        workload = Workload(name, AGGREGATED, tuple(phases))
        requests = (await replay(workload, seed, [urls[name]], graphs.MODEL))["requests"]
        result = score(workload, requests)
        return {**result["phases"][-1], "failed": result["failed"], "requests": requests}

    return dict(zip(urls, await asyncio.gather(*map(send, range(len(urls)), urls)), strict=True))


async def _show(where: str, urls: Mapping[str, str]) -> None:
    tell(f"Sending {_SECONDS} s of chat at 60% of capacity and of batch at 200%, {where}")
    fates = await flood(urls, _SECONDS)
    chat, batch = fates["chat"], fates["batch"]
    if failed := chat["failed"] + batch["failed"]:
        raise HarnessError(f"{failed} requests failed")
    quote(f"Chat:  {chat['met']} on time, {chat['late']} late, {chat['refused']} refused")
    quote(f"Batch: {batch['met'] + batch['late']} admitted, {batch['refused']} refused")
