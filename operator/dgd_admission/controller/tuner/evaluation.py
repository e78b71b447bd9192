"""Evaluates one graph's tuning. The operator, `recommend` and the benchmark all use this."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from dgd_admission.admission.plan import Plan
from dgd_admission.api.names import TUNED_ANNOTATION, Json
from dgd_admission.api.policy import Mode, Policy, TuningMode
from dgd_admission.api.reasons import ReadyReason
from dgd_admission.api.status import GraphStatus
from dgd_admission.api.tuning_status import GraphAdvice, LastStep, TuningReason
from dgd_admission.clients.prometheus import Prometheus
from dgd_admission.controller.tuner.observe import observe
from dgd_admission.injection import migration
from dgd_admission.tuning.state import TunerState
from dgd_admission.tuning.steps import StepDecision, StepInputs, decide, require_settled
from dgd_admission.tuning.subject import Reported, SkipTuningError, subject_of


def applies(policy: Policy) -> bool:
    tuning = policy.spec.tuning
    return bool(tuning and tuning.mode == TuningMode.APPLY and policy.spec.mode == Mode.ENFORCE)


def require_at_rest(result: GraphStatus) -> None:
    """Raises unless the pods run with the limits that `result` lists."""
    if not ReadyReason(result.reason).ready:
        raise SkipTuningError(
            TuningReason.ROLLOUT_IN_PROGRESS, f"the DGD is not ready: {result.reason}"
        )
    for pool in result.pools:
        if pool.in_force.status == "False":
            raise SkipTuningError(
                TuningReason.NOT_TUNABLE,
                f"{pool.component} does not run with its effective limits; see InForce",
            )


async def evaluate(
    prometheus: Prometheus,
    plan: Plan,
    pods: Sequence[Json],
    now: datetime,
    *,
    may_apply: bool,
    result: GraphStatus | None = None,
    last_step: LastStep | None = None,
    pod_left: float = 0.0,
) -> StepDecision:
    """Returns the graph's next step, and writes nothing. `plan` must have a policy with `tuning`.

    `result` and `last_step` come from the policy's status, if it has one. `pod_left` is when a pod
    was last scaled away.
    """
    policy, annotations = plan.tuning_policy, plan.graph.annotations
    assert policy is not None
    assert policy.spec.tuning is not None
    state = TunerState.read(annotations, last_step)
    try:
        if result:
            require_at_rest(result)
        subject = subject_of(plan, policy.spec.tuning, pods, _reported(result))
        subject = replace(subject, serving_since=max(subject.serving_since, pod_left))
        situation = StepInputs(
            subject=replace(subject, migration_limit=migration.in_force(plan.graph, pods)),
            state=state,
            tuned=annotations.get(TUNED_ANNOTATION, ""),
            may_apply=may_apply,
            policy_generation=policy.metadata.generation,
            now=now,
        )
        require_settled(situation)
        seen = await observe(prometheus, situation.subject, situation.window, now.timestamp())
    except SkipTuningError as error:
        return skipped(plan.graph.name, error, state.last_step)
    # The search takes long enough to delay a webhook's answer.
    decision = await asyncio.to_thread(decide, situation, seen)
    step = decision.report.last_step or state.last_step
    return StepDecision(
        decision.report.model_copy(update={"last_step": step}), decision.annotations
    )


def skipped(name: str, error: SkipTuningError, step: LastStep | None) -> StepDecision:
    report = GraphAdvice(name=name, reason=error.reason, message=str(error), last_step=step)
    return StepDecision(report, {})


def _reported(result: GraphStatus | None) -> dict[str, Reported]:
    return {
        pool.component: Reported.of(
            {name: limit.value for name, limit in pool.limits.items()}, pool.reported_capacity
        )
        for pool in (result.pools if result else ())
    }
