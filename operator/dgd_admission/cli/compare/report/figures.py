"""One run of load: when its requests are sent, and what became of them."""

import random
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, TypeAlias

Figures: TypeAlias = Mapping[str, float | None]
"""A run's figures, by the keys of `metrics.METRICS`. None means unknown."""

_MIN_LAG_SECONDS = 0.1
_LAG_SHARE = 0.2


@dataclass(frozen=True)
class Workload:
    """The load and the objective that both arms share. Times are in seconds."""

    input_tokens: int
    output_tokens: int
    warmup: float
    duration: float
    seed: int
    ttft: float | None
    itl: float | None

    def arrivals(self, rate: float, repeat: int) -> list[float]:
        """Returns Poisson arrival times. Their count is fixed, so that the rate is exact."""
        rng = random.Random(f"{self.seed}/{rate}/{repeat}")
        spans = ((0.0, self.warmup), (self.warmup, self.duration))
        return sorted(
            start + rng.random() * length
            for start, length in spans
            for _ in range(round(rate * length))
        )

    def measures(self, moment: float) -> bool:
        return self.warmup <= moment < self.warmup + self.duration


class RequestOutcome(StrEnum):
    ANSWERED = "answered"
    REJECTED = "rejected"
    FAILED = "failed"


class Request(NamedTuple):
    """One request, in seconds. `due`, `sent` and `ended` count from the start of the run."""

    due: float
    sent: float
    ended: float
    outcome: RequestOutcome
    ttft: float | None = None
    itl: float | None = None
    output_tokens: float = 0
    prompt_tokens: float = 0
    cached_tokens: float | None = None


@dataclass(frozen=True)
class ServerView:
    """The figures from Prometheus for the measured part of a run."""

    figures: Figures = field(default_factory=dict)
    mean_ttft: float | None = None


class Run(NamedTuple):
    figures: Figures
    masked: str | None
    """Set if a queue on the client's side distorted this run. It describes that queue."""


def summarise(requests: Sequence[Request], workload: Workload, server: ServerView) -> Run:
    offered = [request for request in requests if workload.measures(request.due)]
    answered = [request for request in offered if request.outcome == RequestOutcome.ANSWERED]
    # Counted by when they end: an overloaded server answers all of its backlog, but only later.
    finished = [
        r for r in requests if r.outcome == RequestOutcome.ANSWERED and workload.measures(r.ended)
    ]
    ttfts = [request.ttft for request in answered if request.ttft is not None]
    itls = [request.itl for request in answered if request.itl is not None]
    reported = [request for request in answered if request.cached_tokens is not None]
    good = sum(_meets(request, workload) for request in answered)

    def share(outcome: RequestOutcome) -> float | None:
        return _ratio(sum(request.outcome == outcome for request in offered), len(offered))

    figures = {
        "goodput": good / workload.duration,
        "withinObjective": _ratio(good, len(offered)),
        "requestsPerSecond": len(finished) / workload.duration,
        "outputTokensPerSecond": sum(r.output_tokens for r in finished) / workload.duration,
        "rejected": share(RequestOutcome.REJECTED),
        "failed": share(RequestOutcome.FAILED),
        "ttftP50": percentile(ttfts, 50),
        "ttftP95": percentile(ttfts, 95),
        "itlP50": percentile(itls, 50),
        "itlP95": percentile(itls, 95),
        "prefixCacheHits": _ratio(
            sum(request.cached_tokens or 0 for request in reported),
            sum(request.prompt_tokens for request in reported),
        ),
        "sendLagP95": percentile([request.sent - request.due for request in offered], 95),
    }
    masked = _lagging(figures["sendLagP95"], workload) or _proxy_lag(requests, workload, server)
    return Run({**figures, **server.figures}, masked)


def percentile(values: Sequence[float], rank: int) -> float | None:
    if len(values) < 2:
        return values[0] if values else None
    return statistics.quantiles(values, n=100, method="inclusive")[rank - 1]


def _meets(request: Request, workload: Workload) -> bool:
    pairs = ((request.ttft, workload.ttft), (request.itl, workload.itl))
    return all(limit is None or (value or 0) <= limit for value, limit in pairs)


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _tolerance(workload: Workload) -> float:
    return max(_MIN_LAG_SECONDS, _LAG_SHARE * (workload.ttft or 0))


def _lagging(lag: float | None, workload: Workload) -> str | None:
    if lag is None or lag <= _tolerance(workload):
        return None
    return f"requests left the client up to {lag:.2f} s late (p95); give it more CPU or connections"


def _proxy_lag(requests: Sequence[Request], workload: Workload, server: ServerView) -> str | None:
    """Detects a queue in front of the frontend, as latency that only the client measures."""
    ttfts = [r.ttft for r in requests if r.ttft and workload.measures(r.sent + r.ttft)]
    if not ttfts or server.mean_ttft is None:
        return None
    client = statistics.fmean(ttfts)
    if client - server.mean_ttft <= max(_tolerance(workload), server.mean_ttft / 2):
        return None
    return (
        f"the first token took {client:.2f} s at the client but {server.mean_ttft:.2f} s at the "
        "frontend; send the load from inside the cluster, not through a port-forward"
    )
