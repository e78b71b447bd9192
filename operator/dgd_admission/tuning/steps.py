"""When a recommendation is applied, and when a step is taken back. Each step restarts pods."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from dgd_admission.api.meta import timestamp
from dgd_admission.api.names import TUNED_ANNOTATION, TUNER_STATE_ANNOTATION
from dgd_admission.api.tuning_status import GraphAdvice, LastStep, TuningReason
from dgd_admission.tuning.advise import DEAD_BAND, Advice, advise, describe
from dgd_admission.tuning.observation import Observation
from dgd_admission.tuning.queueing.points import TrafficShape
from dgd_admission.tuning.state import Before, State, tuned_text
from dgd_admission.tuning.subject import HoldError, Subject

_WINDOW_RANGE = (60, 900)
_AFTER_SCALING = 120
_MOST_REVERTS = 2
_STUCK_FOR = timedelta(days=1)
_WORSE = 0.85
"""Below this share of what came before, a loss is more than the noise of one window."""
_UNDONE_KEPT = 8
_WIDEST_DEAD_BAND = 4


@dataclass(frozen=True)
class Situation:
    subject: Subject
    state: State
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
        """How much of that needs one number of replicas. An autoscaler may never leave it all."""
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
        """Steps that were taken back. Editing the policy, or a day's peace, starts afresh."""
        step = self.state.last_step
        if step is None or step.policy_generation != self.policy_generation:
            return 0
        if self.reverted:
            return step.reverted_before + 1
        return 0 if self.now - step.time > _STUCK_FOR else step.reverted_before


@dataclass(frozen=True)
class StepDecision:
    report: GraphAdvice
    annotations: Mapping[str, str | None]
    """A merge patch for the DGD's annotations."""


def require_settled(situation: Situation) -> None:
    """Raises unless the pods that serve have had the last step."""
    step = situation.state.last_step
    if not (situation.may_apply and step):
        return
    if situation.reverts >= _MOST_REVERTS:
        raise HoldError(
            TuningReason.STEPS_REVERTED,
            f"something has taken back {situation.reverts} steps, so tuning has stopped; make your "
            f"GitOps tool keep the DGD's annotation {TUNED_ANNOTATION}, then change any field of "
            "the policy's spec to resume",
        )
    young = (situation.now - step.time).total_seconds() < situation.subject.cooldown
    if young and not situation.reverted and situation.subject.serving_since < step.time.timestamp():
        raise HoldError(
            TuningReason.ROLLOUT_IN_PROGRESS, "the last step has not reached the pods yet"
        )


def decide(situation: Situation, seen: Observation) -> StepDecision:
    subject = situation.subject
    if not seen.steady:
        message = (
            f"the traffic has changed within the last {seen.window} s; advice needs a minute or "
            "more of one rate and one mix of lengths"
        )
        reason = TuningReason.NOT_ENOUGH_DATA
        return StepDecision(GraphAdvice(name=subject.name, reason=reason, message=message), {})
    state = _still_valid(situation, seen)
    # What is left to gain after a few steps is mostly noise, so each must promise more.
    dead_band = DEAD_BAND * min(max(1, (state.steps + 1) / 2), _WIDEST_DEAD_BAND)
    advice = advise(subject, seen, state.points, dead_band)
    if not situation.may_apply:
        return StepDecision(advice.report, {})
    state = state.model_copy(update={"points": advice.points})
    before = state.before
    if seen.window < situation.evidence:
        left = f"a step needs {situation.evidence} s of evidence from the present pods"
        return StepDecision(_waiting(advice, left), {})
    if before and _is_worse(subject, advice, seen.current.offered, before):
        return _undo(situation, state, advice, before)
    checked = (
        {TUNER_STATE_ANNOTATION: state.model_copy(update={"before": None}).text()} if before else {}
    )
    if report := _why_not(situation, state, advice):
        return StepDecision(report, checked)
    before = Before(
        tuned=situation.tuned,
        goodput=advice.goodput,
        offered=seen.current.offered,
        replicas={pool.component: pool.gate_count for pool in subject.pools},
    )
    if any(pool.out_of_bounds for pool in subject.pools):
        before = None  # There is no going back there, however this step turns out.
    report = _as(advice, TuningReason.APPLIED, f"applied: {advice.report.message}")
    return _step(situation, state, tuned_text(advice.gates), before, report)


