"""Computes the next step of a graph's rollout from the desired and the running state."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from dgd_admission.api.names import Json
from dgd_admission.api.policy import Rollout, seconds
from dgd_admission.standalone.blueprint import Blueprint
from dgd_admission.standalone.naming import GLOBAL_SCOPE
from dgd_admission.standalone.revision import Revision
from dgd_admission.standalone.rollout.halting import (
    fallen_back,
    halted_if_failing,
    on_last_good,
    retried_if_refused,
)
from dgd_admission.standalone.rollout.model_change import Move
from dgd_admission.standalone.rollout.pause import paused
from dgd_admission.standalone.rollout.pool import PoolRollout
from dgd_admission.standalone.rollout.progress import PoolProgress, progress_of
from dgd_admission.standalone.rollout.safety import check_step
from dgd_admission.standalone.rollout.scarcity import Scarcity
from dgd_admission.standalone.rollout.targets import (
    RevisionsByComponent,
    Targets,
    graph_prefix,
    most_recent,
)

READY_SECONDS = 3600


@dataclass(frozen=True)
class Desired:
    """What the DGD and its policy ask for."""

    replicas: Mapping[str, int]
    """By component. Without `blueprints`, a component that is left out keeps its size."""
    blueprints: Sequence[Blueprint] = ()
    """If this is empty, the existing revisions stay and are only scaled."""
    engine_image: str = ""
    rules: Rollout = field(default_factory=Rollout)
    restart_order: Sequence[str] = ()
    """The components that take `spec.restart` one after another."""
    ready_seconds: Mapping[str, float] = field(default_factory=dict)
    """By component, how long a new pod may take to serve."""
    paused: bool = False
    """No pod is replaced, even in a rollout that has begun."""
    unreadable: Mapping[str, Json] = field(default_factory=dict)
    """By name, the graph's Deployments that have no readable record."""
    adapted: Set[str] = frozenset()
    """The components whose `replicas` come from a scaling adapter."""


@dataclass(frozen=True)
class Step:
    revisions: list[Revision]
    """All revisions that should exist after the step."""
    pools: list[PoolRollout]
    progress: dict[str, PoolProgress]


def next_step(
    desired: Desired,
    existing: RevisionsByComponent,
    seconds_since_pod_left: float = float("inf"),
    nodes: Mapping[str, Json] = {},
) -> Step:
    """Returns the next step. It keeps no state between calls."""
    existing = {name: [r.counting_ready_pods() for r in each] for name, each in existing.items()}
    targets = Targets(existing, desired.engine_image, desired.unreadable)
    move = _workers(desired, targets, seconds_since_pod_left)
    room = Scarcity(move.pools, seconds_since_pod_left, desired.rules.allow_downtime, nodes=nodes)
    unusable = {p.name for p in move.pools if p.unplaced and room.no_room(p, p)}
    move = replace(move, cannot_reuse=unusable)
    prefix = graph_prefix(desired.blueprints[0]) if desired.blueprints else ""
    view = move.view(prefix)
    frontends = _frontends(desired, targets, move, view, seconds_since_pod_left)
    in_view = view is not None and all(
        pool.settled and pool.target.record.scope in (view, GLOBAL_SCOPE) for pool in frontends
    )
    # In a move, the old workers stay until the frontends serve only the new namespace.
    moving = move.under_way and not (in_view and view == move.scope)

    pools = [*move.pools, *frontends]
    paced = [_paced(pool, pools, desired, move, moving) for pool in pools]
    paced = [p.shrunk(_still_needed(p, paced, moving)) if p.removed else p for p in paced]
    scarcity = replace(room, pools=paced, moving=moving, new_pods_seen=in_view or not moving)
    with_room = paced if desired.paused else scarcity.stepped()
    stepped = [_recorded(pool, desired, moving or move.undecided) for pool in with_room]

    after = replace(scarcity, pools=stepped)
    kept = [revision for pool in stepped for revision in _worth_keeping(pool, desired)]
    check_step(existing, stepped, kept)
    progress = {pool.name: progress_of(pool, after) for pool in stepped if not pool.removed}
    return Step(kept, stepped, progress)


def _workers(desired: Desired, targets: Targets, seconds_since_pod_left: float) -> Move:
    """Returns all pools but the frontends, each with the revision that it should roll out."""
    members = [blueprint for blueprint in desired.blueprints if not blueprint.component.is_frontend]
    pools = _without_blueprint(desired, targets, frontends=False)
    scope = ""
    if desired.blueprints:
        scope = targets.scope(members, graph_prefix(desired.blueprints[0]), desired.rules.together)
        pools += [targets.pool(member, scope) for member in members]
    move = Move(pools, scope or _scope_of(pools, scope))
    pools = move.without_dead_scopes(all_known=not desired.unreadable)
    pools = fallen_back(
        [
            pool if _is_superseded(pool, pools) else _checked(pool, desired, seconds_since_pod_left)
            for pool in pools
        ]
    )
    scope = _scope_of(pools, scope)
    return Move([pool.without_unserved_old_pods() for pool in pools], scope)


def _is_superseded(pool: PoolRollout, pools: Sequence[PoolRollout]) -> bool:
    """Whether another pool has taken this one's place. Its failure then calls off no rollout."""
    return (pool.removed or pool.frozen) and not all(p.frozen for p in pool.replacements(pools))


def _scope_of(pools: Sequence[PoolRollout], default: str) -> str:
    wanted = sorted((pool for pool in pools if pool.replicas), key=lambda pool: pool.frozen)
    scopes = (pool.target.record.scope for pool in wanted)
    return next((scope for scope in scopes if scope != GLOBAL_SCOPE), default)


