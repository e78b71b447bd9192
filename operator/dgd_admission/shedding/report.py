"""What the status says of a graph under `Live`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from dgd_admission.admission.demand import desired_replicas
from dgd_admission.admission.objectives import Objective, Objectives
from dgd_admission.admission.token_budget import lowest_budget
from dgd_admission.api.live_status import BudgetAdvice, LiveModel, Thresholds
from dgd_admission.api.tuning_status import GraphAdvice, TuningReason
from dgd_admission.shedding import attainment, figures, reach, unresponsive
from dgd_admission.shedding.blind import Blind
from dgd_admission.shedding.claim import Claim
from dgd_admission.shedding.health import Health
from dgd_admission.shedding.law import State
from dgd_admission.shedding.ledger import RATE_SECONDS
from dgd_admission.shedding.setup import ServingPool, Setup
from dgd_admission.shedding.stuck import diagnosis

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
    health: Mapping[str, Health] = field(default_factory=dict)
    """By model."""
    failure: str = ""
    """The kind of error that has lately ended the graph's ticks."""
    workers: Mapping[str, unresponsive.Vitals] = field(default_factory=dict)
    """By pod."""
    waiting: str = ""
    """Why its frontends have yet to be replaced by ones that take thresholds."""

    def health_of(self, model: str) -> Health:
        state = self.states[model]
        return self.health.get(model) or Health(state.thresholds, by_class=state.by_class)


def advice_of(name: str, setup: Setup, situation: Situation) -> GraphAdvice:
    reason, message = conclusion(setup, situation)
    models = tuple(_model(model, setup, situation) for model in situation.states)
    return GraphAdvice(
        name=name,
        reason=reason,
        message=message,
        models=models,
        hints=setup.hints,
        desired_replicas=demand_of(setup, situation) or None,
    )


def _model(name: str, setup: Setup, situation: Situation) -> LiveModel:
    state = situation.states[name]
    claims = claims_of(name, setup.objectives, state)
    model = figures.model_of(name, state, situation.health_of(name), claims, _audited(setup))
    return model.model_copy(update={"advice": _budget_advice(name, setup, situation)})


def _audited(setup: Setup) -> float | None:
    return setup.objectives.percentile if setup.audits else None


def claims_of(model: str, objectives: Objectives, state: State) -> list[Claim]:
    """One for each class as the policy has it now, also before the law has seen that class."""
    known = state.sharing.claims
    return [
        replace(known[spec.name], spec=spec) if spec.name in known else Claim(spec)
        for spec in objectives.classes_for(model)
    ]


def _budget_advice(model: str, setup: Setup, situation: Situation) -> BudgetAdvice | None:
    """Only a value that the pool's engine takes. Several pools of a model cannot be told apart."""
    pools = _pools_of(model, setup, situation)
    plan = pools[0].plan if len(pools) == 1 else None
    if not (plan and (lowest := lowest_budget(plan))):
        return None
    state = situation.states[model]
    itl = (state.sharing.objective or setup.objectives.strictest_for(model)).itl
    advice = state.estimate.advised_budget(itl, lowest)
    if not (advice and (value := lowest_budget(plan, advice.tokens, setup.ceilings))):
        return None
    return BudgetAdvice(max_num_batched_tokens=value, prefill_rate_cost=round(advice.cost, 2))


def _pools_of(model: str, setup: Setup, situation: Situation) -> list[ServingPool]:
    return [pool for pool in setup.pools if len(situation.states) == 1 or pool.model == model]


def demand_of(setup: Setup, situation: Situation) -> dict[str, int]:
    """The replicas that each pool needs, where the frontends' metrics tell that."""
    states = situation.states
    if setup.obstacle or situation.troubles or not situation.frontends:
        return {}
    if situation.waiting or unresponsive.diagnosis(situation.workers):
        return {}
    if any(miss.bars_demand for miss in _misses(setup, states)):
        return {}
    hindrance = _hindrance(setup, situation)
    # The law measures demand for whichever half of the objective it can hold.
    if situation.failure or (hindrance and hindrance[0] != TuningReason.OBJECTIVE_NOT_HELD):
        return {}
    found = {}
    for model, state in states.items():
        serving = _pools_of(model, setup, situation)
        for pool in serving:
            # The metrics name no pool, so two of one role cannot be told apart.
            alone = sum(other.prefill == pool.prefill for other in serving) == 1
            busy = state.demand.ranks(pool.prefill)
            current = situation.now - state.sampled_at <= _STALE_SECONDS
            if alone and current and busy is not None and pool.ranks and pool.replicas:
                refusing = state.demand.refusing(pool.prefill)
                if len(serving) == 1 and (shed := _would_shed(model, setup, situation)):
                    busy, refusing = max(busy, pool.ranks * pool.replicas / (1 - shed)), True
                found[pool.component] = desired_replicas(busy / pool.ranks, pool.replicas, refusing)
    return found


