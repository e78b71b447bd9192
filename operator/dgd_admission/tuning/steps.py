"""Decides when to apply a recommendation, and when to undo a step. Each step restarts pods."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from dgd_admission.api.meta import timestamp
from dgd_admission.api.names import TUNED_ANNOTATION, TUNER_STATE_ANNOTATION
from dgd_admission.api.tuning_status import GraphAdvice, LastStep, TuningReason
from dgd_admission.tuning.advise import DEAD_BAND, Recommendation, advise, describe
from dgd_admission.tuning.observation import GraphObservation
from dgd_admission.tuning.queueing.points import TrafficShape
from dgd_admission.tuning.state import Before, TunerState, tuned_text
from dgd_admission.tuning.subject import SkipTuningError, Subject

_WINDOW_RANGE = (60, 900)
_AFTER_SCALING = 120
_MOST_REVERTS = 2
_MEMORY = timedelta(days=1)
_WORSE = 0.85
"""Goodput below this share of its value before a step is more than the noise of one window."""
_UNDONE_KEPT = 8
_WIDEST_DEAD_BAND = 4


@dataclass(frozen=True)
class StepInputs:
    subject: Subject
    state: TunerState
    tuned: str
    """The DGD's `TUNED_ANNOTATION`, or empty."""
    may_apply: bool
    policy_generation: int
    now: datetime

    @property
    def window(self) -> int:
        """The seconds of evidence that a step needs."""
        return round(min(max(self.subject.cooldown, _WINDOW_RANGE[0]), _WINDOW_RANGE[1]))

    @property
    def evidence(self) -> int:
        """The part of `window` that needs constant replicas. It is shorter under an autoscaler."""
        since = self.subject.revision_since
        scaled = since is not None and since < self.subject.serving_since
        aged = since is not None and self.now.timestamp() - since >= self.window
        return min(self.window, _AFTER_SCALING) if scaled and aged else self.window

    @property
    def reverted(self) -> bool:
        """Whether something else has changed the limits since the last step."""
        return self.state.last_step is not None and self.state.last_step.tuned != self.tuned

    @property
    def reverts(self) -> int:
        """How many steps were reverted. A policy edit, or a day with no revert, resets that."""
        step = self.state.last_step
        if step is None or step.policy_generation != self.policy_generation:
            return 0
        if self.reverted:
            return step.reverted_before + 1
        return 0 if self.now - step.time > _MEMORY else step.reverted_before


@dataclass(frozen=True)
class StepDecision:
    report: GraphAdvice
    annotations: Mapping[str, str | None]
    """A merge patch for the DGD's annotations."""


def require_settled(inputs: StepInputs) -> None:
    """Raises `SkipTuningError` if steps keep being reverted, or the pods lack the last step."""
    step = inputs.state.last_step
    if not (inputs.may_apply and step):
        return
    if inputs.reverts >= _MOST_REVERTS:
        raise SkipTuningError(
            TuningReason.STEPS_REVERTED,
            f"something has reverted the tuned limits {inputs.reverts} times, so tuning has "
            f"stopped; make your GitOps tool keep the DGD's annotation {TUNED_ANNOTATION}, then "
            "change any field of the policy's spec to resume",
        )
    young = (inputs.now - step.time).total_seconds() < inputs.subject.cooldown
    if young and not inputs.reverted and inputs.subject.serving_since < step.time.timestamp():
        raise SkipTuningError(
            TuningReason.ROLLOUT_IN_PROGRESS, "the last step has not reached the pods yet"
        )


def decide(inputs: StepInputs, seen: GraphObservation) -> StepDecision:
    subject = inputs.subject
    if not seen.steady:
        message = (
            f"the traffic has changed within the last {seen.window} s; advice needs a steady "
            "request rate and steady prompt and answer lengths for a minute or more"
        )
        reason = TuningReason.NOT_ENOUGH_DATA
        return StepDecision(GraphAdvice(name=subject.name, reason=reason, message=message), {})
    state = _still_valid(inputs, seen)
    # After a few steps the remaining gain is mostly noise, so each step must predict more gain.
    dead_band = DEAD_BAND * min(max(1, (state.steps + 1) / 2), _WIDEST_DEAD_BAND)
    advice = advise(subject, seen, state.points, dead_band)
    if not inputs.may_apply:
        return StepDecision(advice.report, {})
    state = state.model_copy(update={"points": advice.points})
    before = state.before
    if seen.window < inputs.evidence:
        left = f"a step needs {inputs.evidence} s of metrics from the current pods"
        return StepDecision(_waiting(advice, left), {})
    if before and _is_worse(subject, advice, seen.current.offered, before):
        return _undo(inputs, state, advice, before)
    checked = (
        {TUNER_STATE_ANNOTATION: state.model_copy(update={"before": None}).text()} if before else {}
    )
    if report := _blocked(inputs, state, advice):
        return StepDecision(report, checked)
    before = Before(
        tuned=inputs.tuned,
        goodput=advice.goodput,
        offered=seen.current.offered,
        replicas={pool.component: pool.gate_count for pool in subject.pools},
    )
    if any(pool.out_of_bounds for pool in subject.pools):
        before = None  # The old limits are out of bounds, so this step cannot be undone.
    report = _as(advice, TuningReason.APPLIED, f"applied: {advice.report.message}")
    return _step(inputs, state, tuned_text(advice.gates), before, report)


