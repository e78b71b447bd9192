"""Builds the figures that the status shows for a model and its classes."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from dgd_admission.api.live_status import LiveClass, LiveModel, LiveTraffic, PromptSize
from dgd_admission.shedding import memory, tally
from dgd_admission.shedding.class_state import ClassState
from dgd_admission.shedding.health import ModelHealth
from dgd_admission.shedding.law import ControlState
from dgd_admission.shedding.ledger import LATENCY_SECONDS, RATE_SECONDS, Ledger, together
from dgd_admission.shedding.sample import SizeCount
from dgd_admission.shedding.traffic import rounded

_IDLE_USE = 0.001
_LEAST_SERVED = 2 / 3
"""The least share of a load that is taken to fit, where it only misses the percentile."""


def model_of(
    name: str,
    state: ControlState,
    health: ModelHealth,
    classes: Sequence[ClassState] = (),
    audited: float | None = None,
) -> LiveModel:
    """Builds a model's status. `audited` is the percentile under `Audit`, and otherwise None."""
    estimate, ledgers = state.estimate, health.ledgers.values()
    capacity = capacity_of(state, health, audited)
    rate, busy = estimate.rate.latest(), together(ledgers, LATENCY_SECONDS).offered > 0
    ttft, itl = estimate.prefill.floor.seconds, estimate.decode.floor.seconds
    would_shed = would_shed_share(state, health, audited) if audited else None
    return LiveModel(
        name=name,
        **dict(traffic_of(ledgers)),
        kv_threshold=rounded(health.thresholds.kv_share),
        prefill_tokens_threshold=health.thresholds.token_limit,
        would_shed_share=would_shed and round(would_shed, 2),
        idle_ttft_seconds=rounded(ttft) if ttft < math.inf else None,
        idle_itl_seconds=rounded(itl) if itl < math.inf else None,
        capacity=capacity and rounded(capacity, 2),
        prefill_rate=round(rounded(rate)) if rate else None,
        sizes=tuple(_size(size, busy) for size in state.sizes) or None,
        classes=tuple(_classes(classes, health)) or None,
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
        mean_ttft_seconds=minute.mean_ttft and rounded(minute.mean_ttft),
        mean_itl_seconds=minute.mean_itl and rounded(minute.mean_itl),
    )


def capacity_of(state: ControlState, health: ModelHealth, audited: float | None) -> float | None:
    """Returns the pool's capacity. Under `Audit`, a load that misses the percentile caps it."""
    minute = together(health.ledgers.values(), LATENCY_SECONDS)
    if health.is_failing or not (capacity := state.capacity):
        return None
    if audited and minute.misses(audited) and (offered := offered_rate(health)):
        return min(capacity, offered * max(minute.on_time_share or 0, _LEAST_SERVED))
    return capacity


def offered_rate(health: ModelHealth) -> float:
    return sum(ledger.offered_rate for ledger in health.ledgers.values())


def would_shed_share(state: ControlState, health: ModelHealth, percentile: float) -> float | None:
    """Returns the share that is offered beyond the pool's capacity, or None if that is unknown."""
    if not (offered := offered_rate(health)):
        return 0.0
    capacity = capacity_of(state, health, percentile)
    return None if capacity is None else max(1 - capacity / offered, 0)


def pool_shares(classes: Sequence[ClassState], health: ModelHealth) -> Mapping[str, float]:
    """Returns each class's share of the pool's use, or nothing while the pool is idle."""
    used = sum(class_.use for class_ in classes)
    if used < _IDLE_USE or not together(health.ledgers.values(), LATENCY_SECONDS).offered:
        return {}
    return {class_.spec.name: class_.use / used for class_ in classes}


def _classes(classes: Sequence[ClassState], health: ModelHealth) -> Iterator[LiveClass]:
    shares = pool_shares(classes, health)
    for spec in (class_.spec for class_ in classes):
        thresholds, share = health.of_class(spec.name), shares.get(spec.name)
        yield LiveClass(
            name=spec.name,
            priority=spec.priority,
            **dict(traffic_of(health.ledgers_of([spec.name]))),
            kv_threshold=rounded(thresholds.kv_share),
            prefill_tokens_threshold=thresholds.token_limit,
            pool_share=share and round(share, 2),
        )


def _size(size: SizeCount, busy: bool) -> PromptSize:
    share = tally.refused_share(size) if busy else None
    return PromptSize(min_tokens=size.min_tokens, refused_share=share and round(share, 3))
