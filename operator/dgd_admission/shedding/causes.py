"""Says who refused a tick's requests.

Dynamo counts the router's sizes and the workers' gates apart. But after a gate has turned a request
away, the router avoids that worker for a moment, and counts those refusals like a threshold's.
"""

from typing import NamedTuple

from dgd_admission.api.live_status import RefusalCause, Thresholds
from dgd_admission.shedding.decode import load_of
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.sample import Sample

_NEAR = 0.9


class Suspects(NamedTuple):
    """What is known of this tick and the one before it."""

    thresholds: bool = False
    """Whether the frontends had thresholds of ours that can refuse."""
    reached: bool = False
    """Whether the load was seen at those thresholds."""
    gate: bool = False
    """Whether a worker turned a request away."""
    foreign: bool = False
    """Whether somebody else had set thresholds."""

    def either(self, other: "Suspects") -> "Suspects":
        return Suspects(*(ours or theirs for ours, theirs in zip(self, other, strict=True)))


def is_reached(thresholds: Thresholds, estimate: Estimate) -> bool:
    if not (sample := estimate.last):
        return False
    backlog = sample.bookings.backlog if sample.bookings else 0
    share = load_of(sample, estimate.traffic).share
    return backlog > thresholds.prefill_tokens or _NEAR * share > thresholds.kv_share


def causes_of(sample: Sample, suspects: Suspects) -> dict[RefusalCause, float]:
    found = dict.fromkeys(RefusalCause, 0.0)
    found[RefusalCause.SIZE] = sample.refused_by_size
    rest = sample.refused - sample.refused_by_size
    found[RefusalCause.LIMIT] = at_gate = min(sample.at_gate, rest)
    found[_likeliest(suspects)] += rest - at_gate
    return found


def _likeliest(suspects: Suspects) -> RefusalCause:
    if suspects.foreign:
        return RefusalCause.FOREIGN
    if suspects.thresholds and (suspects.reached or not suspects.gate):
        return RefusalCause.OBJECTIVE
    return RefusalCause.LIMIT if suspects.gate else RefusalCause.OTHER
