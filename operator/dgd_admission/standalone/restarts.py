"""Which pods a step replaces, which fields cause that, and at what risk."""

from collections.abc import Iterator, Mapping, Sequence

from dgd_admission.admission.decision import PodChange, Restart, limit_changes, limits_lost
from dgd_admission.admission.dialects import GATE_VARIABLES
from dgd_admission.admission.live import (
    CLOSE_ADMIN_API_VARIABLE,
    LIVE_VARIABLES,
    POLICY_FILE_VARIABLE,
)
from dgd_admission.api.limits import Limit, Limits, Origin, Resolved, counts_requests
from dgd_admission.api.names import DYNAMO_COMPONENT_LABEL, ROLE_LABEL, Json
from dgd_admission.graph.template import needs_gpu
from dgd_admission.injection import router_file
from dgd_admission.standalone.blueprint import Blueprint
from dgd_admission.standalone.compare import differences
from dgd_admission.standalone.naming import GLOBAL_SCOPE
from dgd_admission.standalone.revision import RevisionRecord
from dgd_admission.standalone.rollout.pool import PoolRollout
from dgd_admission.standalone.rollout.step import Desired, Step
from dgd_admission.standalone.rollout.targets import RevisionsByComponent

_LONG_REQUEST_SECONDS = 120
_MOVE = PodChange("the graph moves to a new Dynamo namespace, as a change of model needs")
_TOGETHER = PodChange("rollout.together starts a second copy of the whole graph")
_UNREADABLE = PodChange(
    "its record is unreadable, so the old pods stay until you delete their Deployment"
)


def restarts_of(revisions: RevisionsByComponent, desired: Desired, step: Step) -> list[Restart]:
    """Returns the running components for which the step starts another revision."""
    blueprints = {blueprint.name: blueprint for blueprint in desired.blueprints}
    running = [pool for pool in step.pools if any(r.replicas for r in revisions.get(pool.name, ()))]
    scopes = {record.scope for record in _latest(revisions) if not record.is_frontend}
    scopes = scopes or {record.scope for record in _latest(revisions)}
    moves = any(
        pool.replicas and pool.target.record.scope not in (*scopes, GLOBAL_SCOPE)
        for pool in step.pools
        if not pool.target.record.is_frontend
    )
    move = _TOGETHER if desired.rules.together else _MOVE
    restarts = []
    for pool in running:
        old, blueprint = revisions[pool.name][-1].record, blueprints.get(pool.name)
        if pool.removed:
            restarts.append(Restart(pool.name, [_removal(pool, revisions, step)]))
        elif blueprint and pool.replicas and _replaces(pool, old, blueprint, moves):
            changes = _changes(old, pool.target.record, blueprint)
            restarts.append(Restart(pool.name, changes or [move]))
    order = list(blueprints)
    return sorted(restarts, key=lambda r: order.index(r.component) if r.component in order else -1)


def unreadable_restarts(
    revisions: RevisionsByComponent,
    unreadable: Mapping[str, Json],
    step: Step,
    known: Sequence[Restart],
) -> Iterator[Restart]:
    """Yields the components that get new pods beside a Deployment whose record is unreadable."""
    running = [
        each["metadata"]["labels"] for each in unreadable.values() if each["spec"]["replicas"]
    ]
    staying = {pool.name for pool in step.pools if not pool.removed}
    for pool in step.pools:
        new = pool.target.record
        existing = (r.record.deployment_name for r in revisions.get(pool.name, ()))
        if not pool.replicas or new.deployment_name in (*unreadable, *existing):
            continue
        same_role = (each for each in running if each.get(ROLE_LABEL) == new.role)
        before = {each.get(DYNAMO_COMPONENT_LABEL) for each in same_role}
        if (pool.name in before or before - staying) and pool.name not in dict(known):
            yield Restart(pool.name, [_UNREADABLE])


def lost_limits(
    revisions: RevisionsByComponent, step: Step, unread: Mapping[str, Limits]
) -> dict[str, Limits]:
    """Returns the limits that each pool loses. A new pool replaces a removed one of its role.

    `unread` has the current limits of the pools whose record is unreadable.
    """
    removed = {p.target.record.role: p.target.record for p in step.pools if p.removed}
    lost: dict[str, Limits] = {}
    for pool in step.pools:
        new = pool.target.record
        old = revisions[pool.name][-1].record if pool.name in revisions else removed.get(new.role)
        had = _limits_with_ceiling(old) if old else unread.get(pool.name, {})
        if gone := limits_lost(had, _limits_with_ceiling(new)):
            lost[pool.name] = gone
    return lost


