"""Standalone mode's decision: which limits the pods get, which pools restart, and why."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dgd_admission.admission.by_size import later_rollout_warnings
from dgd_admission.admission.choose import Ranked
from dgd_admission.admission.decision import WAITING, Decision, Deferral, first_finding, unwritten
from dgd_admission.admission.dialects import engine_image_version
from dgd_admission.admission.enforced import enforced_after
from dgd_admission.admission.findings import Finding, Rule
from dgd_admission.admission.neighbours import with_current_routers
from dgd_admission.admission.overrides import CurrentLimits, suspension
from dgd_admission.admission.plan import Plan, make_plan
from dgd_admission.api.limits import INJECTED_ORIGINS, Limit, Limits, Origin, Resolved
from dgd_admission.api.names import DYNAMO_COMPONENT_LABEL, Json
from dgd_admission.api.reasons import Readiness, ReadyReason, most_severe
from dgd_admission.api.status import DgdStatus
from dgd_admission.graph.model import Graph
from dgd_admission.injection.drift import pin_drifted
from dgd_admission.injection.stored import StoredDgd
from dgd_admission.standalone.adapters import adapted
from dgd_admission.standalone.blueprint import Blueprint
from dgd_admission.standalone.by_size import Sizer, sizer_of
from dgd_admission.standalone.current import (
    changing_components,
    is_live,
    lagging_pools,
    policy_settings,
)
from dgd_admission.standalone.drift import current_routers, drifted_pools, legacy_routers
from dgd_admission.standalone.guard_image import GuardImage
from dgd_admission.standalone.guard_layout import unguarded
from dgd_admission.standalone.probes import invalid_probes
from dgd_admission.standalone.replicas import Replicas
from dgd_admission.standalone.restarts import (
    lost_limits,
    restarts_of,
    risks_of,
    unreadable_restarts,
)
from dgd_admission.standalone.revision import RevisionRecord, last_restarts
from dgd_admission.standalone.rollout.desired import desired_of
from dgd_admission.standalone.rollout.step import Desired, Step, next_step
from dgd_admission.standalone.rollout.targets import RevisionsByComponent, Targets
from dgd_admission.standalone.unsupported import unsupported

_SERVING = Readiness(ReadyReason.SERVING, "every pool serves")
_PAUSED = "the rollout is paused, and so is any edit of the DGD other than its replicas"


@dataclass(frozen=True)
class Workloads:
    """A graph's workloads, and the operator's settings for new pods."""

    revisions: RevisionsByComponent
    engine_image: str
    unreadable: Mapping[str, Json] = field(default_factory=dict)
    """By name, the graph's Deployments whose record is missing or damaged."""
    seconds_since_pod_left: float = float("inf")
    nodes: Mapping[str, Json] = field(default_factory=dict)
    scaled: Mapping[str, int] = field(default_factory=dict)
    """By component, the replicas of its scaling adapter."""
    guard: GuardImage | None = None

    @property
    def records(self) -> list[RevisionRecord]:
        return [revision.record for own in self.revisions.values() for revision in own]

    @property
    def unreadable_components(self) -> set[str | None]:
        labels = (each["metadata"].get("labels", {}) for each in self.unreadable.values())
        return {each.get(DYNAMO_COMPONENT_LABEL) for each in labels}

    def replicas(self, graph: Graph) -> Replicas:
        return Replicas(graph, self.revisions, self.scaled, self.unreadable)

    def step_towards(self, desired: Desired) -> Step:
        return next_step(desired, self.revisions, self.seconds_since_pod_left, self.nodes)


@dataclass(frozen=True, kw_only=True)
class StandaloneDecision(Decision):
    step: Step