def _would_shed(model: str, setup: Setup, situation: Situation) -> float | None:
    """Under an audit whose percentile is missed. With classes, not all of that is demand."""
    health, percentile = situation.health_of(model), _audited(setup)
    if not percentile or setup.objectives.classes:
        return None
    missed = attainment.of_highest(health, setup.objectives).misses(percentile)
    return figures.would_shed_share(situation.states[model], health, percentile) if missed else None


def conclusion(setup: Setup, situation: Situation) -> tuple[TuningReason, str]:
    if setup.obstacle:
        return TuningReason.NOT_TUNABLE, setup.obstacle
    if situation.failure:
        return failing("the loop of this graph", situation.failure)
    if found := unresponsive.diagnosis(situation.workers):
        return found
    if situation.waiting and not situation.troubles:
        return TuningReason.ROLLOUT_IN_PROGRESS, situation.waiting
    if situation.troubles:
        pod, why = min(situation.troubles.items())
        if situation.rolling_out:
            return TuningReason.ROLLOUT_IN_PROGRESS, f"frontend {pod} cannot be set yet: {why}"
        cause = setup.unreachable or (
            "The operator must be able to reach /metrics on its HTTP port, and /busy_threshold on "
            "that or its admin port"
        )
        message = f"frontend {pod} keeps the thresholds that it has: {why}. {cause}"
        return TuningReason.FRONTEND_UNREACHABLE, message
    if not (situation.frontends and situation.states):
        return TuningReason.NOT_ENOUGH_DATA, "no frontend serves a model yet"
    if setup.audits:
        return TuningReason.RECOMMENDED, _preview(setup, situation)
    if hindrance := _hindrance(setup, situation):
        return hindrance
    return _against_the_objective(setup, situation)


def _against_the_objective(setup: Setup, situation: Situation) -> tuple[TuningReason, str]:
    reason, message = _at_work(setup, situation)
    for miss in sorted(_misses(setup, situation.states), key=lambda miss: not miss.governs):
        # What concerns only a lower class must not hide that the highest is refused.
        if miss.governs or reason != TuningReason.SHEDDING:
            return TuningReason.OUT_OF_REACH, miss.message
    for model, state in situation.states.items():
        minute = attainment.of_highest(situation.health_of(model), setup.objectives)
        if why := attainment.out_of_reach(model, state, minute, setup.objectives.percentile):
            return TuningReason.OUT_OF_REACH, why
    return reason, ". ".join([message, *attainment.shortfall(situation.health, setup.objectives)])


def _preview(setup: Setup, situation: Situation) -> str:
    each = (
        attainment.preview(m, s, situation.health_of(m), setup.objectives.percentile)
        for m, s in situation.states.items()
    )
    sentences = ["the policy only audits, so no threshold is set"]
    sentences += attainment.shortfall(situation.health, setup.objectives)
    if refused := ", and ".join(filter(None, each)):
        sentences.append(f"Live would refuse {refused}")
    if miss := next(_misses(setup, situation.states), None):
        sentences.append(f"Under `Enforce`, {miss.message}")
    return ". ".join(sentences)


def failing(what: str, error: str) -> tuple[TuningReason, str]:
    return TuningReason.LOOP_FAILING, (
        f"the operator fails with {error} in {what}, so the last good thresholds stay in force. "
        "Its log has the traceback"
    )


