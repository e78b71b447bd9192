"""A fast model of a frontend and its workers, for the control law to act on."""

import bisect
import heapq
import itertools
import math
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from statistics import fmean

from dgd_admission.admission.objectives import DEFAULT_PERCENTILE
from dgd_admission.shedding import law
from dgd_admission.shedding.sample import Bucket, Latencies, Pool, RouterLoad, Sample, SizeCount
from tests.support.shedding.engine import Job, Rank

_KINDS = ("offered", "refused")
TTFT_EDGES = (0, 0.0022, 0.0047, 0.01, 0.022, 0.047, 0.1, 0.22, 0.47, 1, 2.2, 4.7, 10, 22, 48)
ITL_EDGES = (0, 0.0018, 0.0033, 0.0059, 0.011, 0.02, 0.035, 0.064, 0.12, 0.21, 0.38, 0.69, 1.2, 2.3)
LENGTH_EDGES = (0, 100, 210, 430, 880, 1800, 3700, 7600, 16000, 32000)
"""The bucket edges of Dynamo's histograms."""


def histogram(latencies, edges):
    edges = (*edges, math.inf)
    counts = Counter(map(partial(bisect.bisect_left, edges), latencies))
    buckets = tuple(Bucket(edges[n - 1], edges[n], count) for n, count in sorted(counts.items()))
    return Latencies(len(latencies), sum(latencies), buckets)


class _Meter:
    """What some frontends have counted since they were last read."""

    def __init__(self):
        self.counts, self.by_size, self.ttfts, self.itls = Counter(), Counter(), [], []
        self.lengths = []

    def read(self, sizes):
        return {
            **self.counts,
            "sizes": tuple(
                SizeCount(size.min_tokens, *(self.by_size[size, kind] for kind in _KINDS))
                for size in sizes
            ),
            "ttft": histogram(self.ttfts, TTFT_EDGES),
            "lengths": histogram(self.lengths, LENGTH_EDGES).buckets,
            "itl": histogram(self.itls, ITL_EDGES),
        }


