"""A fast model of a kv router and its workers, for the law to act on.

It shares no code with the law. The default step times are those of Dynamo's mocker.
"""

import bisect
import heapq
import itertools
import math
from collections import Counter, deque
from dataclasses import dataclass, field

from dgd_admission.shedding import law
from dgd_admission.shedding.sample import FLUSH_TOKENS, Bookings, Latencies, Pool, Sample

TTFT_EDGES = (0, 0.0022, 0.0047, 0.01, 0.022, 0.047, 0.1, 0.22, 0.47, 1, 2.2, 4.7, 10, 22, 48, 100)
ITL_EDGES = (0, 0.0018, 0.0033, 0.0059, 0.011, 0.02, 0.035, 0.064, 0.12, 0.21, 0.38, 0.69, 1.2, 2.3)
KV_TOKENS, SEQUENCES, BATCH_TOKENS = 20480, 64, 8192


def by_kv_use(kv_share, batch):
    return (5.74 + 54.01 * kv_share - 25.74 * kv_share**2) / 1000


def by_batch_size(kv_share, batch):
    return (5 + 4 * kv_share + 0.6 * batch + 0.004 * batch**2) / 1000


@dataclass
class Job:
    at: float
    prompt: int
    output: int
    outcome: str = "open"
    ttft: float = math.inf
    itl: float = math.inf
    made: int = 0
    last: float = 0.0
    gaps: list = field(default_factory=list)


class Rank:
    def __init__(self, role, slowness):
        self.role, self.slowness = role, slowness
        self.queue, self.running, self.stepping = deque(), [], False

    @property
    def jobs(self):
        return [*self.queue, *self.running]

    @property
    def booked(self):
        return sum(job.prompt for job in self.jobs) / KV_TOKENS

    @property
    def used(self):
        return sum(job.prompt + job.made + 8 for job in self.running) / KV_TOKENS

    @property
    def backlog(self):
        return 0 if self.role == "decode" else sum(j.prompt for j in self.jobs if not j.made)


class World:
    """`slowness` multiplies every step time. `router` is `kv` or `round-robin`."""

    def __init__(self, rig, *, slowness=1.0, step=by_kv_use, router="kv", reports_kv=True):
        self.kv_share, self.tokens = 1.0, math.inf
        self.now, self.jobs, self._last_gap = 0.0, [], 0.0
        self._step, self._router, self._reports_kv = step, router, reports_kv
        ranks = [
            Rank(pool.role, slowness / pool.speedup)
            for pool in rig.pools
            for _ in range(pool.replicas)
        ]
        self._prefill = [rank for rank in ranks if rank.role == "prefill"]
        self._decode = [rank for rank in ranks if rank.role != "prefill"]
        self._events, self._order = [], itertools.count()
        self._counts, self._ttfts, self._itls = Counter(), [], []

    def offer(self, arrivals):
        for arrival in arrivals:
            job = Job(arrival.at, arrival.input_tokens, arrival.output_tokens)
            self.jobs.append(job)
            self._at(job.at, self._arrive, job)

    def run_until(self, moment):
        while self._events and self._events[0][0] <= moment:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        self.now = moment

    def sample(self):
        jobs = [job for rank in self._prefill + self._decode for job in rank.jobs]
        first = self._prefill or self._decode
        bookings = Bookings(
            sum(rank.booked for rank in self._decode) / len(self._decode),
            sum(rank.backlog for rank in first) / len(first),
        )
        sample = Sample(
            Pool(len(self._decode), len(self._prefill), KV_TOKENS, SEQUENCES),
            active=len(jobs),
            waiting=sum(not job.made for job in jobs),
            bookings=bookings if self._router == "kv" else None,
            ttft=_histogram(self._ttfts, TTFT_EDGES),
            itl=_histogram(self._itls, ITL_EDGES),
            last_gap=self._last_gap,
            **self._counts,
        )
        self._counts, self._ttfts, self._itls = Counter(), [], []
        return sample

    def _at(self, moment, action, *arguments):
        heapq.heappush(self._events, (moment, next(self._order), action, arguments))

    def _arrive(self, job):
        self._counts["offered"] += 1
        self._route(job, self._prefill or self._decode)

    def _busy(self, rank):
        if self._reports_kv and rank.used > self.kv_share:
            return True
        return self._router == "kv" and (rank.booked > self.kv_share or rank.backlog > self.tokens)

    def _route(self, job, ranks):
        free = [rank for rank in ranks if not self._busy(rank)]
        if not free:
            job.outcome = "rejected"
            self._counts["refused"] += 1
            return
        rank = min(free, key=lambda rank: rank.booked + rank.backlog / KV_TOKENS)
        rank.queue.append(job)
        if not rank.stepping:
            self._begin(rank)

    def _begin(self, rank):
        fresh = 0
        while rank.queue and len(rank.running) < SEQUENCES and fresh < BATCH_TOKENS:
            if rank.running and rank.used + rank.queue[0].prompt / KV_TOKENS > 0.95:
                break
            rank.running.append(rank.queue.popleft())
            fresh += rank.running[-1].prompt
        rank.stepping = bool(rank.running)
        if rank.stepping:
            seconds = 0.0
            if fresh and rank.role != "decode":
                seconds += (16.5 + 0.01518 * fresh + 4.2e-7 * fresh**2) / 1000
            if rank.role != "prefill":
                seconds += self._step(min(rank.used, 1), len(rank.running))
            self._at(self.now + seconds * rank.slowness, self._end, rank)

    def _end(self, rank):
        stepped, rank.running = rank.running, []
        for job in stepped:
            if rank.role == "prefill":
                self._route(job, self._decode)
            elif not self._emit(job):
                rank.running.append(job)
        self._begin(rank)

    def _emit(self, job):
        """Makes a token, and says whether it was the last."""
        if job.made:
            self._last_gap = self.now - job.last
            job.gaps.append(self._last_gap)
        else:
            job.ttft = self.now - job.at
            self._ttfts.append(job.ttft)
            self._counts["prompt_tokens"] += job.prompt
        job.made, job.last = job.made + 1, self.now
        done = job.made == job.output
        if done or len(job.gaps) == FLUSH_TOKENS:
            self._itls += job.gaps
            job.gaps = []
        if done:
            job.outcome, job.itl = "done", (self.now - job.at - job.ttft) / (job.output - 1)
            self._counts.update(finished=1, output_tokens=job.output)
        return done


def hold(world, objective, until, state=None):
    """Runs the law on the world once a second, and returns its state."""
    state = state or law.State()
    while world.now < until:
        state = law.step(state, world.sample(), objective, world.now)
        world.kv_share, world.tokens = state.thresholds.kv_share, state.thresholds.prefill_tokens
        world.run_until(world.now + 1)
    return state


def _histogram(values, edges):
    values = sorted(values)
    buckets = tuple((edge, bisect.bisect_right(values, edge)) for edge in (*edges, math.inf))
    return Latencies(len(values), sum(values), buckets)