def _still_valid(situation: Situation, seen: Observation) -> State:
    state = situation.state.holding_for(TrafficShape.of(seen.current), situation.subject.engines)
    step = state.last_step
    # The policy may have a new objective, under which earlier results mean nothing.
    edited = step and step.policy_generation != situation.policy_generation
    if edited or (step and situation.now - step.time > _STUCK_FOR):
        return state.model_copy(update={"before": None, "steps": 0, "undone": ()})
    return state.model_copy(update={"before": None}) if situation.reverted else state


def _why_not(situation: Situation, state: State, advice: Advice) -> GraphAdvice | None:
    """The report to give in place of a step, if there is to be none."""
    subject, step = situation.subject, state.last_step
    if not advice.gates:
        return advice.report
    for pool in subject.pools:
        if pool.hand_written:
            message = (
                f"{advice.report.message}, but the DGD sets gate limits for {pool.component} by "
                "hand; remove them, or write these in their place"
            )
            return _as(advice, TuningReason.NOT_TUNABLE, message)
    if advice.gates in state.undone:
        message = f"{describe(advice.gates)} looks better, but was worse when it was tried"
        update = {"pools": (), "predicted": None}
        return _as(advice, TuningReason.NOTHING_TO_GAIN, message).model_copy(update=update)
    if step and situation.now < (due := step.time + timedelta(seconds=subject.cooldown)):
        return _waiting(advice, f"the cooldown ends at {timestamp(due)}")
    return None


def _is_worse(subject: Subject, advice: Advice, offered: float, before: Before) -> bool:
    """Less load lowers goodput and more load lowers its share, so a bad step must lower both."""
    if advice.report.reason == TuningReason.OUT_OF_REACH:
        return True  # Then the limits reject requests for nothing.
    if before.goodput < before.offered / 20:
        return False  # Next to nothing met the objective, and the ratio would be noise.
    # Nor is the step to blame for replicas that have gone since.
    left = (p.gate_count / before.replicas.get(p.component, p.gate_count) for p in subject.pools)
    return advice.goodput < _WORSE * before.goodput * min(1.0, offered / before.offered, *left)


def _undo(situation: Situation, state: State, advice: Advice, before: Before) -> StepDecision:
    tried = {pool.component: pool.gate for pool in situation.subject.pools if pool.gate}
    state = state.model_copy(update={"undone": (tried, *state.undone)[:_UNDONE_KEPT]})
    why = f"goodput went from {before.goodput:.2f} to {advice.goodput:.2f} requests a second"
    if advice.report.reason == TuningReason.OUT_OF_REACH:
        why = advice.report.message
    message = f"took back {describe(tried)}: {why}"
    report = _as(advice, TuningReason.UNDONE, message).model_copy(
        update={"pools": (), "predicted": None}
    )
    return _step(situation, state, before.tuned, None, report)


def _step(
    situation: Situation, state: State, tuned: str, before: Before | None, report: GraphAdvice
) -> StepDecision:
    step = LastStep(
        time=situation.now.replace(microsecond=0),
        tuned=tuned,
        policy_generation=situation.policy_generation,
        reverted_before=situation.reverts,
    )
    state = state.model_copy(update={"last_step": step, "before": before, "steps": state.steps + 1})
    return StepDecision(
        report.model_copy(update={"last_step": step}),
        {TUNED_ANNOTATION: tuned or None, TUNER_STATE_ANNOTATION: state.text()},
    )


def _waiting(advice: Advice, why: str) -> GraphAdvice:
    if not advice.gates:
        return advice.report
    return _as(advice, TuningReason.COOLING_DOWN, f"{advice.report.message}; {why}")


def _as(advice: Advice, reason: TuningReason, message: str) -> GraphAdvice:
    return advice.report.model_copy(update={"reason": reason, "message": message})
