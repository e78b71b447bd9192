"""Tells a worker that answers nothing from a worker that is only slow.

To the frontends, a frozen worker looks like a worker in a long prefill. So the operator checks the
health of a worker that sends no token while its graph has requests. Dynamo answers health checks
independently of the engine.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from dgd_admission.api.tuning_status import TuningReason
from dgd_admission.shedding import reading as series
from dgd_admission.shedding.reading import ScrapePair, sent_tokens

_SILENT_SECONDS = 2
"""How long a worker may send no token before its health is checked."""
_ASK_AGAIN_SECONDS = 3
"""The time between checks. It doubles for a worker with no load, since many may be idle."""
_MISSES = 3
"""The failed health checks in a row that count as frozen, since one may be lost or late."""
_STALL_SECONDS = 60
_SLOWEST_PREFILL = 50
"""The lowest prefill rate assumed, in tokens a second. An engine on one CPU core is faster."""
_NAMED_PODS = 3


class CheckResult(Enum):
    """The result of a worker's health check."""

    IDLE = auto()
    """The worker answered, and reported no requests."""
    BUSY = auto()
    NONE = auto()
    """The pod accepted the connection, but nothing came back."""
    UNREACHABLE = auto()


class Activity(NamedTuple):
    """What the frontends saw of a graph's workers in one tick, by instance ID."""

    requests: bool
    answered: frozenset[str]
    backlogs: Mapping[str, float]
    """For each worker with any router load, the prompt tokens that it has yet to prefill."""
    complete: bool = True
    """Whether every frontend was scraped. Tokens that pass another frontend go unseen."""


def activity_of(pairs: Collection[ScrapePair], frontends: int) -> Activity:
    requests = any(
        pair.gained(model, series.STARTED) or pair.later.value(model, series.OPEN)
        for pair in pairs
        for model in pair.later.totals
    )
    backlogs: dict[str, float] = {}
    for pair in pairs:
        for name in (series.BLOCKS, series.TOKENS):
            for rank, value in pair.later.ranks.get(name, {}).items():
                if value:
                    tokens = value if name == series.TOKENS else 0.0
                    backlogs[rank.worker] = max(backlogs.get(rank.worker, 0.0), tokens)
    return Activity(requests, sent_tokens(pairs), backlogs, len(pairs) == frontends)


@dataclass(frozen=True, slots=True)
class Liveness:
    """What tokens and health checks have shown about one worker process."""

    token_at: float = -math.inf
    asked_at: float = -math.inf
    reachable: bool = False
    """Whether the worker has ever answered a check. A NetworkPolicy may block every check."""
    loaded: bool = False
    """Whether the worker has been sent a request since its last token or answered check."""
    misses: int = 0
    busy_since: float | None = None
    """Since when the worker has had requests and sent no token."""
    backlog: float = 0.0
    """The prompt tokens that the worker had to prefill at `busy_since`."""

    @property
    def frozen(self) -> bool:
        return self.misses >= _MISSES

    @property
    def stalled(self) -> bool:
        """Whether checks pass, but the engine is silent for longer than any prefill explains."""
        timeout = _STALL_SECONDS + self.backlog / _SLOWEST_PREFILL
        return self.busy_since is not None and self.asked_at - self.busy_since > timeout

    def is_due(self, seen: Activity, now: float) -> bool:
        """Whether a check is due. A new worker is checked once, to learn if it is reachable."""
        if self.misses or (seen.requests and self.asked_at == -math.inf):
            return True
        pause = _ASK_AGAIN_SECONDS * (1 if self.loaded else 2)
        working = seen.requests or self.busy_since is not None
        return working and now - self.token_at >= _SILENT_SECONDS and now - self.asked_at >= pause


def step(
    state: Liveness,
    instances: Collection[str],
    seen: Activity,
    result: CheckResult | None,
    now: float,
) -> Liveness:
    """Adds a tick. `result` comes from a health check that has ended since the last tick."""
    backlogs = [seen.backlogs[each] for each in instances if each in seen.backlogs]
    if result:
        state = _after(state, result, backlogs, now)
    if not seen.answered.isdisjoint(instances):
        # If a worker sends tokens but fails its checks, the fault is in the operator's network.
        reachable = state.reachable and not state.misses
        return Liveness(now, state.asked_at, reachable)
    if state.busy_since is not None and not seen.complete:
        state = replace(state, busy_since=None)
    return replace(state, loaded=True) if backlogs and not state.loaded else state


def _after(
    state: Liveness, result: CheckResult, backlogs: Collection[float], now: float
) -> Liveness:
    if result in (CheckResult.NONE, CheckResult.UNREACHABLE):
        missed = result == CheckResult.NONE or state.misses or (state.reachable and state.loaded)
        return replace(state, asked_at=now, misses=state.misses + bool(missed))
    alive = Liveness(state.token_at, now, reachable=True)
    # A first request may take any time, and some workers' tokens are never timed.
    if result == CheckResult.IDLE or state.token_at == -math.inf:
        return alive
    if state.busy_since is not None:
        return replace(alive, busy_since=state.busy_since, backlog=state.backlog)
    # Without router load, nothing tells how long the worker's prefills may take.
    return replace(alive, busy_since=now, backlog=sum(backlogs)) if backlogs else alive


def diagnosis(pods: Mapping[str, Liveness]) -> tuple[TuningReason, str] | None:
    if frozen := [name for name, state in pods.items() if state.frozen]:
        return TuningReason.WORKER_UNRESPONSIVE, (
            f"neither a token nor an answer to a health check comes from {_listed(frozen)}, so "
            "requests that are sent there fail. Kubernetes takes such a pod out of service and "
            "restarts it once its probes have failed. Check the pod's log and its node"
        )
    if stalled := [name for name, state in pods.items() if state.stalled]:
        return TuningReason.WORKER_UNRESPONSIVE, (
            f"requests wait in {_listed(stalled)}, and no token has come from there for over "
            f"{_STALL_SECONDS} seconds. The health checks still pass, so Kubernetes restarts "
            "nothing. Check the engine's log, and delete the pod if the engine hangs"
        )
    return None


def _listed(pods: Collection[str]) -> str:
    names, more = sorted(pods)[:_NAMED_PODS], len(pods) - _NAMED_PODS
    rest = f" and {more} more" if more > 0 else ""
    return f"the worker pod{'s' * (len(pods) > 1)} {', '.join(names)}{rest}"
