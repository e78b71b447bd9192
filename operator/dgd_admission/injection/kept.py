"""Pools whose pods keep what was injected, though the same DGD and policy now give other values.

That happens when a ConfigMap or a ceiling changes, or when a new release reads the DGD better. None
of them is worth a restart that nobody asked for.
"""

from collections.abc import Iterator, Set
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


def keeping(dgd: Json, plan: Plan, pools: Set[str], record: Injected) -> Plan:
    """The plan, with the named pools as they run with what `record` holds for them."""
    if not pools:
        return plan
    graph = read_graph(write(dgd, record), plan.graph.config_maps)
    running = {p.component.name: p for p in make_plan(graph, None, versions=plan.versions).pools}
    kept = (
        _kept(pool, running.get(name, pool), record)
        if (name := pool.component.name) in pools
        else pool
        for pool in plan.pools
    )
    return replace(plan, pools=tuple(kept))


def outdated(wanted: Plan, given: Plan, pools: Set[str]) -> Iterator[Readiness]:
    """For each of these pools whose limits are not the wanted ones."""
    for pool, has in zip(wanted.pools, given.pools, strict=True):
        name = pool.component.name
        if name in pools and (changes := limit_changes(_stated(has), _stated(pool))):
            message = (
                "its pods keep their limits, though a ConfigMap, a ceiling or this release now "
                f"gives others ({', '.join(map(str, changes))}). To restart it with those, "
                "set a new spec.restart.id"
            )
            yield Readiness(ReadyReason.RESTART_NEEDED, message).of(name)


def _stated(pool: PoolPlan) -> Limits:
    return {limit: pool.limits[limit] for limit in pool.stated}


def _kept(pool: PoolPlan, running: PoolPlan, record: Injected) -> PoolPlan:
    def as_injected(limit: Limit, has: Resolved) -> Resolved:
        if has.origin != Origin.MANIFEST or has == pool.limits[limit]:
            return has
        wanted = pool.wanted.get(limit, UNSET)
        return wanted if wanted.value == has.value else Resolved(has.value, Origin.DERIVED)

    pods = pool.component.worker.pods if pool.component.worker else ()
    entries = (record.get(entry_key(pool.component.name, pod), InjectedEntry()) for pod in pods)
    return replace(
        pool,
        limits={limit: as_injected(limit, has) for limit, has in running.limits.items()},
        capacity=running.capacity,
        injections=tuple(map(injection_of, entries)),
    )


def injection_of(entry: InjectedEntry) -> Injection:
    env, flags = ({name: int(n) for name, n in part.items()} for part in (entry.env, entry.flags))
    return Injection(env, flags)
