"""Collects what the loop of `Live` needs to know about a DGD and its policy."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from dgd_admission.admission.ceilings import Ceilings, ceilings_of
from dgd_admission.admission.findings import Finding, Rule
from dgd_admission.admission.live import admin_port, with_kv_router
from dgd_admission.admission.objectives import Objectives, objectives_of
from dgd_admission.admission.obstacles import Obstacle
from dgd_admission.admission.plan import Plan, PoolPlan
from dgd_admission.admission.router_file import sized_ttft
from dgd_admission.admission.served import frontends_of
from dgd_admission.api.limits import ENGINE_LIMITS, Limit
from dgd_admission.api.meta import digest
from dgd_admission.api.names import Json
from dgd_admission.api.policy import Policy
from dgd_admission.engines import Backend, Role
from dgd_admission.graph.model import Component
from dgd_admission.graph.template import port_of, system_port, written_template
from dgd_admission.in_force.worker_report import Registration
from dgd_admission.shedding.reading import PoolLayout

_DEGRADING_RULES = (Rule.LIVE_WITHOUT_KV_USE, Rule.LIVE_WORKER_MAY_STAY_BUSY)
_SCALING_FIELDS = ("name", "replicas", "minAvailable", "scalingAdapter", "autoscaling")
_SIZELESS = (
    "its workers registered no cache size, so the KV threshold has no effect and Live cannot act "
    "on `itl`; set `requestLimit` for this pool"
)

Registered: TypeAlias = Mapping[str, Sequence[Registration]]
"""By pool, what its ready workers have registered."""


class ServingPool(NamedTuple):
    component: str
    model: str | None
    prefill: bool
    replicas: int
    ranks: int | None
    """The ranks of one replica."""
    plan: PoolPlan | None = None


class Measuring(NamedTuple):
    """The values that are stored with a measurement of the prefill rate."""

    ttft: float
    workers: str
    """A digest of every setting that may change the workers' prefill rate."""
    by_header: bool
    serial: int
    """The highest serial number among the measurements behind the frontends' policy files."""


@dataclass(frozen=True)
class Setup:
    policy: Policy
    objectives: Objectives
    layout: PoolLayout
    ports: Mapping[str, int]
    """The HTTP port of each frontend component."""
    obstacle: str = ""
    """Why no threshold can have any effect."""
    hints: tuple[str, ...] = ()
    pools: tuple[ServingPool, ...] = ()
    tls: frozenset[str] = frozenset()
    """The frontend components whose clients' port speaks TLS."""
    admin_ports: Mapping[str, int] = field(default_factory=dict)
    """The separate admin port of each frontend component. Only later releases open it."""
    ceilings: Ceilings = field(default_factory=dict)
    measuring: Measuring | None = None
    """None if no frontend's policy file may be changed by a measurement."""
    system_ports: Mapping[str, int] = field(default_factory=dict)
    """The system port of each pool that serves a model."""
    audits: bool = False
    """Whether no threshold is set. After a change to `Audit`, the earlier objective stays."""
    unreachable: str = ""
    """What in the DGD keeps the operator from reaching a frontend."""
    objective_obstacle: str = ""
    """Why Live cannot act on `ttft` or `itl`, even though the frontends take thresholds."""


def setup_of(dgd: Json, plan: Plan, registered: Registered) -> Setup | None:
    """Returns the setup, or None unless the plan's `tuning` is `Live`."""
    policy = plan.tuning_policy
    if policy is None or (tuning := policy.live) is None:
        return None
    frontends = frontends_of(with_kv_router(plan.graph, plan.routed | plan.legacy_routers))
    pods = {c.name: written_template(dgd["spec"], plan.graph.shape, c)["spec"] for c in frontends}
    serving = [p for p in plan.pools if p.component.worker and p.component.worker.serves_model]
    decoding = [pool for pool in serving if pool.role in (Role.AGGREGATED, Role.DECODE)]
    prefilling = [pool for pool in serving if pool.role == Role.PREFILL]
    obstacles = [each for each in plan.obstacles if each.reported and each.latencies]
    nowhere = [each for each in obstacles if each.finding.rule == Rule.LIVE_WITHOUT_FRONTEND]
    findings = [each.finding for each in obstacles if each not in nowhere]
    findings += (finding for finding in plan.findings if finding.rule in _DEGRADING_RULES)
    hints = [_named(finding) for finding in dict.fromkeys(findings)]
    of_frontends = (each for each in obstacles if each.pool is None and each.certain)
    hints += (f"{name}: {_SIZELESS}" for name in sizeless_pools(plan, registered))
    return Setup(
        policy,
        objectives_of(tuning, list(pods)),
        PoolLayout(
            workers=sum(pool.component.replicas for pool in decoding),
            prefill_workers=sum(pool.component.replicas for pool in prefilling),
            ranks_per_worker=max((pool.ranks or 1 for pool in decoding), default=1),
            shared_load=all(frontend.shares_router_load for frontend in frontends),
            decode_sequences=_size(decoding, _sequences, registered),
            decode_kv_blocks=_size(decoding, _blocks, registered),
            token_budget=_size(decoding, _budget, registered),
        ),
        {c.name: _port(c, pods[c.name]) for c in frontends},
        next((each.finding.message for each in nowhere), ""),
        tuple(hints),
        tuple(_serving(pool) for pool in serving if pool.role != Role.ENCODE),
        tls=frozenset(frontend.name for frontend in frontends if frontend.tls),
        admin_ports={frontend.name: admin_port(frontend) for frontend in frontends},
        ceilings=ceilings_of(plan.policies),
        audits=plan.objective is None,
        measuring=_measuring(dgd, plan, serving),
        system_ports={
            p.component.name: system_port(dgd, plan.graph.shape, p.component) for p in serving
        },
        unreachable=next((_named(each.finding) for each in of_frontends), ""),
        objective_obstacle=_objective_obstacle(obstacles, serving),
    )


