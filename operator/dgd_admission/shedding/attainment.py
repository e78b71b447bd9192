"""What a model's last minute says: who refused its requests, and whether the percentile held."""

from collections.abc import Mapping, Sequence

from dgd_admission.admission.objectives import Objectives
from dgd_admission.api.limits import GATE_LIMITS
from dgd_admission.api.tuning_status import TuningReason
from dgd_admission.shedding.figures import would_shed_share
from dgd_admission.shedding.health import Health
from dgd_admission.shedding.law import State
from dgd_admission.shedding.ledger import LATENCY_SECONDS, Outcomes, together
from dgd_admission.shedding.setup import ServingPool

FOREIGN_WRITES = (
    "somebody else keeps setting the frontends' thresholds, so they are not Live's for most of "
    "each second. Find what posts to /busy_threshold, and stop it"
)
FAILURES = (
    "most admitted requests end with an error of the server. Check that the pool has a ready "
    "worker, and read the logs of the workers and the frontends"
)
_STRAY_SHARE = 0.01
_PERCENTILE_STEP, _LOWEST_PERCENTILE = 5, 50


def of_highest(health: Health, objectives: Objectives) -> Outcomes:
    names = [each.name for each in objectives.classes if objectives.is_highest(each)]
    return together(health.ledgers_of(names or [""]), LATENCY_SECONDS)


def refused_by_others(
    model: str, minute: Outcomes, pools: Sequence[ServingPool]
) -> tuple[TuningReason, str] | None:
    """None unless most refusals were not Live's."""
    if 2 * (minute.by_objective + minute.by_size) >= minute.refused:
        return None
    most = max(minute.by_limit, minute.by_foreign, minute.by_other)
    if minute.shed_share < _STRAY_SHARE:
        return TuningReason.HOLDING, f"a few requests for {model} were refused, and not by Live"
    if most == minute.by_foreign:
        return TuningReason.HOLDING, (
            f"requests for {model} were refused by thresholds that somebody else had set. Live "
            "has replaced those"
        )
    if most == minute.by_other:
        return TuningReason.REFUSED_BY_LIMIT, (
            f"requests for {model} were refused by Dynamo itself, while Live's thresholds refused "
            "nothing. Look for a limit on the router's queue, and in the frontends' logs"
        )
    limits = "; ".join(filter(None, map(_gate_limits, pools))) or "Dynamo's defaults"
    return TuningReason.REFUSED_BY_LIMIT, (
        f"most of the last minute's refusals for {model} came from the workers' limits ({limits}), "
        "and not from the objective. "
        "Raise or remove those limits to let Live decide"
    )


def _gate_limits(pool: ServingPool) -> str:
    values = {limit: pool.plan.limits[limit].value for limit in GATE_LIMITS} if pool.plan else {}
    listed = ", ".join(f"`{limit}: {n}`" for limit, n in values.items() if n is not None)
    return listed and f"{listed} on {pool.component}"


def shortfall(health: Mapping[str, Health], objectives: Objectives) -> list[str]:
    """One sentence, or none where the percentile held."""
    percentile = objectives.percentile
    missed = ", ".join(m for m in health if of_highest(health[m], objectives).misses(percentile))
    return [f"In the last minute, under {percentile:g}% were on time for {missed}"] * bool(missed)


def out_of_reach(model: str, state: State, minute: Outcomes, percentile: float) -> str:
    """Empty unless too many requests are late although more refusals would not help."""
    if not (state.estimate.caution.exhausted and minute.misses(percentile)):
        return ""
    reached = _PERCENTILE_STEP * int(100 * (minute.on_time_share or 0) / _PERCENTILE_STEP)
    remedy = f"Set `percentile: {reached}`, or raise" if reached >= _LOWEST_PERCENTILE else "Raise"
    half = "itl" if state.estimate.caution.itl <= state.estimate.caution.ttft else "ttft"
    return (
        f"{model}: the `percentile` of {percentile:g} is out of reach, since too many requests "
        f"miss `{half}` even at the low load that Live now admits. {remedy} `{half}`"
    )


def preview(model: str, state: State, health: Health, percentile: float) -> str:
    """What `Enforce` would do. Empty where it would refuse nothing, as far as is known."""
    tenths = round(10 * (would_shed_share(state, health, percentile) or 0))
    return f"about {10 * min(tenths, 9)}% of the requests for {model}" if tenths else ""