def _hindrance(setup: Setup, situation: Situation) -> tuple[TuningReason, str] | None:
    """What keeps the thresholds from doing their work, whatever the law has found."""
    for model, health in situation.health.items():
        if health.failure:
            return failing(f"the loop of the model {model}", health.failure)
    for model, health in situation.health.items():
        if health.overwritten:
            return TuningReason.FOREIGN_THRESHOLDS, f"{model}: {attainment.FOREIGN_WRITES}"
        if health.is_failing:
            return TuningReason.REQUESTS_FAILING, f"{model}: {attainment.FAILURES}"
        if found := diagnosis(health.stuck):
            return found[0], f"{model}: {found[1]}"
    if setup.unheld:
        return TuningReason.OBJECTIVE_NOT_HELD, setup.unheld
    for model, health in situation.health.items():
        objective = setup.objectives.strictest_for(model)
        if message := _not_held(health.blind, objective, situation.rolling_out):
            return TuningReason.OBJECTIVE_NOT_HELD, f"{model}: {message}"
    return None


def _not_held(blind: Blind, objective: Objective, rolling_out: bool) -> str:
    if blind.no_latencies:
        both = objective.ttft and objective.itl
        halves = "neither `ttft` nor `itl` is" if both else "`ttft` is not"
        return (
            f"{halves if objective.ttft else '`itl` is not'} held, because the frontends time no "
            "token of the answers. Workers that tokenize for themselves cause that: let the "
            "frontend tokenize, or set limits"
        )
    causes = []
    if blind.no_cache and objective.itl:
        causes.append(
            "`itl` is not held, because the workers register no size of their KV cache, so the "
            "frontends ignore the KV threshold. Set limits for the pool"
        )
    if blind.no_bookings and objective.ttft and not rolling_out:
        causes.append(
            "`ttft` is not held, because the router's bookings do not show this model's requests. "
            "Every frontend needs the kv router with shared bookings, and several models on one "
            "frontend need Dynamo 1.7"
        )
    return ". ".join(causes)


def _misses(setup: Setup, states: Mapping[str, State]) -> Iterator[reach.Miss]:
    for model, state in states.items():
        claims = claims_of(model, setup.objectives, state)
        yield from reach.misses(model, setup.objectives, state.estimate, claims)


def refused_classes(setup: Setup, situation: Situation, highest: bool) -> dict[str, list[str]]:
    """By model, those of the highest classes, or of the others, that were lately refused."""
    objectives, since = setup.objectives, situation.now - SHEDDING_SECONDS
    found: dict[str, list[str]] = {}
    for model, state in situation.states.items():
        for claim in claims_of(model, objectives, state):
            if claim.refused_at > since and objectives.is_highest(claim.spec) == highest:
                found.setdefault(model, []).append(claim.spec.name)
    return found


def _at_work(setup: Setup, situation: Situation) -> tuple[TuningReason, str]:
    """A lower class is there to be refused, so that alone is no shedding."""
    since, states = situation.now - SHEDDING_SECONDS, situation.states
    minutes = {m: attainment.of_highest(situation.health_of(m), setup.objectives) for m in states}
    by_others = {
        model: attainment.refused_by_others(model, minute, _pools_of(model, setup, situation))
        for model, minute in minutes.items()
    }
    if found := by_others[max(minutes, key=lambda model: minutes[model].refused)]:
        return found
    shedding = [m for m, state in states.items() if state.refused_at > since and not by_others[m]]
    current = any(state.refused_at > situation.now - RATE_SECONDS for state in states.values())
    are = "are" if current else "were lately"
    if shedding and not setup.objectives.classes:
        message = f"requests for {', '.join(shedding)} {are} refused to hold the objective"
        return TuningReason.SHEDDING, message
    first, lower = (refused_classes(setup, situation, highest) for highest in (True, False))
    if first:
        also = f", and so are those {_whose(lower)}" if lower else ""
        message = f"requests {_whose(first)} {are} refused to hold the objective{also}"
        return TuningReason.SHEDDING, message
    if lower:
        return TuningReason.HOLDING, (
            "nothing of the highest priority is refused. Requests "
            f"{_whose(lower)} get the room that is left, and the rest of them are refused"
        )
    chosen = [each for s in states.values() for each in (s.thresholds, *s.by_class.values())]
    if any(each != Thresholds() for each in chosen):
        return TuningReason.HOLDING, "the thresholds are set, and nothing is refused"
    return TuningReason.HOLDING, "nothing is refused; the load is far from the objective"


def _whose(refused: Mapping[str, list[str]]) -> str:
    """`of the class batch for m`. The figures of each model tell which class it refuses."""
    names = list(dict.fromkeys(name for names in refused.values() for name in names))
    return f"of the class{'es' * (len(names) > 1)} {', '.join(names)} for {', '.join(refused)}"
