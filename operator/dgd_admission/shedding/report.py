"""Builds the status of a graph under `Live`: its reason, message, figures and demand."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from dgd_admission.admission.demand import desired_replicas
from dgd_admission.admission.objectives import Objective, Objectives
from dgd_admission.admission.token_budget import lowest_budget
from dgd_admission.api.live_status import BudgetAdvice, LiveModel, Thresholds
from dgd_admission.api.tuning_status import GraphAdvice, TuningReason
from dgd_admission.shedding import attainment, feasibility, figures, unresponsive
from dgd_admission.shedding.class_state import ClassState
from dgd_admission.shedding.health import ModelHealth
from dgd_admission.shedding.law import ControlState
from dgd_admission.shedding.ledger import RATE_SECONDS
from dgd_admission.shedding.setup import ServingPool, Setup
from dgd_admission.shedding.signals import MissingSignals
from dgd_admission.shedding.stuck import diagnosis

SHEDDING_SECONDS = 60
"""How long after a refusal a graph still counts as shedding, so that its reason does not flap."""
_STALE_SECONDS = 10


@dataclass(frozen=True)
class LoopSnapshot:
    """What a graph's loop knows after a tick."""

    states: Mapping[str, ControlState]
    """By model."""
    troubles: Mapping[str, str]
    """By frontend pod, why the operator has recently failed to reach it."""
    frontends: int
    """The number of frontends that serve."""
    rolling_out: bool
    now: float
    health: Mapping[str, ModelHealth] = field(default_factory=dict)
    """By model."""
    failure: str = ""
    """The type of the exception that has recently ended the graph's ticks."""
    workers: Mapping[str, unresponsive.Liveness] = field(default_factory=dict)
    """By pod."""
    waiting: str = ""
    """Why the frontends have not yet been replaced by frontends that take thresholds."""

    def health_of(self, model: str) -> ModelHealth:
        state = self.states[model]
        return self.health.get(model) or ModelHealth(state.thresholds, by_class=state.by_class)


def advice_of(name: str, setup: Setup, snapshot: LoopSnapshot) -> GraphAdvice:
    reason, message = conclusion(setup, snapshot)
    models = tuple(_model(model, setup, snapshot) for model in snapshot.states)
    return GraphAdvice(
        name=name,
        reason=reason,
        message=message,
        models=models,
        hints=setup.hints,
        desired_replicas=demand_of(setup, snapshot) or None,
    )


def _model(name: str, setup: Setup, snapshot: LoopSnapshot) -> LiveModel:
    state = snapshot.states[name]
    classes = class_states_of(name, setup.objectives, state)
    model = figures.model_of(name, state, snapshot.health_of(name), classes, _audited(setup))
    return model.model_copy(update={"advice": _budget_advice(name, setup, snapshot)})


def _audited(setup: Setup) -> float | None:
    return setup.objectives.percentile if setup.audits else None


def class_states_of(model: str, objectives: Objectives, state: ControlState) -> list[ClassState]:
    """Returns a state for each class in the policy, also if the control law has yet to see it."""
    known = state.sharing.classes
    return [
        replace(known[spec.name], spec=spec) if spec.name in known else ClassState(spec)
        for spec in objectives.classes_for(model)
    ]


def _budget_advice(model: str, setup: Setup, snapshot: LoopSnapshot) -> BudgetAdvice | None:
    """Advises a token budget that the engine accepts, if the model has exactly one pool."""
    pools = _pools_of(model, setup, snapshot)
    plan = pools[0].plan if len(pools) == 1 else None
    if not (plan and (lowest := lowest_budget(plan))):
        return None
    state = snapshot.states[model]
    itl = (state.sharing.objective or setup.objectives.strictest_for(model)).itl
    advice = state.estimate.advised_budget(itl, lowest)
    if not (advice and (value := lowest_budget(plan, advice.tokens, setup.ceilings))):
        return None
    return BudgetAdvice(max_num_batched_tokens=value, prefill_rate_cost=round(advice.cost, 2))


def _pools_of(model: str, setup: Setup, snapshot: LoopSnapshot) -> list[ServingPool]:
    return [pool for pool in setup.pools if len(snapshot.states) == 1 or pool.model == model]