def decide(
    dgd: StoredDgd, policies: Ranked, running: Workloads, deferral: Deferral = Deferral.NOTHING
) -> StandaloneDecision:
    revisions = running.revisions
    dgd = dgd._replace(graph=running.replicas(dgd.graph).in_graph())
    dgd = dgd._replace(graph=with_current_routers(dgd.graph, current_routers(dgd, revisions)))
    refused = [*unsupported(dgd.written, dgd.graph), *invalid_probes(dgd.graph)]
    versions = bundled_versions(dgd.graph, _bundled_images(dgd, running))
    wanted = make_plan(dgd.graph, policies, versions=versions)
    current = _current_limits(dgd, wanted, running)
    sized = _sizer(dgd, wanted, running, renderable=not refused)
    wanted = sized(wanted)

    # `plan` starts as the wanted one. Audit, suspension, errors, a deferral and drift override it.
    plan = sized(current.under_audit(wanted))
    findings = [*refused, *plan.findings]
    blocked = suspension(plan, changing_components(plan, revisions)) if plan.suspended else None
    states = list(unwritten(plan))
    plan = sized(current.under_suspension(plan), frozen=plan.suspended.keys() & revisions.keys())
    findings += plan.errors
    pause, later = _pause(plan, revisions, sized), list(later_rollout_warnings(plan))
    usable, readiness = _usable(plan, refused, current)
    plan, changing = usable or wanted, changing_components(usable, revisions) if usable else {}
    if usable and deferral == Deferral.LIMITS:
        plan = _deferred(dgd, plan, current, running, sized)
        unavoidable = changing_components(plan, revisions)
        changing = {name: policy for name, policy in changing.items() if name not in unavoidable}
    desired = _desired(dgd, plan, running, rendered=bool(usable))
    if usable and (drifted := drifted_pools(dgd.written, plan, desired.blueprints, revisions)):
        plan, restarts_needed = pin_drifted(dgd.written, plan, drifted.keys(), drifted)
        desired = _desired(dgd, plan, running, rendered=True)
        states += restarts_needed

    goal = [(blueprint.name, blueprint.spec, blueprint.card) for blueprint in desired.blueprints]
    guardless = list(unguarded(desired.blueprints))
    if deferral == Deferral.RESTARTS:
        desired = _scaling_only(desired, revisions)
    if deferral == Deferral.RESTARTS or (deferral == Deferral.LIMITS and changing):
        states.append(WAITING[deferral])
    step = running.step_towards(desired)
    restarts = restarts_of(revisions, desired, step)
    unreadable = list(unreadable_restarts(revisions, running.unreadable, step, restarts))
    unrecorded = current.by_pool if running.unreadable else {}
    lost = lost_limits(revisions, step, unrecorded)
    if pause:  # The restarts are still announced, since they follow when the pause ends.
        step = running.step_towards(replace(_scaling_only(desired, revisions), paused=True))
    progress = (each.readiness.of(name) for name, each in step.progress.items())
    states += (each for each in progress if not (pause and each.reason == ReadyReason.ROLLING_OUT))
    states += _unreadable(running, step)
    limits = {pool.component.name: unrecorded.get(pool.component.name, {}) for pool in plan.pools}
    limits |= {pool.name: pool.target.record.limits for pool in step.pools}
    effective = plan.with_limits(limits)
    return StandaloneDecision(
        wanted=replace(wanted, legacy_routers=legacy_routers(wanted, revisions)),
        effective=effective,
        enforced=enforced_after(wanted, effective, lagging_pools(wanted, revisions), current.live),
        readiness=most_severe(readiness, *filter(None, (pause, blocked)), *states),
        findings=list(dict.fromkeys([*findings, *guardless])),
        remarks=guardless,
        restarts=[*restarts, *unreadable],
        risks=list(risks_of(restarts, revisions, desired)),
        later_rollouts=later,
        lost=lost,
        changing={} if pause else changing,
        notes=[pause.message] if pause else (),
        goal=goal,
        step=step,
    )


def _current_limits(dgd: StoredDgd, wanted: Plan, running: Workloads) -> CurrentLimits:
    """Takes each pool's limits from its latest revision, or else from the DGD's status."""
    latest = {name: own[-1].record for name, own in running.revisions.items()}
    limits: dict[str, Limits] = {name: record.limits for name, record in latest.items()}
    complete = all(component.name in limits for component in dgd.graph.components)
    status = None if complete else DgdStatus.or_none(dgd.stored.get("status"))
    for pool in status.admission.pools if status and status.admission else ():
        has_run = pool.rollout or pool.component in running.unreadable_components
        if has_run and pool.component not in limits:
            limits[pool.component] = {
                limit: Resolved(stored.value, Origin(stored.origin))
                for limit in Limit
                if (stored := pool.limits.get(limit)) and stored.origin in INJECTED_ORIGINS
            }
    roles = {name: record.role for name, record in latest.items()}
    current = CurrentLimits(limits, is_live(running.revisions), roles)
    return replace(current, by_pool=limits | current.of_replacements(wanted))


def _usable(
    plan: Plan, refused: Sequence[Finding], current: CurrentLimits
) -> tuple[Plan | None, Readiness]:
    """Returns the plan to render, or None if the existing revisions must stay as they are."""
    if not plan.graph.components:
        message = "the DGD has no components, so nothing is changed. Add some, or delete the DGD"
        return None, Readiness(ReadyReason.INVALID_GRAPH, message)
    if refused:
        return None, Readiness(ReadyReason.UNSUPPORTED, first_finding(refused))
    if plan.errors:
        pinned = current.pin(plan)
        # A current limit above a new ceiling runs anyway, so it must not block a fix of the graph.
        faults = [error for error in pinned.errors if error.rule != Rule.LIMIT_ABOVE_MAXIMUM]
        usable = not faults and all(pool.component.name in current.by_pool for pool in plan.pools)
        what = (
            "pods keep their last good limits" if current.roles or usable else "no pod is created"
        )
        message = f"{what}: {first_finding(plan.errors)}"
        return pinned if usable else None, Readiness(ReadyReason.INVALID_LIMITS, message)
    if audited := [pool.component.name for pool in plan.pools if pool.audited]:
        which = "" if len(audited) == len(plan.pools) else f" in {', '.join(audited)}"
        message = f"the policy only audits, so no limit changes{which}"
        return plan, Readiness(ReadyReason.AUDITED, message)
    return plan, _SERVING


