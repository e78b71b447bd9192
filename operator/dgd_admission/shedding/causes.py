"""Attributes a tick's refusals to their causes.

Dynamo has separate counters for refusals by prompt size and at a worker's gate. But after a gate
has refused, the router avoids that worker for a moment, and counts the resulting refusals as if a
threshold had caused them.
"""

from typing import NamedTuple

from dgd_admission.api.live_status import RefusalCause, Thresholds
from dgd_admission.shedding.decode import load_of
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.sample import Sample

_NEAR = 0.9


class RefusalClues(NamedTuple):
    """What this tick and the previous tick show about the cause of the refusals."""

    thresholds: bool = False
    """Whether the frontends had thresholds from Live that can refuse a request."""
    reached: bool = False
    """Whether the load was at those thresholds."""
    gate: bool = False
    """Whether a worker's gate refused a request."""
    foreign: bool = False
    """Whether another client had set thresholds."""

    def either(self, other: "RefusalClues") -> "RefusalClues":
        return RefusalClues(*(ours or theirs for ours, theirs in zip(self, other, strict=True)))


def is_reached(thresholds: Thresholds, estimate: Estimate) -> bool:
    if not (sample := estimate.last):
        return False
    backlog = sample.router_load.backlog if sample.router_load else 0
    share = load_of(sample, estimate.traffic).share
    return backlog > thresholds.prefill_tokens or _NEAR * share > thresholds.kv_share


def causes_of(sample: Sample, clues: RefusalClues) -> dict[RefusalCause, float]:
    found = dict.fromkeys(RefusalCause, 0.0)
    found[RefusalCause.SIZE] = sample.refused_by_size
    rest = sample.refused - sample.refused_by_size
    found[RefusalCause.LIMIT] = at_gate = min(sample.at_gate, rest)
    found[_likeliest(clues)] += rest - at_gate
    return found


def _likeliest(clues: RefusalClues) -> RefusalCause:
    if clues.foreign:
        return RefusalCause.FOREIGN
    if clues.thresholds and (clues.reached or not clues.gate):
        return RefusalCause.OBJECTIVE
    return RefusalCause.LIMIT if clues.gate else RefusalCause.OTHER
