"""What NVIDIA's operator does with a changed DGD. The compatibility page has the sources."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from dgd_admission.admission.plan import Plan
from dgd_admission.api.meta import annotations_of, condition_of
from dgd_admission.api.names import Json
from dgd_admission.graph.model import Component, Graph
from dgd_admission.graph.template import needs_gpu, written_template
from dgd_admission.injection.document import value_at
from dgd_admission.injection.drain import GRACE_SECONDS

STRATEGY = "nvidia.com/deployment-strategy"
MAX_SURGE = "nvidia.com/deployment-rolling-update-max-surge"
MAX_UNAVAILABLE = "nvidia.com/deployment-rolling-update-max-unavailable"
GROVE_STRATEGY = "nvidia.com/grove-update-strategy"

_GROVE_KINDS = ("PodClique", "PodCliqueScalingGroup")
_BY_HAND = (
    f"{GROVE_STRATEGY} is OnDelete, so a pod keeps its old limits until you delete it. Delete the "
    "workers' pods one at a time, or remove that annotation"
)
_DEFAULT_BUDGET = "25%"
_DEFAULT_GRACE_SECONDS = 60


class NvidiaRollout(NamedTuple):
    rolling: bool
    """NVIDIA's rollout is under way or imminent, so a write now could delete serving workers."""
    unsettled: bool
    """Also true while Grove or a LeaderWorkerSet rolls the pods, for which there is no phase."""
    failed: bool
    message: str


def progress_of(dgd: Json) -> NvidiaRollout:
    status = dgd.get("status") or {}
    phase = (status.get("rollingUpdate") or {}).get("phase")
    generation, state = dgd["metadata"].get("generation", 0), status.get("state", "successful")
    # After an error the observed generation stays behind, and our write may be what fixes it.
    unseen = status.get("observedGeneration", generation) < generation and state != "failed"
    rolling = phase in ("Pending", "InProgress") or unseen
    ready = condition_of(dgd, "Ready")
    if phase in ("Pending", "InProgress"):
        message = f"NVIDIA's rolling update is {phase}"
    elif unseen:
        message = f"NVIDIA's operator has yet to take up generation {generation}"
    else:
        message = f"NVIDIA's operator reports {state}: {ready.get('message', 'no reason given')}"
        if state == "pending" and any(_on_delete(dgd, name) for name in _reported(dgd)):
            message += f". {_BY_HAND}"
    return NvidiaRollout(rolling, rolling or state != "successful", state == "failed", message)


def restart_risks(dgd: Json, plan: Plan, request_seconds: float | None = None) -> list[str]:
    """Returns what can go wrong when every worker is replaced. `request_seconds` is the mean."""
    drains = plan.rollout.drain
    pools: dict[str, list[str]] = {}
    for pool in plan.pools:
        if not pool.component.replicas:
            continue
        # No limit depends on these fields, so validating them is left to NVIDIA's schema.
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            for risk in _risks(dgd, plan.graph, pool.component, drains, request_seconds):
                pools.setdefault(risk, []).append(pool.component.name)
    return [f"{', '.join(sorted(names))}: {risk}" for risk, names in pools.items()]


def _risks(
    dgd: Json, graph: Graph, component: Component, drains: bool, request_seconds: float | None
) -> Iterator[str]:
    template = written_template(dgd["spec"], graph.shape, component)
    pod = template["spec"]
    if _on_delete(dgd, component.name):
        yield _BY_HAND
    else:
        yield from _budget_risks(dgd, component, template)

    default_grace = GRACE_SECONDS if drains else _DEFAULT_GRACE_SECONDS
    grace = pod.get("terminationGracePeriodSeconds", default_grace)
    takes = f", and the mean request takes {request_seconds:.0f} s" if request_seconds else ""
    if not (drains or "preStop" in (pod["containers"][0].get("lifecycle") or {})):
        yield (
            "old pods are not drained: queued requests fail and running streams are cut within "
            f"{grace} s{takes}. Set rollout.drain: true in the policy, for the rollouts to come"
        )
    elif grace <= (request_seconds or _DEFAULT_GRACE_SECONDS):
        yield (
            f"streams are cut at the end of the grace period of {grace} s{takes}. "
            "Set terminationGracePeriodSeconds above the longest request"
        )


def _budget_risks(dgd: Json, component: Component, template: Json) -> Iterator[str]:
    surge, unavailable = _budget(dgd, component, template["metadata"]["annotations"])
    if not unavailable and needs_gpu(template["spec"]):
        yield (
            "the rollout hangs unless a GPU is free for an extra pod. If none is, set the "
            f'annotation {MAX_UNAVAILABLE}: "1" on the pods'
        )
    if not surge and component.replicas <= unavailable:
        yield "every old pod goes before a new one starts, so requests fail until then"
    elif not surge and component.replicas <= 2 * unavailable:
        yield (
            "the last old pod goes as soon as a new one is Ready, which is before frontends route "
            "to it, so requests can fail with 404 or 503. Add a replica first"
        )


def _reported(dgd: Json) -> dict[str, str]:
    """Returns the kind of workload that runs each component."""
    status = dgd.get("status") or {}
    components = status.get("components") or status.get("services") or {}
    return {name: each.get("componentKind", "Deployment") for name, each in components.items()}


def _on_delete(dgd: Json, component: str) -> bool:
    under_grove = _reported(dgd).get(component) in _GROVE_KINDS
    return under_grove and annotations_of(dgd).get(GROVE_STRATEGY) == "OnDelete"


def _budget(dgd: Json, component: Component, annotations: Json) -> tuple[int, int]:
    """Returns the `maxSurge` and `maxUnavailable` of a pool's rollout, in pods."""
    kind = _reported(dgd).get(component.name, "Deployment")
    if kind in _GROVE_KINDS:
        return 0, _grove_budget(dgd, component)
    if component.nodes > 1 or kind != "Deployment":
        return 0, 1
    if annotations.get(STRATEGY) == "Recreate":
        return 0, component.replicas
    surge = math.ceil(_share(annotations.get(MAX_SURGE), component.replicas))
    unavailable = math.floor(_share(annotations.get(MAX_UNAVAILABLE), component.replicas))
    return (surge, unavailable) if surge or unavailable else (1, 0)


def _grove_budget(dgd: Json, component: Component) -> int:
    """Returns the stated `maxUnavailable`, or under `Coherent` the `minAvailable`, or else 1."""
    override = value_at(component.raw, "providerOverride", "value")
    budgets = [value_at(override, "rollingUpdate", "maxUnavailable")]
    if annotations_of(dgd).get(GROVE_STRATEGY) == "Coherent":
        parents = (component.raw, override, value_at(override, "spec"))
        budgets += [value_at(parent, "minAvailable") for parent in parents]
    return next((budget for budget in budgets if type(budget) is int and budget > 0), 1)


def _share(budget: str | None, replicas: int) -> float:
    match = re.fullmatch(r"([0-9]{1,9})(%?)", budget or _DEFAULT_BUDGET)
    if match is None:
        return 0
    return int(match[1]) * replicas / 100 if match[2] else int(match[1])
