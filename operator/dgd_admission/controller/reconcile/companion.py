"""Carries out companion mode's decision on a DGD that NVIDIA's operator runs.

It never writes a spec. It asks the mutating webhook to, with a patch of one annotation.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from dgd_admission.admission.choose import Ranked, identity_of, rank_policies, tuning_policy
from dgd_admission.admission.decision import Decision, Hold
from dgd_admission.api.meta import Key, annotations_of, key_of
from dgd_admission.api.names import (
    DYNAMO_TYPE_LABEL,
    ENFORCED_ANNOTATION,
    REVISION_ANNOTATION,
    SETTLED_ANNOTATION,
    Json,
)
from dgd_admission.api.reasons import Readiness, ReadyReason, gravest
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.companion.conversion import ALPHA, written_as_alpha
from dgd_admission.companion.decide import CompanionDecision, Running, decide
from dgd_admission.companion.inferred import inferred_record
from dgd_admission.companion.wanted import revision_of
from dgd_admission.controller.context import Context
from dgd_admission.controller.memory.results import GraphResult
from dgd_admission.controller.reconcile.notes import write_notes
from dgd_admission.controller.reconcile.outcome import Outcome, soonest
from dgd_admission.controller.reconcile.ownership import pods_of
from dgd_admission.controller.reconcile.pacing import paced, settle_turn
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
        running = Running(
            request_seconds=_request_seconds(ctx, key),
            previous=previous,
            inherited_live=bool(stored and _has_been_live(ctx, stored, before)),
        )
        return lambda dgd, policies: decide(dgd, policies, running)

    async def reconcile(self, ctx: Context, dgd: Json) -> tuple[GraphResult, float | None]:
        stored, policies, reread = await read(ctx, dgd)
        if record := inferred_record(stored, policies):
            dgd = await _annotate(ctx, dgd, {ENFORCED_ANNOTATION: record})
            stored, policies, reread = await read(ctx, dgd)
        reports = await gather_reports(ctx, key_of(dgd), stored.graph)
        running = _observe(ctx, dgd, policies)
        outcome = await _sync(ctx, stored, policies, running)
        ours = outcome.changing and (
            ctx.turns.holds(key_of(dgd)) or _inherits_turn(running, outcome.decision, reports)
        )
        settle_turn(ctx, key_of(dgd), outcome.decision, ours)
        return full_result(dgd, outcome, reports), soonest(outcome.recheck, reports.recheck, reread)

    async def report(self, ctx: Context, dgd: Json, result: GraphResult) -> None:
        """A DGD whose policy is gone has no status of ours to say why its limits stay."""
        reason, last = result.readiness.reason, ctx.results.get(result.key)
        news = not (last and last.readiness.reason == reason)
        if reason in _LIMITS_STAY and news and not result.policies and read_record(dgd):
            await ctx.event(dgd, "Warning", reason, result.readiness.message)

    def adapter_replicas(self, ctx: Context, dgd: Json) -> dict[str, int]:
        return {}

    def pool_sizes(self, ctx: Context, dgd: Json) -> None:
        return None


async def _sync(ctx: Context, dgd: StoredDgd, policies: Ranked, running: Running) -> Outcome:
    decision, wait = await paced(ctx, dgd.stored, partial(decide, dgd, policies, running))
    if decision.record is None:
        notes = {ENFORCED_ANNOTATION: decision.enforced.to_annotation()}
        notes |= {SETTLED_ANNOTATION: decision.settled} if decision.settled and policies else {}
        await write_notes(ctx, dgd.stored, decision, notes)
        return _outcome(decision, wait)
    answer = await _ask_webhook(ctx, dgd.stored, decision.record)
    if isinstance(answer, Readiness):
        held = decide(dgd, policies, running, Hold.RESTARTS)
        wait = _RETRY_SECONDS if answer.reason.stalled else _CACHE_LAG_SECONDS
        return replace(_outcome(held, wait), readiness=gravest(answer, held.readiness))
    message = f"one write was made to {decision.effect}"
    await ctx.event(answer, "Normal", ReadyReason.APPLIED, message)
    for risk in decision.risks:
        await ctx.event(answer, "Warning", "RestartRisk", risk)
    return _outcome(decide(dgd._replace(stored=answer), policies, replace(running, ours=True)))


def _outcome(decision: CompanionDecision, wait: float | None = None) -> Outcome:
    # A pod can run out of patience with no event to say so.
    recheck = soonest(wait, _RETRY_SECONDS if decision.replacing else None)
    return Outcome(
        decision,
        decision.readiness,
        changing=decision.under_way,
        replacing=decision.replacing,
        notes=decision.notes,
        recheck=recheck,
    )


def _observe(ctx: Context, dgd: Json, policies: Ranked) -> Running:
    key, watch = key_of(dgd), ctx.memory(dgd).stopwatch(ctx.steady(), ctx.now())
    found = pods_of(ctx, key)
    pods = list(filter(None, (replica_of(pod, watch) for pod in found)))
    workers = (
        pod for pod in found if pod["metadata"]["labels"].get(DYNAMO_TYPE_LABEL) != "frontend"
    )
    started = any(pod.get("status", {}).get("phase") != "Pending" for pod in workers)
    # A new leader cannot know whose change is rolling, and counts it as ours.
    inherited = not ctx.results.get(key) and dgd["metadata"]["generation"] > 1 and read_record(dgd)
    ours = bool(inherited) or ctx.turns.holds(key)
    memory = ctx.memory(dgd)
    memory.inherited_live = memory.inherited_live is not False and _has_been_live(
        ctx, dgd, policies
    )
    seconds = _request_seconds(ctx, key)
    return Running(pods, started, ours, seconds, inherited_live=memory.inherited_live)


def _has_been_live(ctx: Context, dgd: Json, policies: Ranked) -> bool:
    """Whether a policy enforces `Live`, and some operator has already reported on that."""
    policy = tuning_policy(identity_of(dgd), policies)
    return bool(policy and policy.live and not policy.audits and stored_advice(ctx, policy))


def _inherits_turn(running: Running, decision: Decision, reports: Reports) -> bool:
    """Not if its workers have yet to start, or all have their limits: that rollout is not ours."""
    if not running.ours or (running.pods and not running.workers_started):
        return False
    return not all(
        in_force(pool, reports.of(pool.component.name), changing=False).status == "True"
        for pool in decision.given.pools
    )


def _request_seconds(ctx: Context, graph: Key) -> float | None:
    for policy in ctx.cache.policies(graph):
        advice = stored_advice(ctx, policy) if policy.spec.tuning else None
        for each in advice.graphs if advice else ():
            if each.key(policy.ref) == graph and (seen := each.evidence):
                streaming = (seen.mean_itl_seconds or 0) * (seen.output_tokens or 0)
                return (seen.mean_ttft_seconds or 0) + streaming
    return None


async def _annotate(ctx: Context, dgd: Json, annotations: Json) -> Json:
    metadata = {"resourceVersion": dgd["metadata"]["resourceVersion"], "annotations": annotations}
    return await ctx.api.patch(DGD, *key_of(dgd), {"metadata": metadata})


async def _ask_webhook(ctx: Context, dgd: Json, wanted: Injected) -> Json | Readiness:
    """The DGD with its new limits, or why it does not have them."""
    metadata = {
        "resourceVersion": dgd["metadata"]["resourceVersion"],
        "annotations": {REVISION_ANNOTATION: revision_of(wanted)},
    }
    try:
        live = await ctx.api.get(DGD, *key_of(dgd))  # The cache keeps no managed fields.
        as_alpha = live and written_as_alpha(live) and await ctx.api.serves_dgd(ALPHA)
        through = ALPHA if as_alpha else None
        stored = await ctx.api.patch(DGD, *key_of(dgd), {"metadata": metadata}, through=through)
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
