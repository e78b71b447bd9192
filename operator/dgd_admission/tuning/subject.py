"""What the tuner works on: a graph's objective, its pools and the pods that serve right now."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from dgd_admission.admission.ceilings import Ceilings, ceilings_of
from dgd_admission.admission.dialects import LEGACY_MIN_QUEUE, Dialect
from dgd_admission.admission.plan import Plan, PoolPlan
from dgd_admission.admission.routing import router_of
from dgd_admission.api.limits import GATE_LIMITS, SEQUENCE_LIMITS, Limit, Origin
from dgd_admission.api.meta import condition_of
from dgd_admission.api.names import DYNAMO_COMPONENT_LABEL, Json
from dgd_admission.api.policy import MAX_LIMIT, Bounds, Tuning, seconds
from dgd_admission.api.tuning_status import TuningReason
from dgd_admission.engines import Role
from dgd_admission.graph.model import Component
from dgd_admission.in_force.pod_state import is_ready

_MOST_PER_POD = 4096
"""The search takes time in proportion to the requests in a pod, and a DGD can state any number."""


class SkipTuningError(Exception):
    """Nothing can be concluded now, so the limits stay as they are."""

    def __init__(self, reason: TuningReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class GateLimits(NamedTuple):
    """A request limit and a queue limit, per rank. The waiting limit equals the request limit."""

    request: int
    queue: int

    def __str__(self) -> str:
        return f"{self.request}/{self.request}/{self.queue}"


class TunerObjective(NamedTuple):
    """The longest latencies in seconds. A latency that the policy leaves out is infinite."""

    ttft: float
    itl: float


class Reported(NamedTuple):
    """The limits that a pool's pods run with, and the `max_num_seqs` that they registered."""

    request: int | None
    queue: int | None
    capacity: int | None
    waiting: int | None = None

    @classmethod
    def of(cls, limits: Mapping[str, int | None], capacity: int | None) -> "Reported":
        request, waiting, queue = map(limits.get, GATE_LIMITS)
        return cls(request, queue, capacity, waiting)

    @property
    def gate(self) -> GateLimits | None:
        """The limits, or None if one is unset or a lower waiting limit throttles the engine."""
        if self.request is None or self.queue is None or (self.waiting or math.inf) < self.request:
            return None
        return GateLimits(self.request, self.queue)


@dataclass(frozen=True)
class TunedPool:
    component: str
    pods: tuple[str, ...]
    gate_count: int
    """The pods that take requests. A multinode replica has a gate in its leader or in every pod."""
    ranks: int
    gate: GateLimits | None
    """The current limits. None if there are none, or `GateLimits` cannot express them."""
    lowest: int = 1
    highest: int = MAX_LIMIT
    """The range of the request limit: the policy's bounds, within what the engine can run."""
    shortest_queue: int = 0
    hand_written: bool = False
    """Whether the DGD itself sets a gate limit, which no tuned value would replace."""
    out_of_bounds: bool = False
    """Whether an earlier step has left a limit that the bounds or the engine no longer allow."""
    gates_per_replica: int = 1
    longest_queue: int = MAX_LIMIT


@dataclass(frozen=True)
class Subject:
    namespace: str
    name: str
    objective: TunerObjective
    cooldown: float
    frontends: tuple[str, ...]
    router_mode: str | None
    """The prefill pool's router mode. No other router's back-off affects the model."""
    prefill: TunedPool | None
    generating: TunedPool
    """The decode pool, or the aggregated pool."""
    serving_since: float
    """When the newest of these pods became ready, or one was last scaled away."""
    migration_limit: int = 0
    """How often the frontend sends a rejected request again."""
    engines: str = ""
    """A fingerprint of the workers' settings, apart from the gate's and the number of replicas."""
    revision_since: float | None = None
    """Since when every component has had one of its current pods. Scaling does not change it."""

    @property
    def pools(self) -> tuple[TunedPool, ...]:
        return (self.prefill, self.generating) if self.prefill else (self.generating,)


def subject_of(
    plan: Plan, tuning: Tuning, pods: Sequence[Json], reported: Mapping[str, Reported]
) -> Subject:
    """Builds the subject. A pool that `reported` lacks is assumed to run its planned limits."""
    frontends = [c for c in plan.graph.components if c.runs_frontend and c.replicas]
    running = [pool for pool in plan.pools if pool.component.replicas and pool.role != Role.ENCODE]
    prefill = [pool for pool in running if pool.role == Role.PREFILL]
    generating = [pool for pool in running if pool.role != Role.PREFILL]
    if not frontends:
        raise SkipTuningError(TuningReason.NOT_TUNABLE, "no frontend measures the latency")
    if len(generating) != 1 or len(prefill) > 1:
        raise SkipTuningError(
            TuningReason.NOT_TUNABLE,
            "the frontend's metrics name no pool, so tuning needs exactly one decode or aggregated "
            f"pool and at most one prefill pool, not {len(generating)} and {len(prefill)}",
        )
    components = [*frontends, *(pool.component for pool in running)]
    ready = {component.name: _ready_pods(component, pods) for component in components}

    ceilings = ceilings_of(plan.policies)

    def tuned(pool: PoolPlan) -> TunedPool:
        name = pool.component.name
        return _tuned_pool(pool, tuning, tuple(ready[name]), reported.get(name), ceilings)

    return Subject(
        namespace=plan.graph.namespace,
        name=plan.graph.name,
        objective=TunerObjective(
            *(seconds(t) if t else math.inf for t in (tuning.ttft, tuning.itl))
        ),
        cooldown=seconds(tuning.cooldown),
        frontends=tuple(pod for component in frontends for pod in ready[component.name]),
        router_mode=router_of(plan.graph, prefill[0].component) if prefill else None,
        prefill=tuned(prefill[0]) if prefill else None,
        generating=tuned(generating[0]),
        serving_since=max(since for by_pod in ready.values() for since in by_pod.values()),
        engines=_fingerprint(running),
        revision_since=max(min(by_pod.values()) for by_pod in ready.values()),
    )