def _frontends(
    desired: Desired, targets: Targets, move: Move, view: str | None, seconds_since_pod_left: float
) -> list[PoolRollout]:
    pools = _without_blueprint(desired, targets, frontends=True)
    for blueprint in (b for b in desired.blueprints if b.component.is_frontend):
        records = [revision.record for revision in targets.existing.get(blueprint.name, ())]
        # The frontends' new spec may name a model that has not come up.
        went_back = records and records[-1].scope == view and _move_called_off(move.pools)
        if records and (view is None or went_back):
            pools.append(targets.unchanged(blueprint.name, blueprint.component.replicas))
            continue
        pools.append(targets.pool(blueprint, view or move.scope))
    return [
        on_last_good(_checked(pool, desired, seconds_since_pod_left)).without_unserved_old_pods()
        for pool in pools
    ]


def _move_called_off(pools: Sequence[PoolRollout]) -> bool:
    return any(p.halted and p.halted.record.scope != p.target.record.scope for p in pools)


def _without_blueprint(desired: Desired, targets: Targets, frontends: bool) -> list[PoolRollout]:
    """Returns the pools that the DGD no longer names, or all while it cannot be rendered."""
    planned = {blueprint.name for blueprint in desired.blueprints}

    def pool(name: str) -> PoolRollout:
        if planned or name in desired.replicas:
            return targets.unchanged(name, desired.replicas.get(name))
        # An edit that cannot be carried out must not remove what it was to replace.
        size = max(revision.replicas for revision in targets.existing[name])
        return replace(targets.unchanged(name, size), frozen=True)

    return [
        pool(name)
        for name, revisions in targets.existing.items()
        if name not in planned and revisions[-1].record.is_frontend == frontends
    ]


def _checked(pool: PoolRollout, desired: Desired, seconds_since_pod_left: float) -> PoolRollout:
    timeout = desired.rules.ready_timeout
    allowed = desired.ready_seconds.get(pool.name, seconds(timeout) if timeout else READY_SECONDS)
    pool = retried_if_refused(pool, seconds_since_pod_left)
    return halted_if_failing(pool, allowed, seconds_since_pod_left)


def _paced(
    pool: PoolRollout, pools: Sequence[PoolRollout], desired: Desired, move: Move, moving: bool
) -> PoolRollout:
    """Removes the old pods that new pods have replaced, and asks for the next new pods."""
    is_worker = not pool.target.record.is_frontend
    if pool.frozen or pool.removed:
        return pool
    if desired.paused and (moving or not move.under_way):
        return paused(pool, moving)
    if moving and is_worker:
        return pool.keeping(pool.replicas).grown(move.most(pool))
    if move.under_way and is_worker:
        # The frontends have moved on, so a last old pod only keeps a GPU from its replacement.
        return replace(pool.keeping(0).grown(), made_room=True)
    pool = pool.keeping(pool.replicas - pool.target.serving)
    # In a move the workers wait for the frontends, so the frontends must not wait too.
    if not move.under_way and (before := _restarting_before(pool, pools, desired.restart_order)):
        return replace(pool.grown(most=0), waiting=f"{before} restarts first")
    return pool.grown()


def _still_needed(removed: PoolRollout, pools: Sequence[PoolRollout], moving: bool) -> int:
    """Counts the pods of a removed component that must stay until its replacement pools serve."""
    established = sum(revision.established for revision in removed.revisions)
    staying = [pool for pool in pools if pool.replicas]
    has_served = (any(r.serving or r.record.proven for r in pool.revisions) for pool in staying)
    if moving or _move_called_off(pools) or not all(has_served):
        return established
    return min(established, sum(other.missing for other in removed.replacements(pools)))


def _restarting_before(
    pool: PoolRollout, pools: Sequence[PoolRollout], order: Sequence[str]
) -> str | None:
    restart = pool.target.record.restart_id
    restarting = any(old.serving and old.record.restart_id != restart for old in pool.old)
    if pool.name not in order or pool.target.replicas or not restarting or pool.halted:
        return None
    unsettled = {p.name for p in pools if p.halted or (p.old and not p.settled)}
    return next((name for name in order[: order.index(pool.name)] if name in unsettled), None)


def _recorded(pool: PoolRollout, desired: Desired, on_trial: bool) -> PoolRollout:
    enough = pool.replicas if pool.old else min(pool.replicas, 1)
    if pool.target.serving >= enough and not (on_trial or pool.removed):
        pool = replace(pool, target=pool.target.noting(proven=True))
    if pool.removed:
        pool = replace(pool, target=pool.target.noting(removed=True))
    elif not pool.frozen:
        adapted = pool.name in desired.adapted
        sized = pool.target.noting(pool_size=pool.replicas, adapted=adapted, removed=False)
        pool = replace(pool, target=sized)
    return most_recent(pool)


def _worth_keeping(pool: PoolRollout, desired: Desired) -> list[Revision]:
    """Returns the revisions to keep. An empty one stays as a fallback, or to record a halt."""
    if pool.removed:
        return [revision for revision in pool.revisions if not revision.gone]
    kept = {pool.target.record.id}
    if pool.halted:
        kept.add(pool.halted.record.id)
    if not desired.blueprints:
        kept.update(old.record.id for old in pool.old if old.record.halted)
    if pool.last_good and not pool.target.record.proven:
        kept.add(pool.last_good.record.id)
    return [r for r in pool.revisions if r.record.id in kept or not r.gone]
