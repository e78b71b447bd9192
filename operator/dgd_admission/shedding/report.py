"""What the status says of a graph under `Live`."""

from collections.abc import Mapping
from dataclasses import dataclass

from dgd_admission.admission.demand import desired_replicas
from dgd_admission.api.tuning_status import GraphAdvice, TuningReason
from dgd_admission.shedding import memory
from dgd_admission.shedding.law import State
from dgd_admission.shedding.setup import Setup

SHEDDING_SECONDS = 60
"""How long after a refusal a graph still counts as shedding, so that its reason does not flap."""
_STALE_SECONDS = 10


@dataclass(frozen=True)
class Situation:
    states: Mapping[str, State]
    """By model."""
    troubles: Mapping[str, str]
    """By frontend pod, why it has lately been out of reach."""
    frontends: int
    """Those that serve."""
    rolling_out: bool
    now: float


def advice_of(name: str, setup: Setup, situation: Situation) -> GraphAdvice:
    reason, message = conclusion(setup, situation)
    models = tuple(memory.report(model, state) for model, state in situation.states.items())
    return GraphAdvice(
        name=name,
        reason=reason,
        message=message,
        models=models,
        hints=setup.hints,
        desired_replicas=demand_of(setup, situation) or None,
    )


def demand_of(setup: Setup, situation: Situation) -> dict[str, int]:
    """The replicas that each pool needs, where the frontends' metrics tell that."""
    states = situation.states
    if setup.obstacle or situation.troubles or not situation.frontends or _fault(setup, states):
        return {}
    found = {}
    for model, state in states.items():
        serving = [pool for pool in setup.pools if len(states) == 1 or pool.model == model]
        for pool in serving:
            # The metrics name no pool, so two of one role cannot be told apart.
            alone = sum(other.prefill == pool.prefill for other in serving) == 1
            busy = state.demand.ranks(pool.prefill)
            current = situation.now - state.sampled_at <= _STALE_SECONDS
            if alone and current and busy is not None and pool.ranks and pool.replicas:
                refusing = state.demand.refusing
                found[pool.component] = desired_replicas(busy / pool.ranks, pool.replicas, refusing)
    return found


def conclusion(setup: Setup, situation: Situation) -> tuple[TuningReason, str]:
    if setup.obstacle:
        return TuningReason.NOT_TUNABLE, setup.obstacle
    if situation.troubles:
        pod, why = min(situation.troubles.items())
        if situation.rolling_out:
            return TuningReason.ROLLOUT_IN_PROGRESS, f"frontend {pod} cannot be set yet: {why}"
        return TuningReason.FRONTEND_UNREACHABLE, (
            f"frontend {pod} keeps the thresholds that it has: {why}. The operator must be able "
            "to reach /metrics and /busy_threshold on its HTTP port"
        )
    if not (situation.frontends and situation.states):
        return TuningReason.NOT_ENOUGH_DATA, "no frontend serves a model yet"
    if setup.policy.audits:
        return TuningReason.RECOMMENDED, "the policy only audits, so no threshold is set"
    return _fault(setup, situation.states) or _at_work(situation)


def _fault(setup: Setup, states: Mapping[str, State]) -> tuple[TuningReason, str] | None:
    for model, state in states.items():
        if state.stuck:
            return TuningReason.WORKERS_STUCK, (
                f"{model}: requests are refused although no worker is at work, so the thresholds "
                "are lifted. If that goes on, restart the frontends"
            )
    for model, state in states.items():
        halves = (
            ("ttft", state.ttft_reach, setup.objective.ttft),
            ("itl", state.itl_reach, setup.objective.itl),
        )
        for half, reach, objective in halves:
            if reach.misses(objective):
                return TuningReason.OUT_OF_REACH, (
                    f"{model}: even an idle pool misses the `{half}` of {objective:g} s, so "
                    "nothing is refused for it. Raise it, or use faster workers"
                )
    return None


def _at_work(situation: Situation) -> tuple[TuningReason, str]:
    since = situation.now - SHEDDING_SECONDS
    if shedding := [model for model, state in situation.states.items() if state.refused_at > since]:
        message = f"requests for {', '.join(shedding)} are refused to hold the objective"
        return TuningReason.SHEDDING, message
    if any(state.decode.cost for state in situation.states.values()):
        return TuningReason.HOLDING, "the thresholds are set, and nothing is refused"
    return TuningReason.HOLDING, "nothing is refused; the first requests will give the thresholds"
