"""Judges a run with several classes, from the clients' records and the measured capacities."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dgd_admission.api.names import Json
from e2e.rig.score import ON_TIME, SETTLED_FOR_SECONDS
from e2e.rig.traffic import Objective

Span = tuple[float, float]


@dataclass(frozen=True)
class Account:
    """What became of the requests of one class."""

    requests: Sequence[Json]
    objective: Objective
    capacity: float
    """Of the class's shape, in requests a second. A request costs its inverse in pool time."""

    def on_time(self, span: Span) -> float:
        """Of the offered requests, so a refusal is a miss."""
        offered = self._offered(span)
        return sum(map(self._met, offered)) / max(len(offered), 1)

    def refused(self, span: Span) -> float:
        offered = self._offered(span)
        return sum(r["outcome"] == "rejected" for r in offered) / max(len(offered), 1)

    def load(self, span: Span) -> float:
        """The share of the pool's time that the offered requests would take."""
        return len(self._offered(span)) / self.capacity / (span[1] - span[0])

    def used(self, span: Span, only_on_time: bool = False) -> float:
        """The share of the pool's time that completed requests took.

        A request's cost is spread over its life, so that a long answer counts where it ran.
        """
        start, end = span
        requests = 0.0
        for r in self.requests:
            if r["outcome"] == "done" and (self._met(r) or not only_on_time):
                life = r["ttft"] + r["itl"] * (r["output_tokens"] - 1)
                requests += max(min(r["at"] + life, end) - max(r["at"], start), 0) / life
        return requests / self.capacity / (end - start)

    def settle_seconds(self, span: Span) -> float:
        """From the first request to the first stretch in which the offered requests are on time.

        A stretch begins with a request on time and lies within the span. With none, it is the
        span's length.
        """
        offered = self._offered(span)
        for request in filter(self._met, offered):
            stretch = request["at"], request["at"] + SETTLED_FOR_SECONDS
            if stretch[1] <= span[1] and self.on_time(stretch) >= ON_TIME:
                return float(request["at"] - offered[0]["at"])
        return span[1] - span[0]

    def summary(self, span: Span) -> Json:
        offered = self._offered(span)
        done = [r for r in offered if r["outcome"] == "done"]
        return {
            "offered": len(offered),
            "refused": sum(r["outcome"] == "rejected" for r in offered),
            "completed": len(done),
            "on_time": sum(map(self._met, offered)),
            "load": self.load(span),
            "used": self.used(span),
            "used_on_time": self.used(span, only_on_time=True),
            # Below 1, short prompts were preferred, and `used` flatters.
            "prompt_ratio": _mean_prompt(done) / _mean_prompt(offered) if done else None,
        }

    def _offered(self, span: Span) -> list[Json]:
        return [request for request in self.requests if span[0] <= request["at"] < span[1]]

    def _met(self, request: Json) -> bool:
        return bool(request["ttft"] <= self.objective.ttft and request["itl"] <= self.objective.itl)


def leftover_used(top: Account, lower: Account, span: Span) -> float:
    """What `top` was refused is no leftover, so taking it shows as a figure above 1."""
    return lower.used(span) / (1 - top.load(span))


def share_error(used: Mapping[str, float], weights: Mapping[str, int]) -> float:
    """How far the tenant that is furthest from its share is off, as a part of that share."""
    total, weight = sum(used.values()), sum(weights.values())
    if not total:
        return 1.0
    return max(abs(used[name] / total / (weights[name] / weight) - 1) for name in weights)


def _mean_prompt(requests: Sequence[Json]) -> float:
    return statistics.fmean(request["input_tokens"] for request in requests)
