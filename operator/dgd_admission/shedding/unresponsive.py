"""Tells a worker that answers nothing from one that is only slow.

The frontends cannot: to them a frozen worker looks like one in a long prefill. So a worker that
sends no token while its graph has requests is asked for its health, which Dynamo serves apart from
the engine.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from dgd_admission.api.tuning_status import TuningReason
from dgd_admission.shedding import reading as series
from dgd_admission.shedding.reading import Pair

_SILENT_SECONDS = 2
"""Without a token, before a worker is asked."""
_ASK_AGAIN_SECONDS = 3
"""Twice that where nothing is booked on it, since a large pool may have many idle workers."""
_MISSES = 3
"""Health checks in a row, since one may be lost or late."""
_STALL_SECONDS = 60
_SLOWEST_PREFILL = 50
"""Tokens a second. An engine on one CPU core does better."""
_NAMED_PODS = 3


class Answer(Enum):
    """What came of asking a worker for its health."""

    IDLE = auto()
    """It answered, and does not say that it has requests."""
    BUSY = auto()
    NONE = auto()
    """Its pod took the connection, and nothing came back."""
    UNREACHABLE = auto()


class Activity(NamedTuple):
    """What the frontends saw of a graph's workers in one tick, by instance ID."""

    requests: bool
    answered: frozenset[str]
    backlogs: Mapping[str, float]
    """For each worker on which anything is booked, the prompt tokens that it has yet to prefill."""
    complete: bool = True
    """Whether every frontend was read. The tokens that pass another one go unseen."""


def activity_of(pairs: Collection[Pair], frontends: int) -> Activity:
    requests = any(
        pair.gained(model, series.STARTED) or pair.later.value(model, series.OPEN)
        for pair in pairs
        for model in pair.later.totals
    )
    answered = frozenset(
        rank.worker
        for pair in pairs
        for name in (series.LAST_GAP, series.LAST_TTFT)
        for rank in pair.changed(name)
    )
    backlogs: dict[str, float] = {}
    for pair in pairs:
        for name in (series.BLOCKS, series.TOKENS):
            for rank, value in pair.later.ranks.get(name, {}).items():
                if value:
                    tokens = value if name == series.TOKENS else 0.0
                    backlogs[rank.worker] = max(backlogs.get(rank.worker, 0.0), tokens)
    return Activity(requests, answered, backlogs, len(pairs) == frontends)


@dataclass(frozen=True, slots=True)
class Vitals:
    """Of one worker process."""

    token_at: float = -math.inf
    asked_at: float = -math.inf
    reached: bool = False
    """Whether it has ever answered us. A NetworkPolicy may keep us from every worker."""
    booked: bool = False
    """Whether it has been sent a request since its last token or its last answer to us."""
    misses: int = 0
    busy_since: float | None = None
    """Since when it has had requests and sent no token."""
    backlog: float = 0.0
    """The prompt tokens that it had to prefill at that moment."""

    @property
    def frozen(self) -> bool:
        return self.misses >= _MISSES

    @property
    def stalled(self) -> bool:
        """Its process answers, but its engine is silent for longer than any prefill explains."""
        patience = _STALL_SECONDS + self.backlog / _SLOWEST_PREFILL
        return self.busy_since is not None and self.asked_at - self.busy_since > patience

    def is_due(self, seen: Activity, now: float) -> bool:
        """Whether to ask it now. A new worker is asked once, to learn whether it can be reached."""
        if self.misses or (seen.requests and self.asked_at == -math.inf):
            return True
        pause = _ASK_AGAIN_SECONDS * (1 if self.booked else 2)
        working = seen.requests or self.busy_since is not None
        return working and now - self.token_at >= _SILENT_SECONDS and now - self.asked_at >= pause


def step(
    vitals: Vitals, instances: Collection[str], seen: Activity, answer: Answer | None, now: float
) -> Vitals:
    """`answer` is that of a health check which has ended since the last tick."""
    backlogs = [seen.backlogs[each] for each in instances if each in seen.backlogs]
    if answer:
        vitals = _after(vitals, answer, backlogs, now)
    if not seen.answered.isdisjoint(instances):
        # A worker that sends tokens and cannot be reached says something about our network only.
        reached = vitals.reached and not vitals.misses
        return Vitals(now, vitals.asked_at, reached)
    if vitals.busy_since is not None and not seen.complete:
        vitals = replace(vitals, busy_since=None)
    return replace(vitals, booked=True) if backlogs and not vitals.booked else vitals


def _after(vitals: Vitals, answer: Answer, backlogs: Collection[float], now: float) -> Vitals:
    if answer in (Answer.NONE, Answer.UNREACHABLE):
        missed = answer == Answer.NONE or vitals.misses or (vitals.reached and vitals.booked)
        return replace(vitals, asked_at=now, misses=vitals.misses + bool(missed))
    alive = Vitals(vitals.token_at, now, reached=True)
    # A first request may take any time, and some workers' tokens are never timed.
    if answer == Answer.IDLE or vitals.token_at == -math.inf:
        return alive
    if vitals.busy_since is not None:
        return replace(alive, busy_since=vitals.busy_since, backlog=vitals.backlog)
    # Without bookings, nothing tells how long its prefills may take.
    return replace(alive, busy_since=now, backlog=sum(backlogs)) if backlogs else alive


def diagnosis(pods: Mapping[str, Vitals]) -> tuple[TuningReason, str] | None:
    if frozen := [name for name, vitals in pods.items() if vitals.frozen]:
        return TuningReason.WORKER_UNRESPONSIVE, (
            f"no token and no answer to a health check comes from {_listed(frozen)}, so requests "
            "that are sent there fail. Kubernetes takes such a pod out of service and restarts it "
            "once its probes have failed. Look at its log and its node"
        )
    if stalled := [name for name, vitals in pods.items() if vitals.stalled]:
        return TuningReason.WORKER_UNRESPONSIVE, (
            f"requests wait in {_listed(stalled)}, and no token has come from there for over "
            f"{_STALL_SECONDS} seconds. Health checks still pass, so Kubernetes restarts nothing. "
            "Look at the engine's log, and delete the pod if the engine hangs"
        )
    return None


def _listed(pods: Collection[str]) -> str:
    names, more = sorted(pods)[:_NAMED_PODS], len(pods) - _NAMED_PODS
    rest = f" and {more} more" if more > 0 else ""
    return f"the worker pod{'s' * (len(pods) > 1)} {', '.join(names)}{rest}"
