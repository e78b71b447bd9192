"""All that is known of one model's pool. It is learned from samples, and sets no threshold."""

from dataclasses import dataclass, field, replace

from dgd_admission.shedding import decode, prefill
from dgd_admission.shedding.decode import Decode
from dgd_admission.shedding.prefill import Prefill
from dgd_admission.shedding.sample import Bookings, Objective, Sample
from dgd_admission.shedding.traffic import Tick, Traffic


@dataclass(frozen=True, slots=True)
class Estimate:
    traffic: Traffic = field(default_factory=Traffic)
    decode: Decode = field(default_factory=Decode)
    prefill: Prefill = field(default_factory=Prefill)
    leftover: Bookings = field(default_factory=Bookings)
    """Bookings that belong to no open request, such as those of a frontend that has died."""
    last: Sample | None = None
    """The latest sample, without the leftover bookings."""


def step(
    state: Estimate, sample: Sample, objective: Objective, now: float, seconds: float
) -> tuple[Estimate, Tick]:
    leftover = state.leftover
    if booked := sample.bookings:
        leftover = Bookings(
            min(leftover.kv_share, booked.kv_share) if sample.active else booked.kv_share,
            min(leftover.backlog, booked.backlog) if sample.waiting else booked.backlog,
        )
        real = Bookings(booked.kv_share - leftover.kv_share, booked.backlog - leftover.backlog)
        sample = replace(sample, bookings=real)
    tick = Tick(sample, state.last or sample, state.traffic.add(sample, seconds), now, seconds)
    if sample.idle and tick.before.idle:
        return Estimate(tick.traffic, state.decode, state.prefill, leftover, sample), tick
    decoding, prefilling = state.decode, state.prefill
    slow, itl = decoding.floor.least_slow, sample.itl
    if objective.itl and itl.count and itl.mean <= objective.itl < slow:
        # A cold start or a slow spell is over. What it taught holds in proportion.
        decoding = replace(decoding, seconds=decoding.seconds * itl.mean / slow)
    decoding = decode.step(decoding, tick, objective.itl)
    prefilling = prefill.step(prefilling, tick, objective.ttft)
    return Estimate(tick.traffic, decoding, prefilling, leftover, sample), tick