def demand_of(setup: Setup, snapshot: LoopSnapshot) -> dict[str, int]:
    """Returns the replicas that each pool needs, where the frontends' metrics show that."""
    states = snapshot.states
    if setup.obstacle or snapshot.troubles or not snapshot.frontends:
        return {}
    if snapshot.waiting or unresponsive.diagnosis(snapshot.workers):
        return {}
    if any(miss.blocks_demand for miss in _infeasible(setup, states)):
        return {}
    fault = _fault(setup, snapshot)
    # Demand is still measured if Live can act on only one of `ttft` and `itl`.
    if snapshot.failure or (fault and fault[0] != TuningReason.OBJECTIVE_NOT_HELD):
        return {}
    found = {}
    for model, state in states.items():
        serving = _pools_of(model, setup, snapshot)
        for pool in serving:
            # The metrics name no pool, so two pools of one role cannot be told apart.
            alone = sum(other.prefill == pool.prefill for other in serving) == 1
            busy = state.demand.ranks(pool.prefill)
            current = snapshot.now - state.sampled_at <= _STALE_SECONDS
            if alone and current and busy is not None and pool.ranks and pool.replicas:
                refusing = state.demand.refusing(pool.prefill)
                if len(serving) == 1 and (shed := _would_shed(model, setup, snapshot)):
                    busy, refusing = max(busy, pool.ranks * pool.replicas / (1 - shed)), True
                found[pool.component] = desired_replicas(busy / pool.ranks, pool.replicas, refusing)
    return found


def _would_shed(model: str, setup: Setup, snapshot: LoopSnapshot) -> float | None:
    """Returns the share that `Enforce` would refuse, if an audit misses the percentile."""
    health, percentile = snapshot.health_of(model), _audited(setup)
    if not percentile or setup.objectives.classes:
        return None  # With classes, some of the refused requests do not count as demand.
    missed = attainment.of_highest(health, setup.objectives).misses(percentile)
    return figures.would_shed_share(snapshot.states[model], health, percentile) if missed else None


def conclusion(setup: Setup, snapshot: LoopSnapshot) -> tuple[TuningReason, str]:
    if setup.obstacle:
        return TuningReason.NOT_TUNABLE, setup.obstacle
    if snapshot.failure:
        return failing("the loop of this graph", snapshot.failure)
    if found := unresponsive.diagnosis(snapshot.workers):
        return found
    if snapshot.waiting and not snapshot.troubles:
        return TuningReason.ROLLOUT_IN_PROGRESS, snapshot.waiting
    if snapshot.troubles:
        pod, why = min(snapshot.troubles.items())
        if snapshot.rolling_out:
            message = f"the thresholds of frontend {pod} cannot be set yet: {why}"
            return TuningReason.ROLLOUT_IN_PROGRESS, message
        cause = setup.unreachable or (
            "The operator must be able to reach /metrics on the frontend's HTTP port, and "
            "/busy_threshold on the HTTP port or the admin port"
        )
        message = f"the thresholds of frontend {pod} cannot be updated: {why}. {cause}"
        return TuningReason.FRONTEND_UNREACHABLE, message
    if not (snapshot.frontends and snapshot.states):
        return TuningReason.NOT_ENOUGH_DATA, "no frontend serves a model yet"
    if setup.audits:
        return TuningReason.RECOMMENDED, _preview(setup, snapshot)
    if fault := _fault(setup, snapshot):
        return fault
    return _compared_with_objective(setup, snapshot)


def _compared_with_objective(setup: Setup, snapshot: LoopSnapshot) -> tuple[TuningReason, str]:
    reason, message = _steering(setup, snapshot)
    for miss in sorted(_infeasible(setup, snapshot.states), key=lambda miss: not miss.governs):
        # A lower class's infeasible objective must not hide that the highest class is refused.
        if miss.governs or reason != TuningReason.SHEDDING:
            return TuningReason.OUT_OF_REACH, miss.message
    for model, state in snapshot.states.items():
        minute = attainment.of_highest(snapshot.health_of(model), setup.objectives)
        if why := attainment.infeasibility(model, state, minute, setup.objectives.percentile):
            return TuningReason.OUT_OF_REACH, why
    return reason, ". ".join([message, *attainment.shortfall(snapshot.health, setup.objectives)])


def _preview(setup: Setup, snapshot: LoopSnapshot) -> str:
    each = (
        attainment.preview(m, s, snapshot.health_of(m), setup.objectives.percentile)
        for m, s in snapshot.states.items()
    )
    sentences = ["the policy only audits, so no threshold is set"]
    sentences += attainment.shortfall(snapshot.health, setup.objectives)
    if refused := ", and ".join(filter(None, each)):
        sentences.append(f"Live would refuse {refused}")
    if miss := next(_infeasible(setup, snapshot.states), None):
        sentences.append(f"Under `Enforce`, {miss.message}")
    return ". ".join(sentences)


def failing(what: str, error: str) -> tuple[TuningReason, str]:
    return TuningReason.LOOP_FAILING, (
        f"the operator fails with {error} in {what}, so the last good thresholds stay in force. "
        "The operator's log has the traceback"
    )


