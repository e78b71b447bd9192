"""One pass over a graph, or over a policy. Each reads the cache and can run again at any time."""

from collections.abc import Sequence
from functools import partial

from dgd_admission.admission.choose import choose_policy, identity_of, targets
from dgd_admission.admission.plan import Plan, make_plan
from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import MANAGER, Json
from dgd_admission.api.policy import Policy, TuningMode
from dgd_admission.api.reasons import ReadyReason
from dgd_admission.api.status import GraphStatus
from dgd_admission.api.tuning_status import TuningStatus
from dgd_admission.clients.kube.kinds import DGD, POLICY
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile import companion, turns
from dgd_admission.controller.reconcile.outcome import Outcome
from dgd_admission.controller.reconcile.results import full_result, graph_result
from dgd_admission.controller.reconcile.standalone import sync as standalone
from dgd_admission.controller.reconcile.status import write_graph_status, write_policy_status
from dgd_admission.controller.reconcile.workers import gather_reports
from dgd_admission.controller.runtime.settings import OperatingMode
from dgd_admission.controller.runtime.tasks import off_loop_if_large
from dgd_admission.graph.model import GraphError
from dgd_admission.graph.read import read_graph
from dgd_admission.injection.edit import as_written


async def reconcile_graph(ctx: Context, key: Key) -> float | None:
    """Returns the seconds until the next pass, where no event would bring one about."""
    dgd = ctx.cache.get(DGD, key)
    if dgd is None or dgd["metadata"].get("deletionTimestamp"):
        turns.settle(ctx, key, None, changing=False)
        ctx.calm_since.pop(key, None)
        _publish(ctx, key, None)
        return None
    ours = ctx.mode == OperatingMode.STANDALONE
    if ours and dgd.get("status", {}).get("managedBy") != MANAGER:
        return 1  # Another CRD has decoded it, and the mode is about to follow.

    policy = choose_policy(identity_of(dgd), ctx.cache.policies(key)).winner
    try:
        if problem := ctx.cache.problem(DGD, key):
            raise GraphError((), problem)
        written, plan = await off_loop_if_large(dgd, partial(_planned, dgd, policy))
    except GraphError as error:
        outcome = Outcome(ReadyReason.INVALID_GRAPH, f"nothing is changed: {error}", None)
        result, waits = graph_result(dgd, policy, outcome.reason, outcome.message), []
    else:
        reports = await gather_reports(ctx, key, plan.graph)
        may_change = partial(turns.claim, ctx, key, policy)
        if ours:
            outcome = await standalone.sync(ctx, written, plan, reports, may_change)
        else:
            outcome = await companion.sync(ctx, dgd, plan, may_change)
        result, waits = full_result(dgd, plan, outcome, reports), [outcome.recheck, reports.recheck]

    turns.settle(ctx, key, policy, outcome.changing)
    _publish(ctx, key, result)
    if ours and ctx.mode == OperatingMode.STANDALONE:
        await write_graph_status(ctx, dgd, result, outcome.progress)
    return min(filter(None, waits), default=None)


async def reconcile_policy(ctx: Context, key: Key) -> float | None:
    stored, policy = ctx.cache.get(POLICY, key), ctx.cache.policy(key)
    if stored is None:
        ctx.advice.pop(key, None)
        return None
    if (problem := ctx.cache.problem(POLICY, key)) or policy is None:
        await write_policy_status(
            ctx, stored, (ReadyReason.INVALID_POLICY, problem or ""), (), None
        )
        return None
    results = [_result_for(ctx, policy, dgd) for dgd in _targeted(ctx, policy)]
    current = [result for result in results if result]
    # A graph that has yet to see this generation enqueues the policy once it has.
    if len(current) == len(results):
        tuning = _tuning(ctx, stored, policy)
        await write_policy_status(ctx, stored, _standing(policy, current), current, tuning)
    return None


def _planned(dgd: Json, policy: Policy | None) -> tuple[Json, Plan]:
    """The DGD as its author wrote it, and its plan."""
    written = as_written(dgd)
    return written, make_plan(read_graph(written), policy)


def _publish(ctx: Context, key: Key, result: GraphStatus | None) -> None:
    if result is None:
        ctx.results.pop(key, None)
    else:
        ctx.results[key] = result
    for policy in ctx.cache.policies(key):
        ctx.enqueue_policy(Key(key.namespace, policy.metadata.name))


def _targeted(ctx: Context, policy: Policy) -> list[Json]:
    namespace, name = policy.metadata.namespace, policy.spec.target.name
    found = (
        [ctx.cache.get(DGD, Key(namespace, name))]
        if name
        else ctx.cache.in_namespace(DGD, namespace)
    )
    live = (dgd for dgd in found if dgd and not dgd["metadata"].get("deletionTimestamp"))
    return [dgd for dgd in live if targets(policy, identity_of(dgd))]


def _result_for(ctx: Context, policy: Policy, dgd: Json) -> GraphStatus | None:
    """The graph's result as this policy sees it, or None while that is out of date."""
    result = ctx.results.get(key_of(dgd))
    if result is None:
        return None
    if result.policy == policy.metadata.name:
        return result if result.policy_generation == policy.metadata.generation else None
    winner = choose_policy(identity_of(dgd), ctx.cache.policies(key_of(dgd))).winner
    if winner is None or winner.metadata.name != result.policy:
        return None
    overridden = winner.spec.target.name and not policy.spec.target.name
    if overridden:
        return graph_result(dgd, winner, ReadyReason.OVERRIDDEN, f"policy {result.policy} names it")
    message = f"the older policy {result.policy} governs it. Delete one, or change its target"
    return graph_result(dgd, winner, ReadyReason.POLICY_CONFLICT, message)


def _standing(policy: Policy, results: Sequence[GraphStatus]) -> tuple[ReadyReason, str]:
    if not results:
        name = policy.spec.target.name
        missing = f"there is no DGD {name}" if name else "the selector matches no DGD"
        return ReadyReason.NO_TARGET, f"{missing} in namespace {policy.metadata.namespace}"
    gravest = max(results, key=lambda result: (ReadyReason(result.reason).gravity, result.name))
    return ReadyReason(gravest.reason), f"{gravest.name}: {gravest.message}"


def _tuning(ctx: Context, stored: Json, policy: Policy) -> TuningStatus | None:
    """Until the tuner has had its first look after a restart, the stored advice stands."""
    if not policy.spec.tuning or policy.spec.tuning.mode == TuningMode.DISABLED:
        return None
    advice, kept = ctx.advice.get(key_of(stored)), stored.get("status", {}).get("tuning")
    return advice or (TuningStatus.model_validate(kept) if kept else None)
