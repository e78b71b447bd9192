"""Carries out companion mode's decision on a DGD that NVIDIA's operator runs.

It never writes a spec. It patches one annotation, which makes the mutating webhook write the spec.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from dgd_admission.admission.choose import Ranked, identity_of, rank_policies, tuning_policy
from dgd_admission.admission.decision import Decision, Deferral
from dgd_admission.api.meta import Key, annotations_of, key_of
from dgd_admission.api.names import (
    DYNAMO_TYPE_LABEL,
    ENFORCED_ANNOTATION,
    REVISION_ANNOTATION,
    SETTLED_ANNOTATION,
    Json,
)
from dgd_admission.api.reasons import Readiness, ReadyReason, most_severe
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.companion.conversion import ALPHA, written_as_alpha
from dgd_admission.companion.decide import CompanionDecision, ObservedState, decide
from dgd_admission.companion.inferred import inferred_record
from dgd_admission.companion.wanted import revision_of
from dgd_admission.controller.context import Context
from dgd_admission.controller.memory.results import GraphResult
from dgd_admission.controller.reconcile.annotations import update_annotations
from dgd_admission.controller.reconcile.outcome import Outcome, soonest
from dgd_admission.controller.reconcile.ownership import pods_of
from dgd_admission.controller.reconcile.pacing import paced, settle_slots
from dgd_admission.controller.reconcile.policy import stored_advice
from dgd_admission.controller.reconcile.reading import read
from dgd_admission.controller.reconcile.results import full_result
from dgd_admission.controller.reconcile.workers import Reports, gather_reports
from dgd_admission.controller.runtime.settings import OperatingMode
from dgd_admission.in_force.pod_state import replica_of
from dgd_admission.in_force.verdict import in_force
from dgd_admission.injection.record import Injected, read_record
from dgd_admission.injection.stored import StoredDgd

_RETRY_SECONDS = 30.0
_CACHE_LAG_SECONDS = 2.0
_LIMITS_STAY = (ReadyReason.INVALID_LIMITS, ReadyReason.WRITE_REFUSED, ReadyReason.INTERNAL_ERROR)


class Companion:
    name = OperatingMode.COMPANION
    runs_pods = False

    def preview(
        self, ctx: Context, subject: Json, previous: Json | None
    ) -> Callable[[StoredDgd, Ranked], Decision]:
        key = key_of(subject)
        stored = ctx.cache.get(DGD, key)
        before = rank_policies(identity_of(stored), ctx.cache.policies(key)) if stored else ()
        observed = ObservedState(
            request_seconds=_request_seconds(ctx, key),
            previous=previous,
            inherited_live=bool(stored and _has_been_live(ctx, stored, before)),
        )
        return lambda dgd, policies: decide(dgd, policies, observed)

    async def reconcile(self, ctx: Context, dgd: Json) -> tuple[GraphResult, float | None]:
        stored, policies, reread = await read(ctx, dgd)
        if record := inferred_record(stored, policies):
            dgd = await ctx.annotate(dgd, {ENFORCED_ANNOTATION: record})
            stored, policies, reread = await read(ctx, dgd)
        reports = await gather_reports(ctx, key_of(dgd), stored.graph)
        observed = _observe(ctx, dgd, policies)
        outcome = await _sync(ctx, stored, policies, observed)
        ours = outcome.changing and (
            ctx.slots.holds(key_of(dgd)) or _inherits_slot(observed, outcome.decision, reports)
        )
        settle_slots(ctx, key_of(dgd), outcome.decision, ours)
        return full_result(dgd, outcome, reports), soonest(outcome.recheck, reports.recheck, reread)

    async def report(self, ctx: Context, dgd: Json, result: GraphResult) -> None:
        """Records an event if a DGD's limits stay though its policy, and so our status, is gone."""
        reason, last = result.readiness.reason, ctx.results.get(result.key)
        is_new = not (last and last.readiness.reason == reason)
        if reason in _LIMITS_STAY and is_new and not result.policies and read_record(dgd):
            await ctx.event(dgd, "Warning", reason, result.readiness.message)

    def adapter_replicas(self, ctx: Context, dgd: Json) -> dict[str, int]:
        return {}

    def pool_sizes(self, ctx: Context, dgd: Json) -> None:
        return None