def _limits_with_ceiling(record: RevisionRecord) -> Limits:
    """Adds the request limit that a ceiling injected, since `record.limits` does not list it."""
    if counts_requests(record.limits) or not record.injected:
        return record.limits
    bound = {GATE_VARIABLES.get(name): value for name, value in record.injected.env.items()}
    request = bound.get(Limit.REQUEST_LIMIT)
    return {
        **record.limits,
        **({Limit.REQUEST_LIMIT: Resolved(request, Origin.DERIVED)} if request else {}),
    }


def risks_of(
    restarts: Sequence[Restart], revisions: RevisionsByComponent, desired: Desired
) -> Iterator[str]:
    blueprints: Mapping[str, Blueprint] = {b.name: b for b in desired.blueprints}
    for name in (restart.component for restart in restarts):
        grace = revisions[name][-1].record.template["spec"]["terminationGracePeriodSeconds"]
        if grace < _LONG_REQUEST_SECONDS:
            yield (
                f"{name}: a stream that outlasts the grace period of {grace} s is cut. Set "
                "terminationGracePeriodSeconds above the longest request, or leave it out"
            )
        new = blueprints.get(name)
        if new and new.component.replicas == 1 and needs_gpu(new.template["spec"]):
            down = desired.rules.allow_downtime
            without = "is down until its new pod is ready" if down else "waits for one"
            yield (
                f"{name}: its only pod needs a spare GPU to be replaced; with none, "
                f"the pool {without}"
            )


def _latest(revisions: RevisionsByComponent) -> Iterator[RevisionRecord]:
    return (own[-1].record for own in revisions.values())


def _replaces(pool: PoolRollout, old: RevisionRecord, blueprint: Blueprint, moves: bool) -> bool:
    if pool.target.record.id != old.id:
        return True
    # In a move the frontends go last, when the new workers serve.
    later = old.is_frontend and not pool.halted
    return later and (old.spec != blueprint.spec or (moves and not blueprint.is_global))


def _changes(old: RevisionRecord, new: RevisionRecord, blueprint: Blueprint) -> list[PodChange]:
    if old.spec == blueprint.spec:
        return []
    limits_changed = limit_changes(old.limits, blueprint.limits)
    written = blueprint.template
    if new.spec == blueprint.spec:
        fields = differences(old.without_guard, new.without_guard, written)
    else:  # The new revision is not rendered yet, so a missing field may be a default of ours.
        fields = [c for c in differences(old.without_guard, written, written) if c.new is not None]
    ours = [*(GATE_VARIABLES if limits_changed else ())]
    ours += (name for name in old.buckets if name not in blueprint.component.containers[0].env)
    if old.live != blueprint.live:
        ours += [*LIVE_VARIABLES, CLOSE_ADMIN_API_VARIABLE]
        limits_changed.append(_live_change(old, blueprint))
    if old.router_file != blueprint.router_file:
        before, after = (str(f) if f else None for f in (old.router_file, blueprint.router_file))
        limits_changed.append(PodChange(POLICY_FILE_VARIABLE, before, after, public=True))
        fields = [change for change in fields if not router_file.is_part(change.field)]
    fields = [change for change in fields if not any(f"[{name}]" in change.field for name in ours)]
    return [*limits_changed, *fields] or [PodChange("the component's type or annotations")]


def _live_change(old: RevisionRecord, blueprint: Blueprint) -> PodChange:
    before, after = ("Live" if live else None for live in (old.live, blueprint.live))
    return PodChange("its router and admin API, for tuning.mode", before, after, public=True)


def _removal(pool: PoolRollout, revisions: RevisionsByComponent, step: Step) -> PodChange:
    role = pool.target.record.role
    for other in step.pools:
        if other.name not in revisions and other.target.record.role == role:
            return PodChange("name", pool.name, other.name)
    return PodChange("the DGD no longer names it")
