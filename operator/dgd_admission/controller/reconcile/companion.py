"""Companion mode: decides when a policy's change lands on a DGD that NVIDIA's operator runs.

It never writes a spec. It asks the mutating webhook to, with a patch of one annotation.
"""

from collections.abc import Callable, Set
from dataclasses import replace

from dgd_admission.admission.plan import Plan, PoolPlan, make_plan
from dgd_admission.api.limits import Limits, Origin, Resolved
from dgd_admission.api.meta import Key, annotations_of, key_of
from dgd_admission.api.names import REVISION_ANNOTATION, Json
from dgd_admission.api.reasons import ReadyReason
from dgd_admission.clients.kube.api import ApiError
from dgd_admission.clients.kube.kinds import DGD, POD
from dgd_admission.companion import nvidia
from dgd_admission.companion.mutation import is_enforced, revision_of, split
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile import turns
from dgd_admission.controller.reconcile.outcome import Outcome
from dgd_admission.graph.read import read_graph
from dgd_admission.in_force.pod_state import Phase, replica_of
from dgd_admission.injection.edit import write
from dgd_admission.injection.record import Injected, Item, items_of, read_record
from dgd_admission.injection.wanted import wanted_record

_RETRY_SECONDS = 30.0
_CACHE_LAG_SECONDS = 2.0


async def sync(ctx: Context, dgd: Json, plan: Plan, may_change: Callable[[], bool]) -> Outcome:
    wanted, changes = _pending(dgd, plan)
    standing = _standing(ctx, dgd, plan)
    if not (changes or plan.errors):
        return standing

    def held_back(reason: ReadyReason, message: str, recheck: float | None = None) -> Outcome:
        worse = standing.reason.stalled and standing.reason.gravity > reason.gravity
        outcome = replace(standing, given=_given(dgd, plan), recheck=recheck)
        return outcome if worse else replace(outcome, reason=reason, message=message)

    if plan.audits:
        effect = f"be refused: {plan.errors[0]}" if plan.errors else _effect(changes)
        return held_back(
            ReadyReason.AUDITED, f"the policy only audits. Enforcing it would {effect}"
        )
    if plan.errors:
        outcome = held_back(ReadyReason.INVALID_LIMITS, f"no limit is changed: {plan.errors[0]}")
        if changes and not plan.policy:
            await _tell_once(ctx, dgd, outcome)
        return outcome
    if (progress := nvidia.progress_of(dgd)).rolling:
        why = "a write now could delete serving workers"
        return held_back(ReadyReason.WAITING_FOR_ROLLOUT, f"{progress.message}, and {why}")
    if not may_change():
        return held_back(ReadyReason.WAITING_FOR_TURN, turns.WAITING, turns.RETRY_SECONDS)
    stored = await _ask_webhook(ctx, dgd, wanted)
    if isinstance(stored, Outcome):
        outcome = held_back(stored.reason, stored.message, stored.recheck)
        if outcome.reason.stalled and not plan.policy:
            await _tell_once(ctx, dgd, outcome)
        return outcome

    await ctx.event(
        stored, "Normal", ReadyReason.APPLIED, f"one write was made to {_effect(changes)}"
    )
    for risk in _risks(ctx, dgd, plan):
        await ctx.event(stored, "Warning", "RestartRisk", risk)
    return _standing(ctx, stored, plan, just_written=True)


def restart_warnings(ctx: Context, dgd: Json, plan: Plan) -> list[str]:
    """What somebody who applies the plan's policy should know before it lands on a stored DGD."""
    changes = _pending(dgd, plan)[1] if is_enforced(plan) else None
    return [f"this will {_effect(changes)}", *_risks(ctx, dgd, plan)] if changes else []


def _pending(dgd: Json, plan: Plan) -> tuple[Injected, Set[Item]]:
    """The record to ask for, and the items that would come or go with it."""
    base, held = split(dgd)
    wanted = wanted_record(base, plan, held)
    if items_of(wanted) == items_of(held):
        return wanted, frozenset()
    # Whatever the DGD sets by hand is wanted, but never written.
    return wanted, items_of(read_record(write(base, wanted))) ^ items_of(held)


def _effect(changes: Set[Item]) -> str:
    names = ", ".join(sorted({item.key.partition("/")[0] for item in changes}))
    return f"change {names}; NVIDIA's operator restarts every worker pool on any change"


def _risks(ctx: Context, dgd: Json, plan: Plan) -> list[str]:
    graph, seconds = plan.graph, None
    advice = plan.policy and ctx.advice.get(Key(graph.namespace, plan.policy.metadata.name))
    for each in advice.graphs if advice else ():
        if each.name == graph.name and (seen := each.evidence):
            streaming = (seen.mean_itl_seconds or 0) * (seen.output_tokens or 0)
            seconds = (seen.mean_ttft_seconds or 0) + streaming
    return nvidia.restart_risks(split(dgd)[0], plan, seconds)