async def _sync(ctx: Context, dgd: StoredDgd, policies: Ranked, observed: ObservedState) -> Outcome:
    decision, wait = await paced(ctx, dgd.stored, partial(decide, dgd, policies, observed))
    if decision.record is None:
        annotations = {ENFORCED_ANNOTATION: decision.enforced.to_annotation()}
        if decision.input_hash and policies:
            annotations[SETTLED_ANNOTATION] = decision.input_hash
        await update_annotations(ctx, dgd.stored, decision, annotations)
        return _outcome(decision, wait)
    answer = await _ask_webhook(ctx, dgd.stored, decision.record)
    if isinstance(answer, Readiness):
        deferred = decide(dgd, policies, observed, Deferral.RESTARTS)
        wait = _RETRY_SECONDS if answer.reason.stalled else _CACHE_LAG_SECONDS
        return replace(_outcome(deferred, wait), readiness=most_severe(answer, deferred.readiness))
    message = f"one write was made to {decision.effect}"
    await ctx.event(answer, "Normal", ReadyReason.APPLIED, message)
    for risk in decision.risks:
        await ctx.event(answer, "Warning", "RestartRisk", risk)
    return _outcome(decide(dgd._replace(stored=answer), policies, replace(observed, ours=True)))


def _outcome(decision: CompanionDecision, wait: float | None = None) -> Outcome:
    # A pod can exceed its time to start without any watch event.
    recheck = soonest(wait, _RETRY_SECONDS if decision.replacing else None)
    return Outcome(
        decision,
        decision.readiness,
        changing=decision.under_way,
        replacing=decision.replacing,
        notes=decision.notes,
        recheck=recheck,
    )


def _observe(ctx: Context, dgd: Json, policies: Ranked) -> ObservedState:
    key, watch = key_of(dgd), ctx.memory(dgd).stopwatch(ctx.steady(), ctx.now())
    found = pods_of(ctx, key)
    pods = list(filter(None, (replica_of(pod, watch) for pod in found)))
    workers = (
        pod for pod in found if pod["metadata"]["labels"].get(DYNAMO_TYPE_LABEL) != "frontend"
    )
    started = any(pod.get("status", {}).get("phase") != "Pending" for pod in workers)
    # A new leader cannot know whose change is rolling, and counts it as ours.
    inherited = not ctx.results.get(key) and dgd["metadata"]["generation"] > 1 and read_record(dgd)
    ours = bool(inherited) or ctx.slots.holds(key)
    memory = ctx.memory(dgd)
    memory.inherited_live = memory.inherited_live is not False and _has_been_live(
        ctx, dgd, policies
    )
    seconds = _request_seconds(ctx, key)
    return ObservedState(pods, started, ours, seconds, inherited_live=memory.inherited_live)


def _has_been_live(ctx: Context, dgd: Json, policies: Ranked) -> bool:
    """Whether a policy enforces `Live`, and some operator has already reported on that."""
    policy = tuning_policy(identity_of(dgd), policies)
    return bool(policy and policy.live and not policy.audits and stored_advice(ctx, policy))


def _inherits_slot(observed: ObservedState, decision: Decision, reports: Reports) -> bool:
    """Whether a rollout that a new leader finds under way takes up a rollout slot.

    It does not if the workers have yet to start, or all have their limits: then it is not ours.
    """
    if not observed.ours or (observed.pods and not observed.workers_started):
        return False
    return not all(
        in_force(pool, reports.of(pool.component.name), changing=False).status == "True"
        for pool in decision.effective.pools
    )


def _request_seconds(ctx: Context, graph: Key) -> float | None:
    for policy in ctx.cache.policies(graph):
        advice = stored_advice(ctx, policy) if policy.spec.tuning else None
        for each in advice.graphs if advice else ():
            if each.key(policy.ref) == graph and (seen := each.evidence):
                streaming = (seen.mean_itl_seconds or 0) * (seen.output_tokens or 0)
                return (seen.mean_ttft_seconds or 0) + streaming
    return None


async def _ask_webhook(ctx: Context, dgd: Json, wanted: Injected) -> Json | Readiness:
    """Returns the DGD with its new limits, or the reason why the limits were not written."""
    try:
        live = await ctx.api.get(DGD, *key_of(dgd))  # The cache keeps no managed fields.
        as_alpha = live and written_as_alpha(live) and await ctx.api.serves_dgd(ALPHA)
        through = ALPHA if as_alpha else None
        stored = await ctx.annotate(dgd, {REVISION_ANNOTATION: revision_of(wanted)}, through)
    except ApiError as error:
        if error.not_found or error.conflict:
            return Readiness(ReadyReason.STARTING, "the DGD changed meanwhile")
        if not error.refused:
            raise
        return Readiness(ReadyReason.WRITE_REFUSED, "the new limits were refused", error.message)
    if REVISION_ANNOTATION in annotations_of(stored):
        message = (
            "the mutating webhook was not called, so nothing is injected. Upgrade the chart with "
            "operatingMode auto or companion to restore its configuration"
        )
        return Readiness(ReadyReason.WRITE_REFUSED, message)
    if stored["metadata"]["generation"] == dgd["metadata"]["generation"]:
        message = "the replica that answers the webhook has yet to see this policy"
        return Readiness(ReadyReason.STARTING, message)
    return stored