def _fault(setup: Setup, snapshot: LoopSnapshot) -> tuple[TuningReason, str] | None:
    """Returns what keeps the thresholds from working, whatever the control law has chosen."""
    for model, health in snapshot.health.items():
        if health.failure:
            return failing(f"the loop of the model {model}", health.failure)
    for model, health in snapshot.health.items():
        if health.overwritten:
            return TuningReason.FOREIGN_THRESHOLDS, f"{model}: {attainment.FOREIGN_WRITES}"
        if health.is_failing:
            return TuningReason.REQUESTS_FAILING, f"{model}: {attainment.FAILURES}"
        if found := diagnosis(health.stuck):
            return found[0], f"{model}: {found[1]}"
    if setup.objective_obstacle:
        return TuningReason.OBJECTIVE_NOT_HELD, setup.objective_obstacle
    for model, health in snapshot.health.items():
        objective = setup.objectives.strictest_for(model)
        if message := _missing_signal(health.signals, objective, snapshot.rolling_out):
            return TuningReason.OBJECTIVE_NOT_HELD, f"{model}: {message}"
    return None


def _missing_signal(missing: MissingSignals, objective: Objective, rolling_out: bool) -> str:
    if missing.no_latencies:
        latencies = "`ttft` or `itl`" if objective.itl else "`ttft`"
        return (
            f"Live cannot act on {latencies if objective.ttft else '`itl`'}, because the frontends "
            "record no token latencies. That happens when workers tokenize for themselves: let "
            "the frontend tokenize, or set limits for the pool"
        )
    causes = []
    if missing.no_cache and objective.itl:
        causes.append(
            "Live cannot act on `itl`, because the workers do not register the size of their KV "
            "cache, so the frontends ignore the KV threshold. Set limits for the pool"
        )
    if missing.no_router_load and objective.ttft and not rolling_out:
        causes.append(
            "Live cannot act on `ttft`, because the router does not track this model's requests. "
            "Give every frontend `--router-mode kv` and `--router-replica-sync`. A frontend with "
            "several models also needs Dynamo 1.7"
        )
    return ". ".join(causes)


def _infeasible(setup: Setup, states: Mapping[str, ControlState]) -> Iterator[feasibility.Miss]:
    for model, state in states.items():
        classes = class_states_of(model, setup.objectives, state)
        yield from feasibility.misses(model, setup.objectives, state.estimate, classes)


def refused_classes(setup: Setup, snapshot: LoopSnapshot, highest: bool) -> dict[str, list[str]]:
    """Returns, by model, the recently refused classes of the highest priority, or of the rest."""
    objectives, since = setup.objectives, snapshot.now - SHEDDING_SECONDS
    found: dict[str, list[str]] = {}
    for model, state in snapshot.states.items():
        for class_ in class_states_of(model, objectives, state):
            if class_.refused_at > since and objectives.is_highest(class_.spec) == highest:
                found.setdefault(model, []).append(class_.spec.name)
    return found


def _steering(setup: Setup, snapshot: LoopSnapshot) -> tuple[TuningReason, str]:
    """Describes a loop that works. Refusals of a lower class alone do not count as shedding."""
    since, states = snapshot.now - SHEDDING_SECONDS, snapshot.states
    minutes = {m: attainment.of_highest(snapshot.health_of(m), setup.objectives) for m in states}
    by_others = {
        model: attainment.refused_by_others(model, minute, _pools_of(model, setup, snapshot))
        for model, minute in minutes.items()
    }
    if found := by_others[max(minutes, key=lambda model: minutes[model].refused)]:
        return found
    shedding = [m for m, state in states.items() if state.refused_at > since and not by_others[m]]
    current = any(state.refused_at > snapshot.now - RATE_SECONDS for state in states.values())
    are = "are" if current else "were recently"
    if shedding and not setup.objectives.classes:
        message = f"requests for {', '.join(shedding)} {are} refused to meet the objective"
        return TuningReason.SHEDDING, message
    first, lower = (refused_classes(setup, snapshot, highest) for highest in (True, False))
    if first:
        also = f", and so are requests {_of_classes(lower)}" if lower else ""
        message = f"requests {_of_classes(first)} {are} refused to meet the objective{also}"
        return TuningReason.SHEDDING, message
    if lower:
        return TuningReason.HOLDING, (
            f"no request of the highest priority is refused. Requests {_of_classes(lower)} get "
            "the capacity that is left, and the rest of them are refused"
        )
    chosen = [each for s in states.values() for each in (s.thresholds, *s.by_class.values())]
    if any(each != Thresholds() for each in chosen):
        return TuningReason.HOLDING, "the thresholds are set, and nothing is refused"
    return TuningReason.HOLDING, "nothing is refused; the load is far from the objective"


def _of_classes(refused: Mapping[str, list[str]]) -> str:
    """Returns a phrase such as "of the class batch for m". The figures give the detail."""
    names = list(dict.fromkeys(name for names in refused.values() for name in names))
    return f"of the class{'es' * (len(names) > 1)} {', '.join(names)} for {', '.join(refused)}"
