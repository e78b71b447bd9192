"""The leader's slow loop over the policies that ask for tuning."""

import asyncio
import logging
from collections import Counter
from dataclasses import replace

from dgd_admission.admission.plan import make_plan
from dgd_admission.admission.tuned import tuned_for
from dgd_admission.api.meta import Key
from dgd_admission.api.names import TUNED_ANNOTATION, TUNED_FOR_ANNOTATION, Json
from dgd_admission.api.policy import Policy, PolicyRef, TuningMode, seconds
from dgd_admission.api.status import MAX_GRAPHS
from dgd_admission.api.tuning_status import GraphAdvice, LastStep, TuningReason, TuningStatus
from dgd_admission.clients.kube.api import ApiError, NotLeaderError
from dgd_admission.clients.kube.kinds import DGD, policy_kind
from dgd_admission.clients.prometheus import Prometheus
from dgd_admission.controller.context import Context
from dgd_admission.controller.memory.results import GraphResult
from dgd_admission.controller.reconcile.ownership import pods_of
from dgd_admission.controller.reconcile.policy import current_advice
from dgd_admission.controller.reconcile.serialise import graph_status
from dgd_admission.controller.runtime import metrics
from dgd_admission.controller.tuner.evaluation import applies, evaluate, require_at_rest, skipped
from dgd_admission.graph.read import read_graph
from dgd_admission.injection.edit import as_written
from dgd_admission.tuning.steps import StepDecision
from dgd_admission.tuning.subject import SkipTuningError

log = logging.getLogger(__name__)

_TICK_SECONDS = 2
_PAUSE_RANGE = (5, 120)
_RUNS_PER_COOLDOWN = 8


async def run(ctx: Context) -> None:
    """Evaluates each policy at intervals, and at once when the policy changes."""
    clock = asyncio.get_running_loop().time
    evaluated: dict[Key, tuple[Policy, float]] = {}
    try:
        while True:
            policies = {key: ctx.cache.policy(key) for key in ctx.cache.policy_keys()}
            tuned = {
                key: policy
                for key, policy in policies.items()
                if policy and _pause(policy) and not ctx.results.shed_by(policy.ref)
            }
            for key in evaluated.keys() - tuned.keys():
                del evaluated[key]
                ctx.results.tuner_advice.pop(PolicyRef(*key), None)
            for key, policy in tuned.items():
                last, due = evaluated.get(key, (None, 0.0))
                if (policy != last or clock() >= due) and await _tune_safely(ctx, key, policy):
                    evaluated[key] = policy, clock() + _pause(policy)
            advice = ctx.results.tuner_advice | ctx.results.live_advice
            _count(Counter(each.reason for each in advice.values()))
            await asyncio.sleep(_TICK_SECONDS)
    finally:
        _count(Counter())


def _pause(policy: Policy) -> float:
    """Returns the seconds between two evaluations, or 0 for a policy that needs none."""
    tuning = policy.spec.tuning
    if tuning is None or tuning.mode in (TuningMode.DISABLED, TuningMode.LIVE):
        return 0
    return min(max(seconds(tuning.cooldown) / _RUNS_PER_COOLDOWN, _PAUSE_RANGE[0]), _PAUSE_RANGE[1])


def _count(reasons: Counter[TuningReason]) -> None:
    for reason in TuningReason:
        metrics.TUNED_POLICIES.labels(reason).set(reasons[reason])


async def _tune_safely(ctx: Context, key: Key, policy: Policy) -> bool:
    try:
        return await tune(ctx, key, policy)
    except NotLeaderError:
        raise
    except Exception:  # One policy's fault must not stop the tuning of the others.
        log.exception("could not tune", extra={"kind": policy_kind(key).kind, "object": str(key)})
        return True


