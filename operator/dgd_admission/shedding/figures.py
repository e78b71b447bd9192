"""The figures of a model and its classes, as the status has them."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from dgd_admission.api.live_status import (
    LiveClass,
    LiveModel,
    LiveTraffic,
    PromptSize,
)
from dgd_admission.shedding import memory, tally
from dgd_admission.shedding.claim import Claim
from dgd_admission.shedding.health import Health
from dgd_admission.shedding.law import State
from dgd_admission.shedding.ledger import LATENCY_SECONDS, RATE_SECONDS, Ledger, together
from dgd_admission.shedding.memory import short
from dgd_admission.shedding.sample import SizeCount

_IDLE_USE = 0.001
_LEAST_SERVED = 2 / 3
"""Of a load that misses the percentile, the least that is taken to fit on that evidence alone."""


def model_of(
    name: str,
    state: State,
    health: Health,
    claims: Sequence[Claim] = (),
    audited: float | None = None,
) -> LiveModel:
    """Under an audit, `audited` is the percentile."""
    estimate, ledgers = state.estimate, health.ledgers.values()
    capacity = capacity_of(state, health, audited)
    rate, busy = estimate.rate.latest(), together(ledgers, LATENCY_SECONDS).offered > 0
    ttft, itl = estimate.prefill.floor.seconds, estimate.decode.floor.seconds
    would_shed = would_shed_share(state, health, audited) if audited else None
    return LiveModel(
        name=name,
        **dict(traffic_of(ledgers)),
        kv_threshold=short(health.thresholds.kv_share),
        prefill_tokens_threshold=health.thresholds.token_limit,
        would_shed_share=would_shed and round(would_shed, 2),
        idle_ttft_seconds=short(ttft) if ttft < math.inf else None,
        idle_itl_seconds=short(itl) if itl < math.inf else None,
        capacity=capacity and float(f"{capacity:.2g}"),
        prefill_rate=round(short(rate)) if rate else None,
        sizes=tuple(_size(size, busy) for size in state.sizes) or None,
        classes=tuple(_classes(claims, health)) or None,
        learned=memory.learned(state),
    )


def traffic_of(ledgers: Collection[Ledger]) -> LiveTraffic:
    recent, minute = (together(ledgers, seconds) for seconds in (RATE_SECONDS, LATENCY_SECONDS))
    causes = {cause.value: count for cause, count in recent.refused_by.items() if count}
    return LiveTraffic(
        offered=round(sum(ledger.offered_rate for ledger in ledgers), 2),
        shed_share=round(recent.shed_share, 3),
        refused_by={cause: round(n / recent.refused, 2) for cause, n in causes.items()} or None,
        on_time_share=minute.on_time_share and round(minute.on_time_share, 3),
        mean_ttft_seconds=minute.mean_ttft and short(minute.mean_ttft),
        mean_itl_seconds=minute.mean_itl and short(minute.mean_itl),
    )


def capacity_of(state: State, health: Health, audited: float | None) -> float | None:
    """A load that misses the percentile with no thresholds does not fit, whatever its mean says."""
    minute = together(health.ledgers.values(), LATENCY_SECONDS)
    if health.is_failing or not (capacity := state.capacity):
        return None
    if audited and minute.misses(audited) and (offered := offered_rate(health)):
        return min(capacity, offered * max(minute.on_time_share or 0, _LEAST_SERVED))
    return capacity


def offered_rate(health: Health) -> float:
    return sum(ledger.offered_rate for ledger in health.ledgers.values())


def would_shed_share(state: State, health: Health, percentile: float) -> float | None:
    """What is offered beyond the pool's capacity. None while that capacity is unknown."""
    if not (offered := offered_rate(health)):
        return 0.0
    capacity = capacity_of(state, health, percentile)
    return None if capacity is None else max(1 - capacity / offered, 0)


def pool_shares(claims: Sequence[Claim], health: Health) -> Mapping[str, float]:
    """By class. Empty while the pool is idle."""
    used = sum(claim.use for claim in claims)
    if used < _IDLE_USE or not together(health.ledgers.values(), LATENCY_SECONDS).offered:
        return {}
    return {claim.spec.name: claim.use / used for claim in claims}


def _classes(claims: Sequence[Claim], health: Health) -> Iterator[LiveClass]:
    shares = pool_shares(claims, health)
    for spec in (claim.spec for claim in claims):
        thresholds, share = health.of_class(spec.name), shares.get(spec.name)
        yield LiveClass(
            name=spec.name,
            priority=spec.priority,
            **dict(traffic_of(health.ledgers_of([spec.name]))),
            kv_threshold=short(thresholds.kv_share),
            prefill_tokens_threshold=thresholds.token_limit,
            pool_share=share and round(share, 2),
        )


def _size(size: SizeCount, busy: bool) -> PromptSize:
    share = tally.refused_share(size) if busy else None
    return PromptSize(min_tokens=size.min_tokens, refused_share=share and round(share, 3))
