"""Waits until a setting is in force in a graph, and lists the graph's ready pods."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from dgd_admission.api.names import DYNAMO_COMPONENT_LABEL, Json
from dgd_admission.api.reasons import InForceReason, ReadyReason
from dgd_admission.api.status import GraphStatus
from dgd_admission.cli.compare.override import PolicyOverride
from dgd_admission.cli.errors import CommandError
from dgd_admission.clients.kube.api import Api
from dgd_admission.controller.reconcile.ownership import fetch_pods
from dgd_admission.graph.model import Graph
from dgd_admission.in_force.pod_state import is_ready

_POLL_SECONDS = 2
_STALL_SECONDS = 60
"""How long a rollout may stall, as when a pod waits for the GPU of a terminating pod."""


@dataclass(frozen=True)
class Pods:
    """The ready pods of a graph, by component."""

    names: dict[str, list[str]]
    images: dict[str, list[str]]
    restarts: int
    leaving: bool

    def differs_from(self, other: "Pods") -> str | None:
        """Returns the difference that would make a comparison on these two sets unfair, if any."""
        for component in sorted(self.names.keys() | other.names.keys()):
            now, before = (len(pods.names.get(component, ())) for pods in (self, other))
            if now != before:
                return (
                    f"{component} went from {before} to {now} ready pods; pause whatever scales "
                    "it, or see why a pod failed"
                )
            if self.images[component] != other.images[component]:
                return f"{component} now runs another image; pin it by digest"
        return None


async def list_pods(api: Api, graph: Graph) -> Pods:
    pods = await fetch_pods(api, graph.namespace, graph.name)
    names, images, restarts = defaultdict(list), defaultdict[str, set[str]](set), 0
    for pod in pods:
        if is_ready(pod):
            component = pod["metadata"]["labels"].get(DYNAMO_COMPONENT_LABEL, "")
            containers = pod["status"].get("containerStatuses", ())
            names[component].append(pod["metadata"]["name"])
            images[component] |= {each["imageID"].rpartition("@")[2] for each in containers}
            restarts += sum(each["restartCount"] for each in containers)
    return Pods(
        {component: sorted(each) for component, each in names.items()},
        {component: sorted(each) for component, each in images.items()},
        restarts,
        any("deletionTimestamp" in pod["metadata"] for pod in pods),
    )


async def wait_in_force(
    override: PolicyOverride, graph: Graph, timeout: float, log: Callable[[str], None]
) -> tuple[GraphStatus, Pods]:
    """Waits for the override's rollout. The returned status omits pools with no replicas."""
    started = moving = time.monotonic()
    logged = ""
    while True:
        status = _status(await override.policy(), graph)
        waiting = _waiting_for(status)
        if status and not waiting:
            pods = await list_pods(override.api, graph)
            if not pods.leaving:
                return status, pods
            waiting = "old pods are still terminating"
        now = time.monotonic()
        if not (status and ReadyReason(status.reason).stalled):
            moving = now
        if now - moving > _STALL_SECONDS:
            raise CommandError(f"the limits cannot be rolled out: {waiting}")
        if now - started > timeout:
            raise CommandError(f"gave up after --rollout-timeout: {waiting}")
        if waiting != logged:
            log(f"  waiting: {(logged := waiting)}")
        await asyncio.sleep(_POLL_SECONDS)


def _status(policy: Json, graph: Graph) -> GraphStatus | None:
    """Returns the graph's status, or None until it reflects the policy's current generation."""
    current = policy["metadata"]["name"], policy["metadata"]["generation"]
    for entry in policy.get("status", {}).get("graphs", ()):
        status = GraphStatus.model_validate(entry)
        if status.name == graph.name and (status.policy, status.policy_generation) == current:
            pools = tuple(
                p for p in status.pools if p.in_force.reason != InForceReason.SCALED_TO_ZERO
            )
            return status.model_copy(update={"pools": pools})
    return None


def _waiting_for(status: GraphStatus | None) -> str:
    if status is None:
        return "the operator has not reconciled the policy yet"
    if not ReadyReason(status.reason).ready:
        return f"{status.reason}: {status.message}"
    for pool in status.pools:
        verdict = pool.in_force
        if verdict.status == "False":
            raise CommandError(
                f"the limits of {pool.component} are not in force: {verdict.message}"
            )
        if verdict.reason in (InForceReason.NO_READY_PODS, InForceReason.ROLLING_OUT):
            return f"{pool.component}: {verdict.message or verdict.reason}"
    return ""