def _still_valid(inputs: StepInputs, seen: GraphObservation) -> TunerState:
    state = inputs.state.valid_for(TrafficShape.of(seen.current), inputs.subject.engines)
    step = state.last_step
    # The policy may have a new objective, under which earlier results mean nothing.
    edited = step and step.policy_generation != inputs.policy_generation
    if edited or (step and inputs.now - step.time > _MEMORY):
        return state.model_copy(update={"before": None, "steps": 0, "undone": ()})
    return state.model_copy(update={"before": None}) if inputs.reverted else state


def _blocked(inputs: StepInputs, state: TunerState, advice: Recommendation) -> GraphAdvice | None:
    """Returns the report to give in place of a step, or None if the step may go ahead."""
    subject, step = inputs.subject, state.last_step
    if not advice.gates:
        return advice.report
    for pool in subject.pools:
        if pool.hand_written:
            message = (
                f"{advice.report.message}, but the DGD itself sets gate limits for "
                f"{pool.component}; remove them, or replace them with the advised limits"
            )
            return _as(advice, TuningReason.NOT_TUNABLE, message)
    if advice.gates in state.undone:
        message = f"{describe(advice.gates)} is predicted to do better, but did worse when tried"
        return _as(advice, TuningReason.NOTHING_TO_GAIN, message, pools=(), predicted=None)
    if step and inputs.now < (due := step.time + timedelta(seconds=subject.cooldown)):
        return _waiting(advice, f"the cooldown ends at {timestamp(due)}")
    return None


def _is_worse(subject: Subject, advice: Recommendation, offered: float, before: Before) -> bool:
    """Whether a step lowered both goodput and its share. A change of load lowers only one."""
    if advice.report.reason == TuningReason.OUT_OF_REACH:
        return True  # Then the limits reject requests for nothing.
    if before.goodput < before.offered / 20:
        return False  # Almost nothing met the objective, so the ratio would be noise.
    # Goodput that was lost with replicas is not blamed on the step.
    left = (p.gate_count / before.replicas.get(p.component, p.gate_count) for p in subject.pools)
    return advice.goodput < _WORSE * before.goodput * min(1.0, offered / before.offered, *left)


def _undo(
    inputs: StepInputs, state: TunerState, advice: Recommendation, before: Before
) -> StepDecision:
    tried = {pool.component: pool.gate for pool in inputs.subject.pools if pool.gate}
    state = state.model_copy(update={"undone": (tried, *state.undone)[:_UNDONE_KEPT]})
    why = f"goodput went from {before.goodput:.2f} to {advice.goodput:.2f} requests a second"
    if advice.report.reason == TuningReason.OUT_OF_REACH:
        why = advice.report.message
    message = f"undid the limits {describe(tried)}: {why}"
    report = _as(advice, TuningReason.UNDONE, message, pools=(), predicted=None)
    return _step(inputs, state, before.tuned, None, report)


def _step(
    inputs: StepInputs, state: TunerState, tuned: str, before: Before | None, report: GraphAdvice
) -> StepDecision:
    step = LastStep(
        time=inputs.now.replace(microsecond=0),
        tuned=tuned,
        policy_generation=inputs.policy_generation,
        reverted_before=inputs.reverts,
    )
    state = state.model_copy(update={"last_step": step, "before": before, "steps": state.steps + 1})
    return StepDecision(
        report.model_copy(update={"last_step": step}),
        {TUNED_ANNOTATION: tuned or None, TUNER_STATE_ANNOTATION: state.text()},
    )


def _waiting(advice: Recommendation, why: str) -> GraphAdvice:
    if not advice.gates:
        return advice.report
    return _as(advice, TuningReason.COOLING_DOWN, f"{advice.report.message}; {why}")


def _as(advice: Recommendation, reason: TuningReason, message: str, **more: object) -> GraphAdvice:
    return advice.report.model_copy(update={"reason": reason, "message": message, **more})
