"""Pins the pools that have drifted, in both modes.

A pool has drifted when its DGD and its policy are unchanged, and yet they now resolve to other
limits than its pods run. The cause is a changed ConfigMap or ceiling, or a release that reads the
DGD better. None of these causes justifies a restart that nobody asked for.

Each mode recognises "unchanged" by the hash that it has stored: `standalone.drift` by a revision's
digest, and `companion.drift` by the DGD's input hash.
"""

from collections.abc import Mapping, Set
from dataclasses import replace

from dgd_admission.admission.decision import limit_changes
from dgd_admission.admission.plan import Plan, PoolPlan, make_plan
from dgd_admission.admission.resolve import Injection
from dgd_admission.api.limits import UNSET, Limit, Limits, Origin, Resolved
from dgd_admission.api.names import Json
from dgd_admission.api.reasons import Readiness, ReadyReason
from dgd_admission.graph.read import read_graph
from dgd_admission.injection.edit import write
from dgd_admission.injection.record import Injected, InjectedEntry, entry_key


def pin_drifted(
    dgd: Json, plan: Plan, drifted: Set[str], current: Injected
) -> tuple[Plan, list[Readiness]]:
    """Returns the plan with the `drifted` pools as they run with their `current` injection.

    Also returns `RestartNeeded` for each of these pools whose limits differ from the plan's.
    """
    graph = read_graph(write(dgd, current), plan.graph.config_maps)
    running = {p.component.name: p for p in make_plan(graph, None, versions=plan.versions).pools}
    pools, states = [], []
    for wanted in plan.pools:
        name = wanted.component.name
        pool = _pinned(wanted, running.get(name, wanted), current) if name in drifted else wanted
        pools.append(pool)
        if changes := limit_changes(_stated(pool), _stated(wanted)):
            message = (
                "its pods keep their current limits, although a changed ConfigMap, ceiling or "
                f"operator release now yields different limits ({', '.join(map(str, changes))}). "
                "To restart the pods with the new limits, set a new spec.restart.id"
            )
            states.append(Readiness(ReadyReason.RESTART_NEEDED, message).of(name))
    return replace(plan, pools=tuple(pools)), states


def _stated(pool: PoolPlan) -> Limits:
    return {limit: pool.limits[limit] for limit in pool.stated}


def _pinned(pool: PoolPlan, running: PoolPlan, current: Injected) -> PoolPlan:
    def as_injected(limit: Limit, has: Resolved) -> Resolved:
        """Corrects the origin: in `running`, an injected value looks hand-written."""
        if has.origin != Origin.MANIFEST or has == pool.limits[limit]:
            return has
        wanted = pool.wanted.get(limit, UNSET)
        return wanted if wanted.value == has.value else Resolved(has.value, Origin.DERIVED)

    pods = pool.component.worker.pods if pool.component.worker else ()
    entries = (current.get(entry_key(pool.component.name, pod), InjectedEntry()) for pod in pods)
    return replace(
        pool,
        limits={limit: as_injected(limit, has) for limit, has in running.limits.items()},
        capacity=running.capacity,
        injections=tuple(Injection(_numbers(each.env), _numbers(each.flags)) for each in entries),
    )


def _numbers(values: Mapping[str, str]) -> dict[str, int]:
    return {name: int(text) for name, text in values.items()}
