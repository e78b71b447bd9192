"""Carries out standalone mode's decision: runs a graph's pods. Limits go into no DGD."""

from collections.abc import Callable
from functools import partial

from dgd_admission.admission.choose import Ranked, identity_of, rank_policies
from dgd_admission.admission.decision import WAITING, Decision, Deferral
from dgd_admission.api.meta import key_of
from dgd_admission.api.names import Json
from dgd_admission.api.reasons import Readiness, ReadyReason, most_severe
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.controller.context import Context
from dgd_admission.controller.memory.results import GraphResult
from dgd_admission.controller.reconcile import drain_marks
from dgd_admission.controller.reconcile.annotations import update_annotations
from dgd_admission.controller.reconcile.outcome import Outcome, soonest
from dgd_admission.controller.reconcile.ownership import deployment_of, pods_of
from dgd_admission.controller.reconcile.pacing import paced, settle_slots
from dgd_admission.controller.reconcile.reading import read
from dgd_admission.controller.reconcile.results import full_result
from dgd_admission.controller.reconcile.standalone import adapters, claims
from dgd_admission.controller.reconcile.standalone.apply import converge
from dgd_admission.controller.reconcile.standalone.observe import observe, revisions_only
from dgd_admission.controller.reconcile.standalone.writes import NotYetError, RefusedError, Setback
from dgd_admission.controller.reconcile.status import write_graph_status
from dgd_admission.controller.reconcile.workers import Reports, gather_reports
from dgd_admission.controller.runtime.settings import OperatingMode
from dgd_admission.graph.model import Graph
from dgd_admission.in_force.pod_state import Phase, is_ready
from dgd_admission.injection.stored import StoredDgd
from dgd_admission.standalone.adapters import adapted
from dgd_admission.standalone.current import policy_settings
from dgd_admission.standalone.decide import StandaloneDecision, Workloads, decide
from dgd_admission.standalone.objects import adapters_of, objects_of
from dgd_admission.standalone.replicas import Replicas
from dgd_admission.standalone.rollout.step import Step

_RETRY_SECONDS = 30.0


class Standalone:
    name = OperatingMode.STANDALONE
    runs_pods = True

    def preview(
        self, ctx: Context, subject: Json, previous: Json | None
    ) -> Callable[[StoredDgd, Ranked], Decision]:
        running = revisions_only(ctx, previous or subject)
        return lambda dgd, policies: decide(dgd, policies, running)

    async def reconcile(self, ctx: Context, dgd: Json) -> tuple[GraphResult, float | None]:
        await claims.disown(ctx, dgd)
        stored, policies, reread = await read(ctx, dgd)
        reports = await gather_reports(ctx, key_of(dgd), stored.graph)
        outcome = await _sync(ctx, stored, policies, reports)
        await update_annotations(ctx, dgd, outcome.decision)
        settle_slots(ctx, key_of(dgd), outcome.decision, outcome.changing)
        await adapters.follow(ctx, stored)
        return full_result(dgd, outcome, reports), soonest(outcome.recheck, reports.recheck, reread)

    async def report(self, ctx: Context, dgd: Json, result: GraphResult) -> None:
        await write_graph_status(ctx, dgd, result)

    def adapter_replicas(self, ctx: Context, dgd: Json) -> dict[str, int]:
        return adapters.scaled(ctx, dgd)

    def pool_sizes(self, ctx: Context, dgd: Json) -> Callable[[Graph], Replicas] | None:
        return revisions_only(ctx, dgd).replicas


async def _sync(ctx: Context, dgd: StoredDgd, policies: Ranked, reports: Reports) -> Outcome:
    running, decision, wait = await _decide(ctx, dgd, policies, reports)
    if await _mark_for_draining(ctx, dgd, decision.step, running):
        # That took a moment, in which a replacement pod may have stopped serving.
        running, decision, wait = await _decide(ctx, dgd, policies, reports)
    if _shrinking(decision.step, running) and _is_outdated(ctx, dgd.stored, policies):
        return _outcome(decision, [Setback(WAITING[Deferral.RESTARTS], 1)])
    try:
        return _outcome(decision, await _write_step(ctx, dgd, decision.step, running), wait)
    except NotYetError as error:
        return Outcome(decision, Readiness(ReadyReason.STARTING, str(error)), recheck=2)
    except RefusedError as error:
        refusal = Setback(error.readiness, _RETRY_SECONDS)
    # What runs is still scaled and repaired.
    running = await observe(ctx, dgd, reports)
    decision = decide(dgd, policies, running, Deferral.RESTARTS)
    try:
        return _outcome(decision, [refusal, *await _write_step(ctx, dgd, decision.step, running)])
    except (NotYetError, RefusedError):
        return _outcome(decision, [refusal])