async def _ask_webhook(ctx: Context, dgd: Json, wanted: Injected) -> Json | Outcome:
    """The DGD with its new limits, or why it does not have them."""
    metadata = {
        "resourceVersion": dgd["metadata"]["resourceVersion"],
        "annotations": {REVISION_ANNOTATION: revision_of(wanted)},
    }
    try:
        stored = await ctx.api.patch(DGD, *key_of(dgd), {"metadata": metadata})
    except ApiError as error:
        if error.status in (404, 409):
            message = "the DGD changed meanwhile"
            return Outcome(ReadyReason.STARTING, message, None, recheck=_CACHE_LAG_SECONDS)
        if error.status not in (400, 403, 422):
            raise
        message = f"the new limits were refused\n{error.message}"
        return Outcome(ReadyReason.WRITE_REFUSED, message, None, recheck=_RETRY_SECONDS)
    if REVISION_ANNOTATION in annotations_of(stored):
        message = (
            "the mutating webhook was not called, so nothing is injected. Upgrade the chart with "
            "operatingMode auto or companion to restore its configuration"
        )
        return Outcome(ReadyReason.WRITE_REFUSED, message, None, recheck=_RETRY_SECONDS)
    if stored["metadata"]["generation"] == dgd["metadata"]["generation"]:
        message = "the replica that answers the webhook has yet to see this policy"
        return Outcome(ReadyReason.STARTING, message, None, recheck=_CACHE_LAG_SECONDS)
    return stored


def _standing(ctx: Context, dgd: Json, plan: Plan, just_written: bool = False) -> Outcome:
    """How far the limits that the DGD holds have come."""
    key, progress = key_of(dgd), nvidia.progress_of(dgd)
    # A new leader cannot know whose change is rolling, and counts it as ours.
    inherited = key not in ctx.results and dgd["metadata"]["generation"] > 1 and read_record(dgd)
    named = plan.policy and plan.policy.spec.target.name
    changing = progress.unsettled and any((just_written, inherited, named, turns.holds(ctx, key)))
    replacing = progress.unsettled
    if not changing:
        if plan.audits:
            message = "the policy only audits. Enforcing it would change nothing"
            return Outcome(ReadyReason.AUDITED, message, plan, replacing=replacing)
        if not progress.rolling:
            return Outcome(ReadyReason.APPLIED, "the DGD has its limits", plan, replacing=replacing)
    reason, message = _obstacle(ctx, key) or (
        ReadyReason.PODS_FAILING if progress.failed else ReadyReason.ROLLING_OUT,
        progress.message,
    )
    # A pod can run out of patience with no event to say so.
    return Outcome(
        reason, message, plan, changing=changing, replacing=replacing, recheck=_RETRY_SECONDS
    )


def _obstacle(ctx: Context, key: Key) -> tuple[ReadyReason, str] | None:
    """A pod that holds NVIDIA's rollout up."""
    pods = ctx.cache.of_graph(POD, key)
    replicas = sorted(filter(None, (replica_of(pod, ctx.now()) for pod in pods)), key=str)
    freeing = any(replica.phase == Phase.LEAVING for replica in replicas)
    for replica in replicas:
        if replica.phase == Phase.FAILING:
            return ReadyReason.PODS_FAILING, f"pod {replica.name} {replica.cause}"
        if replica.crowded and not freeing:
            return ReadyReason.NO_SPARE_GPU, (
                f"pod {replica.name} has no place: {replica.cause} Free or add a GPU, or set the "
                f'annotation {nvidia.MAX_UNAVAILABLE}: "1" on its pool, so an old pod goes first'
            )
    return None


def _given(dgd: Json, plan: Plan) -> Plan:
    """The plan of the limits that a DGD holds, while its policy asks for others."""
    stored = make_plan(read_graph(dgd), None).pools
    held = {
        pool.component.name: _injected(pool, has)
        for pool, has in zip(plan.pools, stored, strict=True)
    }
    return make_plan(plan.graph, plan.policy, held=held)


def _injected(wanted: PoolPlan, stored: PoolPlan) -> Limits:
    """The record holds no origins: a value that has changed counts as the policy's or derived."""
    limits = {}
    for limit in stored.hand_written - wanted.hand_written:
        value, now = stored.limits[limit].value, wanted.limits[limit]
        same = now.origin == Origin.DERIVED or (now.value == value and now.origin != Origin.DEFAULT)
        limits[limit] = Resolved(value, now.origin if same else Origin.POLICY)
    return limits


async def _tell_once(ctx: Context, dgd: Json, outcome: Outcome) -> None:
    """A DGD whose policy is gone has no status of ours to say why its limits stay."""
    last = ctx.results.get(key_of(dgd))
    if not (last and last.reason == outcome.reason):
        await ctx.event(dgd, "Warning", outcome.reason, outcome.message)
