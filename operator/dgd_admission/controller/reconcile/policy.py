"""The reconcile of a policy, which sums up the results of its graphs in its status."""

from collections.abc import Sequence

from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.policy import Policy, TuningMode
from dgd_admission.api.reasons import Readiness, ReadyReason
from dgd_admission.api.tuning_status import GraphAdvice, TuningStatus
from dgd_admission.clients.kube.kinds import policy_kind
from dgd_admission.controller.context import Context
from dgd_admission.controller.memory.results import GraphResult
from dgd_admission.controller.reconcile.results import as_seen_by
from dgd_admission.controller.reconcile.status import write_policy_status


async def reconcile_policy(ctx: Context, key: Key) -> float | None:
    stored, policy = ctx.cache.stored_policy(key), ctx.cache.policy(key)
    if stored is None:
        return None
    if (problem := ctx.cache.problem(policy_kind(key), key)) or policy is None:
        invalid = Readiness(ReadyReason.INVALID_POLICY, problem or "")
        await write_policy_status(ctx, stored, invalid, (), None)
        return None
    dgds = (d for d in ctx.cache.governed_by(policy) if not d["metadata"].get("deletionTimestamp"))
    found = [ctx.results.get(key_of(dgd)) for dgd in dgds]
    results = [as_seen_by(policy, each) for each in found if each and policy in each.policies]
    # A graph that has yet to see this generation enqueues the policy once it has.
    if len(results) == len(found):
        tuning = current_advice(ctx, policy)
        await write_policy_status(ctx, stored, _readiness(policy, results), results, tuning)
    return None


def current_advice(ctx: Context, policy: Policy) -> TuningStatus | None:
    """Returns the latest advice. After a restart that is the stored advice, until there is new."""
    tuning = policy.spec.tuning
    if not (tuning and tuning.mode != TuningMode.DISABLED) and not ctx.results.shed_by(policy.ref):
        return None
    return ctx.results.advice(policy) or stored_advice(ctx, policy)


def stored_advice(ctx: Context, policy: Policy) -> TuningStatus | None:
    """Returns the advice in the policy's status, which replicas that do not lead can read too."""
    stored = ctx.cache.stored_policy(policy.ref) or {}
    return TuningStatus.or_none((stored.get("status") or {}).get("tuning"))


def stored_graph_advice(ctx: Context, policy: Policy) -> dict[Key, GraphAdvice]:
    advice = stored_advice(ctx, policy)
    return {graph.key(policy.ref): graph for graph in (advice.graphs if advice else ())}


def _readiness(policy: Policy, results: Sequence[GraphResult]) -> Readiness:
    namespace = policy.ref.namespace
    if not results:
        name = policy.spec.target.name
        missing = f"there is no DGD {name}" if name else "the selector matches no DGD"
        where = f"namespace {namespace}" if namespace else "the namespaces that this policy selects"
        return Readiness(ReadyReason.NO_TARGET, f"{missing} in {where}")
    worst = max(results, key=lambda result: (result.readiness.reason.severity, result.key))
    return worst.readiness.of(worst.key.name if namespace else str(worst.key))
