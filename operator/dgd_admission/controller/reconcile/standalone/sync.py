"""Standalone mode: runs a graph's pods. It never writes the DGD's spec."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from dgd_admission.admission.findings import Finding
from dgd_admission.admission.plan import Plan, make_plan
from dgd_admission.api.limits import Limit, Limits, Origin, Resolved
from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import Json
from dgd_admission.api.reasons import ReadyReason
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile import turns
from dgd_admission.controller.reconcile.outcome import Outcome
from dgd_admission.controller.reconcile.standalone.apply import NotYetError, RefusedError, converge
from dgd_admission.controller.reconcile.standalone.observe import observe
from dgd_admission.controller.reconcile.workers import Reports
from dgd_admission.in_force.pod_state import Phase
from dgd_admission.standalone.objects import objects_of
from dgd_admission.standalone.rollout.desired import desired_of
from dgd_admission.standalone.rollout.step import Desired, Step, next_step
from dgd_admission.standalone.rollout.targets import Fleet
from dgd_admission.standalone.unsupported import unsupported

_RETRY_SECONDS = 30.0
_OURS = (Origin.TUNED, Origin.POLICY, Origin.DERIVED)


class _Course(NamedTuple):
    plan: Plan | None
    """What to render. None: keep the revisions that exist."""
    reason: ReadyReason = ReadyReason.SERVING
    message: str = ""
    recheck: float | None = None


async def sync(
    ctx: Context, dgd: Json, plan: Plan, reports: Reports, may_change: Callable[[], bool]
) -> Outcome:
    if not plan.graph.components:
        message = "the DGD has no components, so nothing is changed. Add some, or delete it"
        return Outcome(ReadyReason.INVALID_GRAPH, message, None)
    fleet = await observe(ctx, dgd, reports)
    seconds_since_pod_left = _calm_for(ctx, key_of(dgd), fleet)
    course = _course(dgd, plan, fleet, may_change)
    frozen = Desired({c.name: c.replicas for c in plan.graph.components}, rules=plan.rollout)
    running = (revision.record for revisions in fleet.values() for revision in revisions)
    desired = (
        desired_of(dgd, course.plan, ctx.settings.engine_image, running) if course.plan else frozen
    )
    try:
        step = await _take(ctx, dgd, desired, fleet, seconds_since_pod_left)
    except NotYetError as error:
        return Outcome(ReadyReason.STARTING, str(error), course.plan, recheck=2)
    except RefusedError as error:
        course = _Course(None, ReadyReason.WRITE_REFUSED, str(error), _RETRY_SECONDS)
        try:
            step = await _take(
                ctx, dgd, frozen, await observe(ctx, dgd, reports), seconds_since_pod_left
            )
        except (NotYetError, RefusedError):
            return Outcome(course.reason, course.message, None, recheck=_RETRY_SECONDS)
    return _outcome(plan, course, step)


async def _take(
    ctx: Context, dgd: Json, desired: Desired, fleet: Fleet, seconds_since_pod_left: float
) -> Step:
    step = next_step(desired, fleet, seconds_since_pod_left)
    if fleet or desired.blueprints:
        await converge(ctx, dgd, objects_of(dgd, step.revisions))
    return step


def _course(dgd: Json, plan: Plan, fleet: Fleet, may_change: Callable[[], bool]) -> _Course:
    """Whether the pods get the limits that the policy asks for, or keep those that they have."""
    if refused := unsupported(dgd, plan.graph):
        return _Course(None, ReadyReason.UNSUPPORTED, _first(refused))
    held = _stored_limits(dgd) | {
        name: revisions[-1].record.limits for name, revisions in fleet.items()
    }
    if plan.audits:
        plan = _with_limits(plan, {pool.component.name: {} for pool in plan.pools} | held)
        if not plan.errors:
            return _Course(plan, ReadyReason.AUDITED, "the policy only audits, so no limit changes")
    if plan.errors:
        kept = _with_limits(plan, held)
        usable = not kept.errors and all(pool.component.name in held for pool in plan.pools)
        what = "pods keep their last good limits" if fleet or usable else "no pod is created"
        return _Course(
            kept if usable else None, ReadyReason.INVALID_LIMITS, f"{what}: {_first(plan.errors)}"
        )
    if _begun(plan, fleet) or may_change() or (kept := _with_limits(plan, held)).errors:
        return _Course(plan)
    return _Course(kept, ReadyReason.WAITING_FOR_TURN, turns.WAITING, turns.RETRY_SECONDS)


def _begun(plan: Plan, fleet: Fleet) -> bool:
    """No running pool would be given limits that none of its revisions has."""
    return all(
        _values(pool.wanted) in (_values(revision.record.limits) for revision in revisions)
        for pool in plan.pools
        if (revisions := fleet.get(pool.component.name))
    )


def _stored_limits(dgd: Json) -> dict[str, Limits]:
    """The limits in the DGD's status, for a pool whose Deployments somebody has deleted."""
    return {
        pool["component"]: {
            Limit(name): Resolved(limit.get("value"), Origin(limit["origin"]))
            for name, limit in pool["limits"].items()
            if limit["origin"] in _OURS
        }
        for pool in dgd.get("status", {}).get("admission", {}).get("pools", ())
        if "rollout" in pool
    }


def _with_limits(plan: Plan, limits: Mapping[str, Limits]) -> Plan:
    if all(limits.get(pool.component.name, pool.wanted) == pool.wanted for pool in plan.pools):
        return plan
    return make_plan(plan.graph, plan.policy, held=limits)


def _outcome(plan: Plan, course: _Course, step: Step) -> Outcome:
    standings = [(course.reason, course.message)]
    standings += [
        (ReadyReason(p.reason), f"{name}: {p.message}") for name, p in step.progress.items()
    ]
    reason, message = max(standings, key=lambda standing: standing[0].gravity)
    given = {pool.name: pool.target.record.limits for pool in step.pools}
    variants = {(r.record.component, _values(r.record.limits)) for r in step.revisions}
    return Outcome(
        reason,
        message or "every pool serves",
        _with_limits(plan, {pool.component.name: {} for pool in plan.pools} | given),
        step.progress,
        changing=len(variants) > len({component for component, _ in variants}),
        recheck=min(filter(None, (course.recheck, _next_look(step))), default=None),
    )


def _next_look(step: Step) -> float | None:
    """Pods come to serve, and run out of time, with no event to say so."""
    phases = {pod.phase for revision in step.revisions for pod in revision.pods}
    if Phase.JOINING in phases:
        return 1
    rolling = any(pool.old and not pool.settled for pool in step.pools)
    return 3 if phases - {Phase.SERVING, Phase.EVICTED} or (phases and rolling) else None


def _calm_for(ctx: Context, key: Key, fleet: Fleet) -> float:
    if any(revision.leaving for revisions in fleet.values() for revision in revisions):
        ctx.calm_since[key] = None
        return 0
    if key not in ctx.calm_since:
        return float("inf")
    since = ctx.calm_since[key] = ctx.calm_since[key] or ctx.now()
    return (ctx.now() - since).total_seconds()


def _values(limits: Limits) -> frozenset[tuple[Limit, int | None]]:
    return frozenset((limit, resolved.value) for limit, resolved in limits.items())


def _first(findings: tuple[Finding, ...] | list[Finding]) -> str:
    more = f" (and {len(findings) - 1} more)" if len(findings) > 1 else ""
    return f"{findings[0]}{more}"
