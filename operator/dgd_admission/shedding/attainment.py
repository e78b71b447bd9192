"""Describes a model's last minute: what refused requests, and whether the percentile was met."""

from collections.abc import Mapping, Sequence

from dgd_admission.admission.objectives import Objectives
from dgd_admission.api.limits import GATE_LIMITS
from dgd_admission.api.tuning_status import TuningReason
from dgd_admission.shedding.figures import would_shed_share
from dgd_admission.shedding.health import ModelHealth
from dgd_admission.shedding.law import ControlState
from dgd_admission.shedding.ledger import LATENCY_SECONDS, Outcomes, together
from dgd_admission.shedding.setup import ServingPool

FOREIGN_WRITES = (
    "another client keeps overwriting the thresholds that Live sets in the frontends. Find what "
    "posts to /busy_threshold, and stop it"
)
FAILURES = (
    "most admitted requests end with a server error. Check that the pool has a ready worker, and "
    "read the logs of the workers and the frontends"
)
_NEGLIGIBLE_SHARE = 0.01
_PERCENTILE_STEP, _LOWEST_PERCENTILE = 5, 50


def of_highest(health: ModelHealth, objectives: Objectives) -> Outcomes:
    """Returns the last minute's outcomes for the classes of the highest priority."""
    names = [each.name for each in objectives.classes if objectives.is_highest(each)]
    return together(health.ledgers_of(names or [""]), LATENCY_SECONDS)


def refused_by_others(
    model: str, minute: Outcomes, pools: Sequence[ServingPool]
) -> tuple[TuningReason, str] | None:
    """Returns the reason and message if most refusals were not Live's, and otherwise None."""
    if 2 * (minute.by_objective + minute.by_size) >= minute.refused:
        return None
    most = max(minute.by_limit, minute.by_foreign, minute.by_other)
    if minute.shed_share < _NEGLIGIBLE_SHARE:
        return TuningReason.HOLDING, f"a few requests for {model} were refused, and not by Live"
    if most == minute.by_foreign:
        return TuningReason.HOLDING, (
            f"requests for {model} were refused by thresholds that another client had set. Live "
            "has replaced those thresholds"
        )
    if most == minute.by_other:
        return TuningReason.REFUSED_BY_LIMIT, (
            f"requests for {model} were refused by Dynamo itself, and not by Live's thresholds. "
            "Check for a limit on the router's queue, and read the frontends' logs"
        )
    limits = "; ".join(filter(None, map(_gate_limits, pools))) or "Dynamo's defaults"
    return TuningReason.REFUSED_BY_LIMIT, (
        f"most of the last minute's refusals for {model} came from the workers' limits ({limits}), "
        "and not from the objective. Raise or remove those limits to let Live decide"
    )


def _gate_limits(pool: ServingPool) -> str:
    values = {limit: pool.plan.limits[limit].value for limit in GATE_LIMITS} if pool.plan else {}
    listed = ", ".join(f"`{limit}: {n}`" for limit, n in values.items() if n is not None)
    return listed and f"{listed} on {pool.component}"


def shortfall(health: Mapping[str, ModelHealth], objectives: Objectives) -> list[str]:
    """Returns one sentence that names the models that missed the percentile, or no sentence."""
    percentile = objectives.percentile
    missed = ", ".join(m for m in health if of_highest(health[m], objectives).misses(percentile))
    sentence = f"In the last minute, under {percentile:g}% of the requests were on time for"
    return [f"{sentence} {missed}"] if missed else []


def infeasibility(model: str, state: ControlState, minute: Outcomes, percentile: float) -> str:
    """Returns a message if too many requests are late and more refusals would not help."""
    if not (state.estimate.caution.exhausted and minute.misses(percentile)):
        return ""
    achieved = _PERCENTILE_STEP * int(100 * (minute.on_time_share or 0) / _PERCENTILE_STEP)
    remedy = (
        f"Set `percentile: {achieved}`, or raise" if achieved >= _LOWEST_PERCENTILE else "Raise"
    )
    latency = "itl" if state.estimate.caution.itl <= state.estimate.caution.ttft else "ttft"
    return (
        f"{model}: the `percentile` of {percentile:g} is infeasible, because too many requests "
        f"miss `{latency}` even at the low load that Live now admits. {remedy} `{latency}`"
    )


def preview(model: str, state: ControlState, health: ModelHealth, percentile: float) -> str:
    """Describes what `Enforce` would refuse. The text is empty if that is nothing, or unknown."""
    tenths = round(10 * (would_shed_share(state, health, percentile) or 0))
    return f"about {10 * min(tenths, 9)}% of the requests for {model}" if tenths else ""
