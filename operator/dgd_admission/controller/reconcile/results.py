"""Turns what a pass has found into the result for one graph, and results into a policy's."""

from collections.abc import Sequence

from dgd_admission.admission.findings import Severity
from dgd_admission.admission.plan import Plan, PoolPlan
from dgd_admission.api.limits import GATE_LIMITS, Limits, Origin
from dgd_admission.api.names import Json
from dgd_admission.api.policy import Policy
from dgd_admission.api.reasons import InForceReason, ReadyReason
from dgd_admission.api.status import MAX_FINDINGS, GraphStatus, LimitStatus, PoolStatus, Summary
from dgd_admission.controller.reconcile.outcome import Outcome
from dgd_admission.controller.reconcile.workers import Reports, WorkerPod
from dgd_admission.in_force.verdict import cap_above_capacity, in_force, reported_capacity, verdict

_MAX_TEXT = 1000
_GIVEN_UP = (ReadyReason.ROLLOUT_HALTED, ReadyReason.UNSUPPORTED, ReadyReason.INVALID_LIMITS)
"""The pods are meant to keep the limits that they have, as they are under an audit."""


def graph_result(
    dgd: Json, policy: Policy | None, reason: ReadyReason, message: str
) -> GraphStatus:
    return GraphStatus(
        name=dgd["metadata"]["name"],
        observed_generation=dgd["metadata"].get("generation", 0),
        policy=policy.metadata.name if policy else None,
        policy_generation=policy.metadata.generation if policy else None,
        reason=reason,
        message=message[:_MAX_TEXT],
    )


def full_result(dgd: Json, plan: Plan, outcome: Outcome, reports: Reports) -> GraphStatus:
    given = {pool.component.name: pool for pool in (outcome.given or plan).pools}
    ordered = sorted(plan.findings, key=lambda finding: finding.severity != Severity.ERROR)
    findings = [str(finding)[:_MAX_TEXT] for finding in ordered]
    due = not plan.audits and outcome.reason not in _GIVEN_UP
    pools = []
    for wanted in plan.pools:
        name = wanted.component.name
        workers = reports.workers.get(name, [])
        pools.append(_pool_status(wanted, given.get(name, wanted), workers, outcome, due))
        if problem := cap_above_capacity(wanted, pools[-1].reported_capacity):
            findings.insert(0, f"{name}: {problem}")
    result = graph_result(dgd, plan.policy, outcome.reason, outcome.message)
    return result.model_copy(
        update={"pools": tuple(pools), "findings": tuple(findings[:MAX_FINDINGS])}
    )


def summary(results: Sequence[GraphStatus]) -> Summary:
    ready = sum(ReadyReason(result.reason).ready for result in results)
    gists = {" ".join(map(_gist, result.pools)) for result in results if result.pools}
    limits = "various" if len(gists) > 1 else "".join(gists)
    return Summary(graphs=f"{ready}/{len(results)}", limits=limits)


def _gist(pool: PoolStatus) -> str:
    limits = (pool.limits[limit] for limit in GATE_LIMITS)
    values = ("-" if x.value is None or x.origin == Origin.DEFAULT else x.value for x in limits)
    return f"{pool.component}={'/'.join(map(str, values))}"


def _pool_status(
    wanted: PoolPlan, given: PoolPlan, workers: list[WorkerPod], outcome: Outcome, due: bool
) -> PoolStatus:
    """`due`: where the pool has other limits than the wanted ones, those are still to come."""
    name = wanted.component.name
    progress = outcome.progress.get(name)
    changing = outcome.changing or bool(progress and progress.updated < progress.serving)
    draining = bool(progress and progress.reason == ReadyReason.ROLLING_OUT)
    reports = {worker.name: worker.report for worker in workers}
    halted = bool(progress and progress.reason == ReadyReason.ROLLOUT_HALTED)
    found = in_force(given, reports, (changing or draining or outcome.replacing) and not halted)
    if due and found.status == "True" and wanted is not given and wanted.stated != given.stated:
        found = verdict(InForceReason.ROLLING_OUT, "the policy's change has yet to reach the pods")
    return PoolStatus(
        component=name,
        role=wanted.role,
        dialect=wanted.dialect,
        limits=_limits(given.limits),
        pending_limits=None if wanted.limits == given.limits else _limits(wanted.limits),
        rollout=progress,
        in_force=found,
        image_digests=tuple(sorted({w.image_digest for w in workers if w.image_digest})),
        reported_capacity=reported_capacity(reports.values()),
    )


def _limits(limits: Limits) -> dict[str, LimitStatus]:
    return {
        str(limit): LimitStatus(value=resolved.value, origin=resolved.origin)
        for limit, resolved in limits.items()
    }