def _named(finding: Finding) -> str:
    return f"{finding.component}: {finding.message}"


def _objective_obstacle(obstacles: Sequence[Obstacle], serving: Sequence[PoolPlan]) -> str:
    """Names the first certain obstacle in a running pool. Metrics settle the uncertain ones."""
    running = {pool.component.name for pool in serving if pool.component.replicas}
    found = [each for each in obstacles if each.certain and each.pool in running]
    # Where only some pools take text, those pools may make embeddings, which have no objective.
    texts = {each.pool for each in found if each.finding.rule == Rule.LIVE_WITHOUT_LATENCIES}
    return next((_named(e.finding) for e in found if texts == running or e.pool not in texts), "")


def _port(frontend: Component, pod: Json) -> int:
    """Returns the frontend's HTTP port. A port from `envFrom` loses to the operator's value."""
    stated = frontend.listener.port if frontend.listener else None
    port = stated.integer if stated and not stated.is_imported else None
    return port if port and 0 < port < 2**16 else port_of(pod["containers"][0], "http")


def _measuring(dgd: Json, plan: Plan, serving: Sequence[PoolPlan]) -> Measuring | None:
    ttft, by_size = sized_ttft(plan.tuning_policy, plan.graph), plan.by_size
    forms = [each for name, each in by_size.by_header.items() if name not in plan.suspended]
    if not (ttft and forms):
        return None
    workers = sorted(
        digest(
            {
                field: value
                for field, value in pool.component.raw.items()
                if field not in _SCALING_FIELDS
            },
            {limit: value for limit, value in pool.stated.items() if limit in ENGINE_LIMITS},
        )
        for pool in serving
        if pool.role != Role.DECODE
    )
    shared = dgd["spec"].get("env") or dgd["spec"].get("envs")
    serial = max((file.rate.serial for file in by_size.files.values()), default=0)
    return Measuring(ttft, digest(workers, shared), any(forms), serial)


def sizeless_pools(plan: Plan, registered: Registered) -> Iterator[str]:
    """Yields the pools whose workers registered an empty KV cache that the DGD did not foretell."""
    tuning = plan.tuning_policy.live if plan.tuning_policy else None
    for pool in plan.pools if tuning and tuning.has_itl else ():
        name, worker = pool.component.name, pool.component.worker
        foreseen = worker and worker.pods[0].dynamo.kv_cache.sizeless
        empty = any(each.kv_blocks == 0 for each in registered.get(name, ()))
        if empty and not foreseen and pool.role in (Role.AGGREGATED, Role.DECODE):
            yield name


def _size(
    pools: Sequence[PoolPlan],
    of_pool: Callable[[PoolPlan, Sequence[Registration]], int | None],
    registered: Registered,
) -> int | None:
    """Returns the pools' smallest value. None for several models, since one layout covers all."""
    running = [pool for pool in pools if pool.component.replicas]
    sizes = [of_pool(pool, registered.get(pool.component.name, ())) for pool in running]
    if None in sizes or len({_serving(pool).model for pool in running}) > 1:
        return None
    return _least(sizes)


def _sequences(pool: PoolPlan, workers: Sequence[Registration]) -> int | None:
    """Returns a rank's capacity, or vLLM's active cap if lower, which workers do not register."""
    capacity = _least(worker.capacity for worker in workers) or pool.capacity
    return _least([capacity, pool.limits[Limit.MAX_NUM_ACTIVE_SEQS].value])


def _blocks(pool: PoolPlan, workers: Sequence[Registration]) -> int | None:
    stated = pool.component.worker.pods[0].dynamo.kv_cache.blocks if pool.component.worker else None
    return _least(worker.kv_blocks for worker in workers) or stated


def _budget(pool: PoolPlan, workers: Sequence[Registration]) -> int | None:
    """Returns the token budget for SGLang only, which registers another setting by that name."""
    pods = pool.component.worker.pods if pool.component.worker else ()
    sglang = any(pod.backend == Backend.SGLANG for pod in pods)
    return pool.limits[Limit.MAX_NUM_BATCHED_TOKENS].value if sglang else None


def _least(sizes: Iterable[int | None]) -> int | None:
    return min(filter(None, sizes), default=None)


def _serving(pool: PoolPlan) -> ServingPool:
    component, worker = pool.component, pool.component.worker
    card = dict(worker.model_card if worker else ())
    gates = component.nodes if worker and worker.gate_in_every_pod else 1
    return ServingPool(
        component.name,
        card.get("served_name") or card.get("model"),
        pool.role == Role.PREFILL,
        component.replicas,
        pool.ranks and pool.ranks * gates,
        pool,
    )
