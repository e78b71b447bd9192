"""What the loop needs to know of a DGD and its policy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from dgd_admission.admission.findings import Rule
from dgd_admission.admission.live import admin_port, with_kv_router
from dgd_admission.admission.plan import Plan, PoolPlan
from dgd_admission.api.names import Json
from dgd_admission.api.policy import Policy, seconds
from dgd_admission.engines import Role
from dgd_admission.graph.shapes import MAIN
from dgd_admission.graph.template import port_of, written_template
from dgd_admission.shedding.law import Objective
from dgd_admission.shedding.reading import Layout

_HINTS = (Rule.LIVE_WITHOUT_KV_ROUTER, Rule.LIVE_WITHOUT_KV_USE, Rule.LIVE_ADMIN_API_CLOSED)


class ServingPool(NamedTuple):
    component: str
    model: str | None
    prefill: bool
    replicas: int
    ranks: int | None
    """Of one replica."""


@dataclass(frozen=True)
class Setup:
    policy: Policy
    objective: Objective
    layout: Layout
    ports: Mapping[str, int]
    """Of each frontend component."""
    obstacle: str = ""
    """Why no threshold can have any effect."""
    hints: tuple[str, ...] = ()
    pools: tuple[ServingPool, ...] = ()
    tls: frozenset[str] = frozenset()
    """The frontend components whose clients' port speaks TLS."""
    admin_ports: Mapping[str, int] = field(default_factory=dict)
    """Of each frontend component: the separate admin port, which only later releases open."""


def setup_of(dgd: Json, plan: Plan) -> Setup | None:
    """None unless the plan's `tuning` is `Live`."""
    policy = plan.tuning_policy
    if policy is None or (tuning := policy.live) is None:
        return None
    frontends = [c for c in with_kv_router(plan.graph, plan.routed).components if c.is_frontend]
    pods = {c.name: written_template(dgd["spec"], plan.graph.shape, c)["spec"] for c in frontends}
    serving = [p for p in plan.pools if p.component.worker and p.component.worker.serves_model]
    decoding = [pool for pool in serving if pool.role in (Role.AGGREGATED, Role.DECODE)]
    ttft, itl = (seconds(half) if half else None for half in (tuning.ttft, tuning.itl))
    return Setup(
        policy,
        Objective(ttft, itl),
        Layout(
            workers=sum(pool.component.replicas for pool in decoding),
            prefill_workers=sum(p.component.replicas for p in serving if p.role == Role.PREFILL),
            ranks_per_worker=max((pool.ranks or 1 for pool in decoding), default=1),
            shared_bookings=all(frontend.shares_bookings for frontend in frontends),
        ),
        {name: port_of(_main(pod), "http") for name, pod in pods.items()},
        next((f.message for f in plan.findings if f.rule == Rule.LIVE_WITHOUT_FRONTEND), ""),
        tuple(f"{f.component}: {f.message}" for f in plan.findings if f.rule in _HINTS),
        tuple(_serving(pool) for pool in serving if pool.role != Role.ENCODE),
        tls=frozenset(frontend.name for frontend in frontends if frontend.tls),
        admin_ports={frontend.name: admin_port(frontend) for frontend in frontends},
    )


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
    )


def _main(pod: Json) -> Json:
    return next((c for c in pod.get("containers") or () if c.get("name") == MAIN), {})