class World:
    """`pools` has the engine of each rank, by role. `limits` has the gate's limit, by role."""

    def __init__(self, pools, *, router="kv", limits=None):
        self.kv_share, self.tokens = 1.0, math.inf
        self.by_class = {}
        """The thresholds of each class's frontend, which override `kv_share` and `tokens`."""
        self.now, self.jobs, self.refused_after_prefill = 0.0, [], 0
        self.phantom = RouterLoad(0, 0)
        """The router load that a frontend which has died left on each rank."""
        self.sizes = ()
        """Those of the router's policy file."""
        self.bytes_per_token = None
        """Where a guard counts the bytes."""
        self._latest, self._meters = {}, defaultdict(_Meter)
        self._router, self._limits = router, limits or {}
        self.ranks = [Rank(role, e, self, self) for role, engines in pools.items() for e in engines]
        self._prefill = [rank for rank in self.ranks if rank.role == "prefill"]
        self._decode = [rank for rank in self.ranks if rank.role != "prefill"]
        self._events, self._order = [], itertools.count()

    def at(self, moment, action, *arguments):
        heapq.heappush(self._events, (moment, next(self._order), action, arguments))

    def offer(self, arrivals, patience=None, class_name=""):
        """With `patience`, each client disconnects after that many seconds."""
        jobs = [Job(a.at, a.input_tokens, a.output_tokens, a.blocks, class_name) for a in arrivals]
        for job in jobs:
            self.at(job.at, self._arrive, job)
            if patience:
                self.at(job.at + patience, self._disconnect, job)
        self.jobs += jobs
        return jobs

    def slow_down(self, start, end, factor):
        def scale(by):
            for rank in self.ranks:
                rank.engine = replace(rank.engine, slowness=rank.engine.slowness * by)

        self.at(start, scale, factor)
        self.at(end, scale, 1 / factor)

    def stutter(self, start, end, pause):
        def set_pause(seconds):
            for rank in self.ranks:
                rank.engine = replace(rank.engine, pause=seconds)

        self.at(start, set_pause, pause)
        self.at(end, set_pause, 0)

    def run_until(self, moment):
        while self._events and self._events[0][0] <= moment:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        self.now = moment

    def sample(self, classes=()):
        engine, active = self._decode[0].engine, sum(rank.requests for rank in self.ranks)
        router_load = RouterLoad(
            fmean(map(self._tracked_share, self._decode)),
            fmean(rank.backlog for rank in self._prefill or self._decode) + self.phantom.backlog,
        )
        sample = Sample(
            Pool(
                len(self._decode),
                len(self._prefill),
                engine.kv_tokens,
                engine.sequences,
                math.inf if self._prefill else engine.batch_tokens,
            ),
            active=active,
            waiting=active - sum(len(rank.decoding) for rank in self._decode),
            router_load=router_load if self._router == "kv" else None,
            busy_ranks=sum(rank.backlog > 0 for rank in self._prefill or self._decode),
            last_gap=fmean([rank.last_gap for rank in self._decode if rank.last_gap] or [0]),
            quickest=min(self._latest.values(), default=(math.inf, 0)),
            body_bytes=self.bytes_per_token
            and self.bytes_per_token * self._meters[None].counts["prompt_tokens"],
            **self._meters[None].read(self.sizes),
        )
        sample = replace(sample, classes={name: self._part(sample.pool, name) for name in classes})
        self._latest, self._meters = {}, defaultdict(_Meter)
        for rank in self._decode:
            rank.last_gap = 0.0
        return sample

    def prefilled(self, job):
        self._route(job, self._decode)
        self.refused_after_prefill += job.outcome == "rejected"

    def first_token(self, job):
        job.ttft = self.now - job.at
        for meter in self._meters_of(job):
            meter.ttfts.append(job.ttft)
        self._latest[job.rank] = job.ttft, job.prompt
        self._count(job, prompt_tokens=job.prompt, cached_tokens=job.cached)

    def gaps(self, job, seconds):
        for meter in self._meters_of(job):
            meter.itls += seconds

    def done(self, job):
        job.outcome, job.itl = "done", (self.now - job.at - job.ttft) / max(job.output - 1, 1)
        self._count(job, finished=1, answered=1, output_tokens=job.output)
        for meter in self._meters_of(job):
            meter.lengths.append(job.output)

    def _meters_of(self, job):
        return self._meters[None], self._meters[job.class_name]

    def _count(self, job, **counts):
        for meter in self._meters_of(job):
            for name, count in counts.items():
                meter.counts[name] += count

    def _part(self, pool, name):
        def own(jobs):
            return sum(job.class_name == name for job in jobs)

        waiting = sum(own(rank.queue) + own(rank.prefilling) for rank in self.ranks)
        active = waiting + sum(own(rank.decoding) for rank in self.ranks)
        return Sample(pool, active, waiting, **self._meters[name].read(self.sizes))

    def _arrive(self, job):
        self._count(job, offered=1)
        ranks = self._prefill or self._decode
        self._route(job, ranks if self._fits_its_size(job, ranks) else [])

    def _fits_its_size(self, job, ranks):
        """The router refuses when every rank is above the size's backlog, and picks any rank."""
        if not self.sizes:
            return True
        uncached = job.prompt - max(rank.cached(job) for rank in ranks)
        size = next(size for size in reversed(self.sizes) if size.min_tokens <= uncached)
        fits = min(rank.backlog for rank in ranks) + self.phantom.backlog <= size.backlog
        for meter in self._meters_of(job):
            meter.by_size[size, "offered"] += 1
            meter.by_size[size, "refused"] += not fits
        return fits

    def _disconnect(self, job):
        if job.rank:
            made = job.rank.tokens_of(job)
            job.rank.drop(job)
            job.outcome = "cancelled"
            self._count(job, finished=bool(made), cancelled=1, output_tokens=made)
            for meter in self._meters_of(job) if made else ():
                meter.lengths.append(made)

    def _tracked_share(self, rank):
        return rank.tracked / rank.engine.kv_tokens + self.phantom.kv_share

    def _busy(self, rank, job):
        kv_share, tokens = self.by_class.get(job.class_name, (self.kv_share, self.tokens))
        reported = min(rank.engine.reported_share * rank.used / rank.engine.kv_tokens, 1)
        backlog = rank.backlog + self.phantom.backlog * (rank.role != "decode")
        tracked = self._tracked_share(rank) > kv_share or backlog > tokens
        return reported > kv_share or (tracked and self._router == "kv")

    def _route(self, job, ranks):
        free = [rank for rank in ranks if not self._busy(rank, job)]
        rank = min(free, key=lambda r: r.tracked + r.backlog - r.cached(job), default=None)
        if rank and rank.requests < self._limits.get(rank.role, math.inf):
            rank.take(job)
        else:
            job.outcome = "rejected"
            self._count(job, refused=1, at_gate=bool(rank))


def steer(world, objective, until, state=None, classes=(), percentile=DEFAULT_PERCENTILE):
    """Runs the law on the world once a second, and returns its state."""
    state = state or law.ControlState()
    while world.now < until:
        state = law.step(
            state,
            world.sample([c.name for c in classes]),
            objective,
            world.now,
            classes,
            percentile,
        )
        world.kv_share, world.tokens = state.thresholds.kv_share, state.thresholds.prefill_tokens
        world.by_class = {n: (t.kv_share, t.prefill_tokens) for n, t in state.by_class.items()}
        world.run_until(world.now + 1)
    return state