def _fingerprint(pools: Sequence[PoolPlan]) -> str:
    settings = json.dumps([_settings(pool) for pool in pools], sort_keys=True)
    return hashlib.sha256(settings.encode()).hexdigest()[:12]


def _settings(pool: PoolPlan) -> list[object]:
    """Lists a pool's settings. The engine's environment adds the graph's `env` to them."""
    worker = pool.component.worker
    env = worker.pods[0].engine.env if worker else {}
    # Only a policy's budget is listed, so that the stored fingerprints of other pools stay valid.
    budget = pool.limits[Limit.MAX_NUM_BATCHED_TOKENS]
    injected = [budget] if budget.origin == Origin.POLICY else []
    return [
        {**pool.component.raw, "replicas": None},
        [*(pool.limits[limit] for limit in SEQUENCE_LIMITS), *injected],
        {name: values[0].text for name, values in env.items()},
    ]


def _tuned_pool(
    pool: PoolPlan,
    tuning: Tuning,
    pods: tuple[str, ...],
    reported: Reported | None,
    maximum: Ceilings,
) -> TunedPool:
    name = pool.component.name
    if pool.dialect == Dialect.NONE:
        raise SkipTuningError(
            TuningReason.NOT_TUNABLE, f"the Dynamo of {name} has no gate; use 1.3 or later"
        )
    if pool.ranks is None or pool.ranks > _MOST_PER_POD:
        raise SkipTuningError(
            TuningReason.NOT_TUNABLE,
            f"the data-parallel size of {name} cannot be read; write it as a number in the DGD",
        )
    reported = reported or Reported.of({k: each.value for k, each in pool.limits.items()}, None)
    bounds: Bounds = getattr(tuning.bounds, pool.role, None) or Bounds()
    ceilings = (
        bounds.max_request_limit,
        pool.capacity or reported.capacity,
        pool.limits[Limit.MAX_NUM_ACTIVE_SEQS].value,
        _MOST_PER_POD // pool.ranks,
        *(maximum[limit].value for limit in GATE_LIMITS[:2] if limit in maximum),
    )
    highest = min(filter(None, ceilings))
    lowest = min(bounds.min_request_limit or 1, highest)
    tuned = pool.limits[Limit.REQUEST_LIMIT].origin == Origin.TUNED
    may_be_legacy = pool.dialect != Dialect.PER_RANK
    nodes, worker = pool.component.nodes, pool.component.worker
    gates_per_replica = nodes if worker and worker.gate_in_every_pod else 1
    return TunedPool(
        component=name,
        pods=pods,
        gate_count=max(1, len(pods) * gates_per_replica // nodes),
        ranks=pool.ranks,
        gate=reported.gate,
        lowest=lowest,
        highest=highest,
        shortest_queue=math.ceil(LEGACY_MIN_QUEUE / pool.ranks) if may_be_legacy else 0,
        hand_written=not pool.hand_written.isdisjoint(GATE_LIMITS),
        out_of_bounds=tuned and not lowest <= (reported.request or lowest) <= highest,
        gates_per_replica=gates_per_replica,
        longest_queue=queue.value if (queue := maximum.get(Limit.QUEUE_LIMIT)) else MAX_LIMIT,
    )


def _ready_pods(component: Component, pods: Sequence[Json]) -> dict[str, float]:
    """Returns when each of a component's serving pods became ready, by pod name."""
    ready = {}
    for pod in pods:
        metadata = pod["metadata"]
        if metadata.get("labels", {}).get(DYNAMO_COMPONENT_LABEL) != component.name:
            continue
        if metadata.get("deletionTimestamp"):
            # The pod's last requests still count in the frontend's metrics.
            raise SkipTuningError(
                TuningReason.ROLLOUT_IN_PROGRESS, f"pod {metadata['name']} is still terminating"
            )
        if is_ready(pod):
            since = datetime.fromisoformat(condition_of(pod, "Ready")["lastTransitionTime"])
            ready[metadata["name"]] = since.timestamp()
    if not ready:
        raise SkipTuningError(TuningReason.NOT_ENOUGH_DATA, f"no pod of {component.name} is ready")
    return dict(sorted(ready.items()))
