"""Standalone mode's decision: which limits the pods get, which pools restart, and why."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dgd_admission.admission.by_size import foreseen
from dgd_admission.admission.choose import Ranked
from dgd_admission.admission.decision import (
    WAITING,
    Decision,
    Hold,
    first_finding,
    unwritten,
)
from dgd_admission.admission.dialects import engine_image_version
from dgd_admission.admission.enforced import enforced_after, inherited_limits
from dgd_admission.admission.findings import Finding, Rule
from dgd_admission.admission.neighbours import keeping_routers
from dgd_admission.admission.plan import Plan, make_plan
from dgd_admission.api.limits import INJECTED_ORIGINS, Limit, Limits, Origin, Resolved
from dgd_admission.api.names import Json
from dgd_admission.api.reasons import Readiness, ReadyReason, gravest
from dgd_admission.api.status import DgdStatus
from dgd_admission.graph.model import Graph
from dgd_admission.injection.kept import keeping, outdated
from dgd_admission.injection.stored import StoredDgd
from dgd_admission.standalone.blueprint import Blueprint
from dgd_admission.standalone.by_size import Sizer, sizer_of
from dgd_admission.standalone.given import changing_of, is_live, kept_routers, lagging_pools
from dgd_admission.standalone.guard_image import GuardImage
from dgd_admission.standalone.guard_layout import unguarded
from dgd_admission.standalone.kept import kept_injections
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
from dgd_admission.standalone.rollout.targets import Fleet, Targets
from dgd_admission.standalone.routers import held_routers
from dgd_admission.standalone.suspension import held_back, pause_of, while_suspended
from dgd_admission.standalone.unsupported import unsupported

_SERVING = Readiness(ReadyReason.SERVING, "every pool serves")


@dataclass(frozen=True)
class Running:
    """What there is of a graph."""

    fleet: Fleet
    engine_image: str
    unreadable: Mapping[str, Json] = field(default_factory=dict)
    """By name, its Deployments whose record is missing or damaged."""
    seconds_since_pod_left: float = float("inf")
    nodes: Mapping[str, Json] = field(default_factory=dict)
    scaled: Mapping[str, int] = field(default_factory=dict)
    """By component, the replicas of its scaling adapter."""
    guard: GuardImage | None = None

    @property
    def records(self) -> list[RevisionRecord]:
        return [revision.record for revisions in self.fleet.values() for revision in revisions]

    def replicas(self, graph: Graph) -> Replicas:
        return Replicas(graph, self.fleet, self.scaled, self.unreadable)


@dataclass(frozen=True, kw_only=True)
class StandaloneDecision(Decision):
    step: Step


def decide(
    dgd: StoredDgd, policies: Ranked, running: Running, hold: Hold = Hold.NOTHING
) -> StandaloneDecision:
    fleet = running.fleet
    dgd = dgd._replace(graph=running.replicas(dgd.graph).in_graph())
    dgd = dgd._replace(graph=keeping_routers(dgd.graph, held_routers(dgd, fleet)))
    versions = bundled_versions(dgd.graph, _bundled_images(dgd, running))
    wanted = make_plan(dgd.graph, policies, versions=versions)
    held = _held(dgd, running)
    held |= inherited_limits(wanted, {n: each[-1].record.role for n, each in fleet.items()}, held)
    refused = [*unsupported(dgd.written, dgd.graph), *invalid_probes(dgd.graph)]
    sized = _sizer(dgd, wanted, running, renderable=not refused)
    wanted = sized(wanted)
    enforced = sized(wanted.enforced(held, is_live(fleet)))
    suspended = enforced.suspended.keys() & fleet.keys()
    allowed = sized(while_suspended(enforced, held, fleet), frozen=suspended)
    plan, readiness = _renderable(allowed, refused, held, bool(fleet))
    readiness = gravest(readiness, *held_back(enforced, fleet))
    changing = changing_of(plan, fleet) if plan else {}
    if plan and hold == Hold.LIMITS:
        plan = _until_its_turn(dgd, plan, held, running, sized)
        changing = {
            name: changing[name] for name in changing.keys() - changing_of(plan, fleet).keys()
        }
        readiness = gravest(readiness, WAITING[hold]) if changing else readiness

    desired = _desired(dgd, plan or wanted, running, rendered=plan is not None)
    if plan and (kept := kept_injections(dgd.written, plan, desired.blueprints, fleet)):
        fresh, plan = plan, keeping(dgd.written, plan, kept.keys(), kept)
        desired = _desired(dgd, plan, running, rendered=True)
        readiness = gravest(readiness, *outdated(fresh, plan, kept.keys()))
    goal = [(blueprint.name, blueprint.spec, blueprint.card) for blueprint in desired.blueprints]
    guardless = list(unguarded(desired.blueprints))
    if hold == Hold.RESTARTS:
        desired, readiness = _as_it_is(desired, fleet), gravest(readiness, WAITING[hold])
    step = next_step(desired, fleet, running.seconds_since_pod_left, running.nodes)
    restarts = restarts_of(fleet, desired, step)
    unreadable = list(unreadable_restarts(fleet, running.unreadable, step, restarts))
    unread = held if running.unreadable else {}
    lost = lost_limits(fleet, step, unread)
    if pause := pause_of(allowed, fleet, sized):
        # The restarts are still announced, since they follow when the pause ends.
        still = replace(_as_it_is(desired, fleet), paused=True)
        step = next_step(still, fleet, running.seconds_since_pod_left, running.nodes)
        changing, readiness = {}, gravest(pause, readiness)
    limits = {pool.component.name: unread.get(pool.component.name, {}) for pool in wanted.pools}
    limits |= {pool.name: pool.target.record.limits for pool in step.pools}
    states = [progress.readiness.of(name) for name, progress in step.progress.items()]
    if pause:
        states = [state for state in states if state.reason != ReadyReason.ROLLING_OUT]
    given = (plan or wanted).holding(limits)
    return StandaloneDecision(
        wanted=replace(wanted, kept_routers=kept_routers(wanted, fleet)),
        given=given,
        enforced=enforced_after(wanted, given, lagging_pools(wanted, fleet), is_live(fleet)),
        readiness=gravest(readiness, *unwritten(enforced), *states, *_unreadable(running, step)),
        findings=list(dict.fromkeys([*refused, *enforced.findings, *allowed.errors, *guardless])),
        remarks=guardless,
        restarts=[*restarts, *unreadable],
        risks=list(risks_of(restarts, fleet, desired)),
        foreseen=list(foreseen(allowed)),
        lost=lost,
        changing=changing,
        notes=[pause.message] if pause else (),
        goal=goal,
        step=step,
    )


def _renderable(
    plan: Plan, refused: Sequence[Finding], held: Mapping[str, Limits], exists: bool
) -> tuple[Plan | None, Readiness]:
    """The plan to render, or None to keep the revisions that exist."""
    if not plan.graph.components:
        message = "the DGD has no components, so nothing is changed. Add some, or delete it"
        return None, Readiness(ReadyReason.INVALID_GRAPH, message)
    if refused:
        return None, Readiness(ReadyReason.UNSUPPORTED, first_finding(refused))
    if plan.errors:
        kept = plan.holding(held)
        # What is above a new ceiling still runs, so it must not keep a graph from being mended.
        faults = [error for error in kept.errors if error.rule != Rule.LIMIT_ABOVE_MAXIMUM]
        usable = not faults and all(pool.component.name in held for pool in plan.pools)
        what = "pods keep their last good limits" if exists or usable else "no pod is created"
        message = f"{what}: {first_finding(plan.errors)}"
        return kept if usable else None, Readiness(ReadyReason.INVALID_LIMITS, message)
    if audited := [pool.component.name for pool in plan.pools if pool.audited]:
        which = "" if len(audited) == len(plan.pools) else f" in {', '.join(audited)}"
        message = f"the policy only audits, so no limit changes{which}"
        return plan, Readiness(ReadyReason.AUDITED, message)
    return plan, _SERVING


def _desired(dgd: StoredDgd, plan: Plan, running: Running, rendered: bool) -> Desired:
    if rendered:
        desired = desired_of(
            dgd.written, plan, running.engine_image, running.records, running.guard
        )
    else:
        desired = Desired({c.name: c.replicas for c in dgd.graph.components}, rules=plan.rollout)
    return replace(desired, unreadable=running.unreadable.keys())


def _as_it_is(desired: Desired, fleet: Fleet) -> Desired:
    """Only scales. An empty pool stays empty, rather than start pods that are already outdated."""
    empty = {
        blueprint.name: 0
        for blueprint in desired.blueprints
        if (revisions := fleet.get(blueprint.name))
        and all(not r.replicas and r.record.spec != blueprint.spec for r in revisions)
    }
    return replace(desired, blueprints=(), replicas={**desired.replicas, **empty})


def _until_its_turn(
    dgd: StoredDgd, plan: Plan, held: Mapping[str, Limits], running: Running, sized: Sizer
) -> Plan:
    """Pools keep their limits, unless they restart anyway and would have to do so twice."""
    kept = sized(plan.holding(held, is_live(running.fleet)), frozen=running.fleet.keys())
    if kept.errors:
        return plan
    desired = _desired(dgd, kept, running, rendered=True)
    restarts = restarts_of(running.fleet, desired, next_step(desired, running.fleet))
    restarting = {restart.component for restart in restarts}
    frontends_restart = any(c.is_frontend and c.name in restarting for c in plan.graph.components)
    staying = {name: limits for name, limits in held.items() if name not in restarting}
    if frontends_restart:
        return plan.holding(staying)
    return sized(plan.holding(staying, kept.live), frozen=running.fleet.keys())


def _held(dgd: StoredDgd, running: Running) -> dict[str, Limits]:
    """The limits that each pool has. The status knows them where no record can be read."""
    fleet = running.fleet
    held: dict[str, Limits] = {name: each[-1].record.limits for name, each in fleet.items()}
    if all(component.name in held for component in dgd.graph.components):
        return held
    status = DgdStatus.or_none(dgd.stored.get("status"))
    for pool in status.admission.pools if status and status.admission else ():
        if (pool.rollout or running.unreadable) and pool.component not in held:
            held[pool.component] = {
                limit: Resolved(stored.value, Origin(stored.origin))
                for limit in Limit
                if (stored := pool.limits.get(limit)) and stored.origin in INJECTED_ORIGINS
            }
    return held


def _sizer(dgd: StoredDgd, plan: Plan, running: Running, renderable: bool) -> Sizer:
    image_of = _bundled_images(dgd, running)
    versions = {
        c.name: engine_image_version(image_of(c.name))
        for c in dgd.graph.components
        if c.is_frontend and c.containers[0].image is None and not c.runtime_version_override
    }

    def blueprints_of(sized: Plan) -> Sequence[Blueprint]:
        return _desired(dgd, sized, running, renderable).blueprints

    return sizer_of(dgd, plan, running.fleet, versions, not running.unreadable, blueprints_of)


def _bundled_images(dgd: StoredDgd, running: Running) -> Callable[[str], str]:
    targets = Targets(running.fleet, running.engine_image)
    restarts = last_restarts(running.records)
    asked = ((dgd.written.get("spec") or {}).get("restart") or {}).get("id")
    return lambda name: targets.bundled_image(name, asked or restarts.get(name))


def bundled_versions(graph: Graph, image_of: Callable[[str], str]) -> dict[str, str]:
    """The Dynamo version of each worker that names no image, by the one that it will run."""
    return {
        c.name: engine_image_version(image_of(c.name))
        for c in graph.components
        if c.worker and c.worker.image is None and not c.runtime_version_override
    }


def _unreadable(running: Running, step: Step) -> Iterator[Readiness]:
    """A record that is wanted as it was is simply written again."""
    rewritten = {revision.record.deployment_name for revision in step.revisions}
    for name in sorted(set(running.unreadable) - rewritten):
        yield Readiness(
            ReadyReason.UNREADABLE_RECORD,
            f"Deployment {name} has no readable record, so it is left as it is, with its pods. "
            "Restore the annotation, or delete the Deployment once other pods serve",
        )
