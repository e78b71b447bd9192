"""Builds a graph's result from what its reconcile has found."""

from collections.abc import Iterator
from dataclasses import replace

from dgd_admission.admission.choose import (
    Ranked,
    has_precedence,
    identity_of,
    overrides,
    scope_rank,
    tuning_policy,
)
from dgd_admission.admission.enforced import lingering_policy
from dgd_admission.admission.findings import Severity
from dgd_admission.admission.plan import Plan, PoolPlan
from dgd_admission.admission.protection import live_can_shed
from dgd_admission.api.limits import can_refuse
from dgd_admission.api.meta import key_of
from dgd_admission.api.names import Json
from dgd_admission.api.policy import Policy, PolicyRef
from dgd_admission.api.reasons import InForceReason, Readiness, ReadyReason
from dgd_admission.api.status import MAX_FINDINGS
from dgd_admission.controller.memory.results import GraphResult, PoolResult
from dgd_admission.controller.reconcile.outcome import Outcome
from dgd_admission.controller.reconcile.workers import Reports
from dgd_admission.in_force.verdict import cap_above_capacity, in_force, reported_capacity, verdict
from dgd_admission.shedding.setup import setup_of, sizeless_pools

_KEEPS_CURRENT_LIMITS = (
    ReadyReason.ROLLOUT_HALTED,
    ReadyReason.UNSUPPORTED,
    ReadyReason.INVALID_LIMITS,
)
"""With these reasons the pods are meant to keep their current limits, as under an audit."""


def bare_result(dgd: Json, policies: Ranked, readiness: Readiness) -> GraphResult:
    """Returns the result of a reconcile that has changed nothing."""
    generation, graph = dgd["metadata"].get("generation", 0), identity_of(dgd)
    return GraphResult(
        key_of(dgd),
        generation,
        readiness,
        policies,
        next(iter(policies), None),
        tuning_policy=tuning_policy(graph, policies),
        enforced=graph.enforced,
    )


def full_result(dgd: Json, outcome: Outcome, reports: Reports) -> GraphResult:
    plan = outcome.decision.wanted
    effective = {pool.component.name: pool for pool in outcome.decision.effective.pools}
    findings = [*outcome.notes, *_findings(plan), *map(str, outcome.decision.remarks)]
    registered = reports.registered
    sizeless = set(sizeless_pools(plan, registered))
    pools = []
    for wanted in plan.pools:
        name = wanted.component.name
        pools.append(_pool(wanted, effective[name], reports, outcome, name in sizeless))
        if problem := cap_above_capacity(wanted, pools[-1].reported_capacity):
            findings.insert(0, f"{name}: {problem}")
    shedding = plan
    if lingering := lingering_policy(plan, outcome.decision.enforced):
        shedding = replace(plan.with_limits({}, live=True), tuning_policy=lingering)
    result = GraphResult(
        key_of(dgd),
        dgd["metadata"].get("generation", 0),
        outcome.readiness,
        plan.policies,
        policy=plan.policy,
        overridden=dict(_overridden(plan)),
        pools=pools,
        progress=outcome.progress,
        findings=findings[:MAX_FINDINGS],
        live=setup_of(dgd, shedding, registered),
        tuning_policy=plan.tuning_policy,
        enforced=outcome.decision.enforced,
    )
    return replace(result, previews=dict(_previews(plan, result)))


def as_seen_by(policy: Policy, result: GraphResult) -> GraphResult:
    """Returns a graph's result as the status of one of its policies shows it."""
    if found := result.overridden.get(policy.ref):
        return GraphResult(result.key, result.generation, found[0], policy=found[1])
    if preview := result.previews.get(policy.ref):
        return preview
    return result if result.policy is policy else replace(result, policy=policy)


def _findings(plan: Plan) -> list[str]:
    return list(map(str, sorted(plan.findings, key=lambda each: each.severity != Severity.ERROR)))


def _previews(plan: Plan, result: GraphResult) -> Iterator[tuple[PolicyRef, GraphResult]]:
    if (preview := plan.replanned(preview=True)) is plan:
        return
    for policy in (each for each in plan.policies if each.audits):
        sources = [
            (now.policy, then.policy) for now, then in zip(plan.pools, preview.pools, strict=True)
        ] + [(plan.tuning_policy, preview.tuning_policy)]
        in_force = {
            str(now.ref)
            for now, then in sources
            if now and then and then.ref == policy.ref != now.ref
        }
        if in_force:
            message = (
                f"the policy only audits, so policy {', '.join(sorted(in_force))} stays in force"
            )
            pools = [
                replace(has, pending=None if pool.limits == has.limits else pool.limits)
                for has, pool in zip(result.pools, preview.pools, strict=True)
            ]
            readiness, findings = Readiness(ReadyReason.AUDITED, message), _findings(preview)
            seen = replace(result, policy=policy, readiness=readiness, pools=pools)
            yield policy.ref, replace(seen, findings=findings[:MAX_FINDINGS])


def _overridden(plan: Plan) -> Iterator[tuple[PolicyRef, tuple[Readiness, Policy]]]:
    for policy in plan.policies[1:]:
        lost = overrides(plan.graph, plan.policies, policy)
        if conflict := next((each for each in lost if _are_in_conflict(each.winner, policy)), None):
            message = (
                f"the older policy {conflict.winner.ref} sets {conflict.what} too. "
                "Delete one of the two policies, or change its target"
            )
            yield policy.ref, (Readiness(ReadyReason.POLICY_CONFLICT, message), conflict.winner)
        elif not has_precedence(plan.graph, plan.policies, policy):
            winner = lost[0].winner if lost else plan.policies[0]
            message = f"policy {winner.ref} takes precedence for this DGD"
            yield policy.ref, (Readiness(ReadyReason.OVERRIDDEN, message), winner)


def _are_in_conflict(winner: Policy, loser: Policy) -> bool:
    return scope_rank(winner) == scope_rank(loser) and not loser.spec.stands_in_for


def _pool(
    wanted: PoolPlan, effective: PoolPlan, reports: Reports, outcome: Outcome, sizeless: bool
) -> PoolResult:
    name = wanted.component.name
    workers, by_pod = reports.workers.get(name, []), reports.of(name)
    progress = outcome.progress.get(name)
    reason = progress and progress.readiness.reason
    behind = bool(progress and progress.updated < progress.serving)
    changing = outcome.changing or outcome.replacing or behind or reason == ReadyReason.ROLLING_OUT
    found = in_force(effective, by_pod, changing and reason != ReadyReason.ROLLOUT_HALTED)
    due = not wanted.audited and outcome.readiness.reason not in _KEEPS_CURRENT_LIMITS
    pending = due and wanted is not effective and wanted.stated != effective.stated
    if pending and found.status == "True":
        found = verdict(InForceReason.ROLLING_OUT, "the policy's change has yet to reach the pods")
    plan, worker = outcome.decision.effective, effective.component.worker
    serves = bool(worker and worker.serves_model)
    limited = can_refuse(effective.limits)
    return PoolResult(
        component=name,
        role=wanted.role,
        dialect=wanted.dialect,
        policy=wanted.policy.ref if wanted.policy else None,
        limits=effective.limits,
        pending=None if wanted.limits == effective.limits else wanted.limits,
        in_force=found,
        image_digests=tuple(sorted({w.image_digest for w in workers if w.image_digest})),
        reported_capacity=reported_capacity(by_pod.values()),
        protected=limited if serves else None,
        relies_on_live=serves and not (limited or sizeless) and live_can_shed(effective, plan),
    )