def _deferred(
    dgd: StoredDgd, plan: Plan, current: CurrentLimits, running: Workloads, sized: Sizer
) -> Plan:
    """Pins each component until the graph gets its rollout slot.

    A component that restarts anyway takes the new limits now, or it would restart twice.
    """
    pinned = sized(current.pin(plan, frontends=True), frozen=current.roles.keys())
    if pinned.errors:
        return plan
    desired = _desired(dgd, pinned, running, rendered=True)
    restarts = restarts_of(running.revisions, desired, next_step(desired, running.revisions))
    restarting = {restart.component for restart in restarts}
    if any(c.is_frontend and c.name in restarting for c in plan.graph.components):
        return current.pin(plan, but=restarting)
    return sized(current.pin(plan, but=restarting, frontends=True), frozen=current.roles.keys())


def _pause(plan: Plan, revisions: RevisionsByComponent, sizer: Sizer) -> Readiness | None:
    """Returns `Suspended` if a suspended policy's change has reached only some of the pods."""

    def is_half_way(name: str) -> bool:
        own = revisions.get(name, ())
        records = (each.record for each in own if each.replicas or each is own[-1])
        return len({policy_settings(sizer.refitted(plan, record)) for record in records}) > 1

    return suspension(plan, filter(is_half_way, plan.suspended), _PAUSED)


def _desired(dgd: StoredDgd, plan: Plan, running: Workloads, rendered: bool) -> Desired:
    if rendered:
        desired = desired_of(
            dgd.written, plan, running.engine_image, running.records, running.guard
        )
    else:
        desired = Desired({c.name: c.replicas for c in dgd.graph.components}, rules=plan.rollout)
    return replace(desired, unreadable=running.unreadable, adapted=adapted(dgd.graph).keys())


def _scaling_only(desired: Desired, revisions: RevisionsByComponent) -> Desired:
    """Asks for no new revision. An empty pool stays empty, or its pods would soon be replaced."""
    empty = {
        blueprint.name
        for blueprint in desired.blueprints
        if (own := revisions.get(blueprint.name))
        and all(not each.replicas and each.record.spec != blueprint.spec for each in own)
    }
    replicas = {name: count for name, count in desired.replicas.items() if name not in empty}
    return replace(desired, blueprints=(), replicas=replicas)


def _sizer(dgd: StoredDgd, plan: Plan, running: Workloads, renderable: bool) -> Sizer:
    image_of = _bundled_images(dgd, running)
    versions = {
        c.name: engine_image_version(image_of(c.name))
        for c in dgd.graph.components
        if c.is_frontend and c.containers[0].image is None and not c.runtime_version_override
    }

    def blueprints_of(sized: Plan) -> Sequence[Blueprint]:
        return _desired(dgd, sized, running, renderable).blueprints

    workers = {pool.component.name for pool in plan.pools}
    frontends_readable = running.unreadable_components <= workers
    return sizer_of(dgd, plan, running.revisions, versions, frontends_readable, blueprints_of)


def _bundled_images(dgd: StoredDgd, running: Workloads) -> Callable[[str], str]:
    targets = Targets(running.revisions, running.engine_image)
    restarts = last_restarts(running.records)
    asked = ((dgd.written.get("spec") or {}).get("restart") or {}).get("id")
    return lambda name: targets.bundled_image(name, asked or restarts.get(name))


def bundled_versions(graph: Graph, image_of: Callable[[str], str]) -> dict[str, str]:
    """Returns, for each worker that names no image, the Dynamo version of its bundled image."""
    return {
        c.name: engine_image_version(image_of(c.name))
        for c in graph.components
        if c.worker and c.worker.image is None and not c.runtime_version_override
    }


def _unreadable(running: Workloads, step: Step) -> Iterator[Readiness]:
    """Reports each unreadable record, unless the step wants that revision and so rewrites it."""
    rewritten = {revision.record.deployment_name for revision in step.revisions}
    for name in sorted(set(running.unreadable) - rewritten):
        yield Readiness(
            ReadyReason.UNREADABLE_RECORD,
            f"Deployment {name} has no readable record, so it is left as it is, with its pods. "
            "Restore the annotation, or delete the Deployment once other pods serve",
        )