async def tune(ctx: Context, key: Key, policy: Policy) -> bool:
    """Evaluates a policy's graphs. Returns False if the reconciler has not seen the policy yet."""
    governed = ctx.results.tuned_by(policy.ref)
    if any(policy not in result.policies for result in governed):
        return False
    last = current_advice(ctx, policy)
    steps = {graph.key(policy.ref): graph.last_step for graph in (last.graphs if last else ())}
    status = (ctx.cache.stored_policy(key) or {}).get("status") or {}
    reports = [
        (await _tune_graph(ctx, graph, policy, steps.get(graph))).named_for(policy.ref, graph)
        for graph in (result.key for result in governed[:MAX_GRAPHS])
    ]
    if reports:
        advice = TuningStatus.of(reports)
    elif any(
        not ctx.results.get(Key(graph.get("namespace") or key.namespace, graph["name"]))
        for graph in status.get("graphs", ())
    ):
        return False  # This leader has not reconciled the policy's graphs yet.
    else:
        advice = TuningStatus(
            reason=TuningReason.NOT_ENOUGH_DATA, message="no DGD takes its tuning from this policy"
        )
    if advice != ctx.results.tuner_advice.get(policy.ref):
        ctx.results.tuner_advice[policy.ref] = advice
        ctx.enqueue_policy(key)
    return True


async def _tune_graph(ctx: Context, key: Key, policy: Policy, step: LastStep | None) -> GraphAdvice:
    try:
        if ctx.settings.prometheus is None:
            raise SkipTuningError(
                TuningReason.PROMETHEUS_NOT_CONFIGURED,
                "the operator has no Prometheus to read; set the chart's value prometheus.url",
            )
        dgd, result = _at_rest(ctx, key, policy)
        graph = read_graph(as_written(dgd), ctx.config_maps.last(key))
        plan = replace(make_plan(graph, result.policies), tuning_policy=result.tuned_as(policy.ref))
        pods = pods_of(ctx, key)
        decision = await evaluate(
            Prometheus(ctx.settings.prometheus),
            plan,
            pods,
            ctx.now(),
            may_apply=applies(policy) and not plan.suspended,
            result=graph_status(result),
            last_step=step,
            pod_left=_pod_left(ctx, dgd, pods),
        )
        if TUNED_ANNOTATION in decision.annotations:
            owner = {TUNED_FOR_ANNOTATION: tuned_for(graph, result.policies)}
            decision = StepDecision(decision.report, {**decision.annotations, **owner})
        if decision.annotations:
            await _write(ctx, key, policy, dgd, decision)
    except SkipTuningError as error:
        return skipped(key.name, error, step).report
    return decision.report


def _pod_left(ctx: Context, dgd: Json, pods: list[Json]) -> float:
    """Returns when a pod was last scaled away. Earlier load would be divided among too few pods."""
    memory, names = ctx.memory(dgd), frozenset(pod["metadata"]["name"] for pod in pods)
    if names < memory.tuned_pods:
        memory.tuned_pod_left = ctx.now().timestamp()
    memory.tuned_pods = names
    return memory.tuned_pod_left


def _just_changed(what: str) -> SkipTuningError:
    return SkipTuningError(TuningReason.ROLLOUT_IN_PROGRESS, f"{what} has just changed")


def _at_rest(ctx: Context, key: Key, policy: Policy) -> tuple[Json, GraphResult]:
    """Returns the DGD and its result, or raises unless all pods run this policy generation."""
    dgd, result = ctx.cache.get(DGD, key), ctx.results.get(key)
    policies = ctx.cache.ranked_policies(dgd) if dgd else ()
    is_current = result and result.policies == policies and policy in policies
    if not (dgd and result and is_current and result.tuned_as(policy.ref)):
        raise _just_changed("the DGD or its policy")
    if result.generation != dgd["metadata"]["generation"]:
        raise _just_changed("the DGD")
    require_at_rest(graph_status(result))
    return dgd, result


async def _write(
    ctx: Context, key: Key, policy: Policy, seen: Json, decision: StepDecision
) -> None:
    # Reading Prometheus took a while, in which a rollout may have begun.
    dgd, _ = _at_rest(ctx, key, policy)
    metadata = dgd["metadata"]
    if any(metadata.get(f) != seen["metadata"].get(f) for f in ("generation", "annotations")):
        raise _just_changed("the DGD")
    try:
        await ctx.annotate(dgd, decision.annotations)
    except ApiError as error:
        if error.status == 409:
            raise _just_changed("the DGD") from error
        raise SkipTuningError(
            TuningReason.NOT_TUNABLE, f"the API server refused the tuned limits: {error.message}"
        ) from error
    if TUNED_ANNOTATION in decision.annotations:
        await ctx.event(dgd, "Normal", decision.report.reason, decision.report.message)