async def _decide(
    ctx: Context, dgd: StoredDgd, policies: Ranked, reports: Reports
) -> tuple[Workloads, StandaloneDecision, float | None]:
    running = await observe(ctx, dgd, reports)
    decider = partial(decide, dgd, policies, running)
    return running, *await paced(ctx, dgd.stored, decider, not (policies or running.revisions))


def _is_outdated(ctx: Context, dgd: Json, policies: Ranked) -> bool:
    """Whether the DGD or a policy was edited while the reconcile waited for pods to answer."""
    key = key_of(dgd)
    latest = ctx.cache.get(DGD, key)
    if not latest or latest["metadata"]["generation"] != dgd["metadata"]["generation"]:
        return True
    current = rank_policies(identity_of(latest), ctx.cache.policies(key))
    return [each.spec for each in current] != [each.spec for each in policies]


def _shrinking(step: Step, running: Workloads) -> dict[str, int]:
    """Returns, by name, the new size of each Deployment that the step scales down."""
    sizes = {revision.record.deployment_name: revision.replicas for revision in step.revisions}
    before = (revision for own in running.revisions.values() for revision in own)
    had = {revision.record.deployment_name: revision.replicas for revision in before}
    return {name: sizes.get(name, 0) for name in had if sizes.get(name, 0) < had[name]}


async def _mark_for_draining(ctx: Context, dgd: StoredDgd, step: Step, running: Workloads) -> bool:
    """Marks for draining all ready pods of each Deployment that shrinks: Kubernetes picks which go.

    The webhook would mark a deleted pod, but a deletion goes ahead if the webhook does not answer.
    """
    if not (shrinking := _shrinking(step, running)):
        return False
    graph, candidates = key_of(dgd.stored), list[Json]()
    pods = pods_of(ctx, graph)
    for name, size in shrinking.items():
        ready = [pod for pod in pods if deployment_of(pod) == name and is_ready(pod)]
        candidates += ready if len(ready) > size else ()  # The unready ones go first.
    if marked := await drain_marks.mark_for_draining(ctx, ctx.api, candidates):
        await drain_marks.until_listed(ctx.api, graph, marked)
    return bool(marked)


async def _write_step(
    ctx: Context, dgd: StoredDgd, step: Step, running: Workloads
) -> list[Setback]:
    if not (running.revisions or step.revisions):
        return []
    replicas = {pool.name: pool.replicas for pool in step.pools}
    # An adapter outlasts an edit that drops its component by mistake, as the pods do.
    leaving = {revision.record.component for revision in step.revisions}
    leaving -= {component.name for component in dgd.graph.components}
    scaled = {name: count for name, count in running.scaled.items() if name in leaving}
    wanted = adapters_of(dgd.written, scaled | adapted(running.replicas(dgd.graph).in_graph()))
    wanted += objects_of(dgd.written, step.revisions, replicas)
    return await converge(ctx, dgd.stored, wanted, running)


def _outcome(
    decision: StandaloneDecision, setbacks: list[Setback], wait: float | None = None
) -> Outcome:
    step = decision.step
    variants = {(r.record.component, policy_settings(r.record)) for r in step.revisions}
    return Outcome(
        decision,
        most_severe(decision.readiness, *(setback.readiness for setback in setbacks)),
        step.progress,
        changing=len(variants) > len({component for component, _ in variants}),
        notes=[each.readiness.message for each in setbacks if each.readiness.reason.ready],
        recheck=soonest(wait, _recheck_seconds(step), *(setback.recheck for setback in setbacks)),
    )


def _recheck_seconds(step: Step) -> float | None:
    """Returns when to reconcile again, since pods start serving or time out with no watch event."""
    phases = {pod.phase for revision in step.revisions for pod in revision.pods}
    if Phase.JOINING in phases:
        return 1
    rolling = any(pool.old and not pool.settled for pool in step.pools)
    return 3 if phases - {Phase.SERVING, Phase.EVICTED} or (phases and rolling) else None
