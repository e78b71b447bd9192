"""Turns samples into measurements of an engine, and decides which older ones are still valid."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from dgd_admission.api.policy import MAX_LIMIT
from dgd_admission.tuning.observation import GraphObservation, WindowSample
from dgd_admission.tuning.subject import Subject

_SAME_SHAPE = 1.2
_SAME_LOAD = 1.2
_SAME_LATENCY = 1.1
_JITTER_RANGE = 3
_FULL_CACHE = 0.8
_KEPT = 12


class TrafficShape(NamedTuple):
    """The mean lengths of the traffic, in tokens."""

    input_tokens: float
    output_tokens: float

    @classmethod
    def of(cls, sample: WindowSample) -> "TrafficShape":
        return cls(sample.input_tokens, sample.output_tokens)

    def resembles(self, other: "TrafficShape") -> bool:
        return all(_near(a, b, _SAME_SHAPE) for a, b in zip(self, other, strict=True))


class Point(NamedTuple):
    """How fast one rank was at one concurrency."""

    load: float
    """The requests in the engine, as the mean request experienced them."""
    first: float
    """Seconds from admission to the first token, or to the end of a prefill."""
    itl: float
    """The inter-token latency, or zero for a prefill pool."""
    room: float = 0.0
    """The most requests that fit the engine's KV cache, or zero if that is unknown."""
    jitter: float = 0.0
    """How much requests' ITLs differed, relative to their mean, times the root of the load.

    Fluctuations among `n` requests shrink with the root of `n`, so this carries over to other
    limits. It is zero unless load was being shed, which keeps the concurrency level.
    """


def points_of(sample: WindowSample, subject: Subject) -> dict[str, Point]:
    points, before = {}, 0.0
    if subject.prefill:
        pool = sample.pools[subject.prefill.component]
        seen = pool.running + pool.queued
        running = pool.in_pod * pool.running / seen if pool.running else pool.in_pod
        load = _seen_by_requests(running, pool.running_variance) / subject.prefill.ranks
        points[subject.prefill.component] = Point(load, running / pool.admitted, 0.0)
        before = pool.in_pod / pool.admitted
    points[subject.generating.component] = _generating(sample, subject, before)
    return points


def newest_points(seen: GraphObservation, subject: Subject) -> dict[str, Point]:
    points, name = points_of(seen.current, subject), subject.generating.component
    shedding = seen.current.rejected > seen.current.offered / 5
    if shedding:
        jitter = itl_variation(seen, subject) * math.sqrt(points[name].load)
        points[name] = points[name]._replace(jitter=jitter)
    return points


def itl_variation(seen: GraphObservation, subject: Subject) -> float:
    """Estimates the variation of ITL between requests from its variation over time.

    Concurrent requests share their steps. The frontend's mean over pods and a scrape smooths it.
    """
    pool, now = subject.generating, seen.current
    lives = 1 + seen.scrape_interval / (2 * now.itl * now.output_tokens)
    return seen.itl_variation * math.sqrt(pool.gate_count * lives)


def _generating(sample: WindowSample, subject: Subject, before: float) -> Point:
    tuned = subject.generating
    pool = sample.pools[tuned.component]
    first = sample.ttft - before - pool.wait
    starting = pool.running - sample.streams / tuned.gate_count
    if any(each.queued > each.running / 2 for each in sample.pools.values()):
        # Behind a long queue, `first` is a small difference of large numbers, so count instead.
        first = starting / pool.admitted
    # A rank spends less on a prompt than the time between two admissions, and a prompt waits for
    # one step at most before its own. Whatever takes far longer has waited for room.
    longest = 2 * (sample.itl + tuned.ranks / pool.admitted)
    backlog = min(first * pool.admitted, starting) - longest * pool.admitted
    # An engine that interleaves long prefills looks the same, so the lack of room must show too.
    out_of_room = (
        pool.kv_usage > _FULL_CACHE
        or pool.running > tuned.highest * tuned.ranks
        or (not pool.kv_usage and starting > pool.running / 3)
    )
    if out_of_room and backlog > max(tuned.ranks, pool.running / 10):
        load = max(sample.streams, 0) / tuned.gate_count / tuned.ranks + 1
        return Point(load, longest, sample.itl, room=load)
    load = _seen_by_requests(pool.running, pool.running_variance) / tuned.ranks
    room = pool.running / pool.kv_usage / tuned.ranks if pool.kv_usage else 0.0
    return Point(load, max(first, sample.itl), sample.itl, min(room, MAX_LIMIT))


def _seen_by_requests(mean: float, variance: float) -> float:
    """Returns the concurrency that the mean request sees. More requests see a busy engine."""
    return max(1.0, mean + variance / mean) if mean else 1.0


def merged(newest: Point, older: Iterable[Point]) -> tuple[Point, ...]:
    """Merges points into points that lie well apart. The result and `older` start with the newest.

    Points at about one load are averaged where they agree. Where they do not, the engine or the
    traffic has changed, and the newer one stands.
    """
    groups = [[newest]]
    for point in older:
        group = next((g for g in groups if _near(g[0].load, point.load, _SAME_LOAD)), None)
        if group is None:
            groups.append([point])
        else:
            group.append(point)
    means: list[Point] = []
    for group in groups[:_KEPT]:
        alike = [point for point in group if _agree(group[0], point)]
        load, first, itl = (sum(point[i] for point in alike) / len(alike) for i in range(3))
        room = next((point.room for point in group if point.room), 0.0)
        if not any(_near(mean.load, load, _SAME_LATENCY) for mean in means):
            means.append(Point(load, first, itl, room, _jitter(group)))
    return tuple(means)


def _jitter(points: Iterable[Point]) -> float:
    squares = [point.jitter**2 for point in points if point.jitter]
    return math.sqrt(sum(squares) / len(squares)) if squares else 0.0


def variation_at(points: Iterable[Point], load: float) -> float:
    """Returns the variation of ITL at this load, or zero if none was measured near it."""
    return _jitter(p for p in points if _near(p.load, load, _JITTER_RANGE)) / math.sqrt(load)


def _agree(a: Point, b: Point) -> bool:
    pairs = (a.load, b.load), (a.itl or a.first, b.itl or b.first)
    return all(_near(x, y, _SAME_LATENCY) for x, y in pairs)


def _near(a: float, b: float, factor: float) -> bool:
    return abs(math.log(a / b)) < math.log(factor)
