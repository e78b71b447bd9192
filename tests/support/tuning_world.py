"""A simulated worker for the pure tuner to work on, unlike both its model and Dynamo's mocker.

As on a GPU, a step's time is linear in the batch, and output lengths are log-normal.
"""

import collections
import dataclasses
import heapq
import itertools
import json
import math
import random
import statistics
from datetime import UTC, datetime, timedelta

from dgd_admission.api.names import TUNED_ANNOTATION
from dgd_admission.api.tuning_status import TuningReason
from dgd_admission.tuning.observation import GraphObservation, PoolSample, WindowSample
from dgd_admission.tuning.state import TunerState
from dgd_admission.tuning.steps import StepInputs, decide, require_settled
from dgd_admission.tuning.subject import GateLimits, Subject, TunedPool, TunerObjective

WINDOW = 300
EDGES = (0.047, 0.1, 0.22, 0.47, 1, 2.2, 4.7, 10, 22, 48, math.inf)
START = datetime(2030, 1, 1, tzinfo=UTC)
Done = collections.namedtuple("Done", "end ttft itl tokens")


@dataclasses.dataclass(frozen=True)
class World:
    rate: float = 30
    base: float = 0.015
    per_request: float = 0.0008
    prefill: float = 0.15
    tokens: int = 60
    objective: TunerObjective = TunerObjective(ttft=1.0, itl=0.04)  # noqa: RUF009
    capacity: int = 256

    def run(self, gate, seed=0):
        """The true goodput of one window, and what Prometheus would show of it."""
        rng, warm = random.Random(seed), WINDOW / 5
        running, queue, done, gauges = [], collections.deque(), [], []
        now = made = offered = rejected = 0  # `made` counts the steps since the start.
        arrival, scrape = 0, warm
        while now < warm + WINDOW:
            step = self.base + self.per_request * len(running)
            end = now + (running[0][0] - made) * step if running else math.inf
            moment = min(arrival, scrape, end)
            made, now = made + (moment - now) / step, moment
            if now == scrape:
                gauges.append((len(running), len(queue)))
                scrape += 5
            elif now == end:
                _, came, began, tokens = heapq.heappop(running)
                steps = tokens + self.prefill / self.base
                itl = (now - began) / steps
                done.append(Done(now, began - came + (steps - tokens) * itl, itl, tokens))
            else:
                full = len(running) + len(queue) >= sum(gate)
                offered, rejected = offered + (now > warm), rejected + (full and now > warm)
                queue.extend([] if full else [now])
                arrival += rng.expovariate(self.rate)
            while queue and len(running) < gate.request:
                tokens = self.tokens * rng.lognormvariate(-0.125, 0.5)
                last = made + tokens + self.prefill / self.base
                heapq.heappush(running, (last, queue.popleft(), now, tokens))
        done = [request for request in done if request.end > warm]
        good = sum(r.ttft <= self.objective.ttft and r.itl <= self.objective.itl for r in done)
        return good / WINDOW, _observation(done, gauges, offered, rejected)

    def subject(self, gate=None, **pool):
        gate = gate or GateLimits(self.capacity, 2 * self.capacity)
        worker = TunedPool("worker", ("pod",), 1, 1, gate, **{"highest": self.capacity, **pool})
        return Subject("default", "chat", self.objective, WINDOW, ("front",), None, None, worker, 0)


def _observation(done, gauges, offered, rejected):
    def itl_of(requests):
        return statistics.fmean([r.itl for r in requests], [r.tokens for r in requests])

    running, queued = zip(*gauges, strict=True)
    mean, completed = statistics.fmean, len(done) / WINDOW
    pool = PoolSample(
        mean(running),
        statistics.pvariance(running),
        mean(queued),
        admitted=completed,
        in_pod=mean(running) + mean(queued),
    )
    sample = WindowSample(
        offered=offered / WINDOW,
        completed=completed,
        rejected=rejected / WINDOW,
        ttft=mean(r.ttft for r in done),
        itl=itl_of(done),
        input_tokens=500,
        output_tokens=mean(r.tokens for r in done),
        streams=sum(r.itl * r.tokens for r in done) / WINDOW,
        pools={"worker": pool},
    )
    scrapes = [list(group) for _, group in itertools.groupby(done, lambda r: r.end // 5)]
    return GraphObservation(
        window=WINDOW,
        current=sample,
        earlier=(),
        ttft_buckets={edge: sum(r.ttft <= edge for r in done) / WINDOW for edge in EDGES},
        itl_moments=tuple((itl_of(group), sum(r.tokens for r in group)) for group in scrapes),
        scrape_interval=5,
        drift=1.0,
    )


class Tuner:
    """Evaluates a world once a window. Like a restarted operator, it keeps only stored state."""

    def __init__(self, world, cooldown=WINDOW, **pool):
        self.world, self.cooldown, self.pool = world, cooldown, pool
        self.annotations, self.reported, self.generation = {}, None, 1
        self.now, self.steps, self.seeds = START, 0, itertools.count()

    @property
    def gate(self):
        limits = json.loads(self.annotations.get(TUNED_ANNOTATION, "{}")).get("worker")
        return GateLimits(limits["requestLimit"], limits["queueLimit"]) if limits else None

    def look(self, **observed):
        self.now += timedelta(seconds=WINDOW)
        subject = dataclasses.replace(
            self.world.subject(self.gate, **self.pool),
            cooldown=self.cooldown,
            serving_since=self.now.timestamp() - WINDOW,
        )
        situation = StepInputs(
            subject,
            TunerState.read(self.annotations, self.reported),
            self.annotations.get(TUNED_ANNOTATION, ""),
            may_apply=True,
            policy_generation=self.generation,
            now=self.now,
        )
        require_settled(situation)
        self.goodput, seen = self.world.run(subject.generating.gate, next(self.seeds))
        decision = decide(situation, dataclasses.replace(seen, **observed))
        merged = {**self.annotations, **decision.annotations}
        self.annotations = {key: value for key, value in merged.items() if value is not None}
        self.reported = decision.report.last_step or self.reported
        self.steps += decision.report.reason in (TuningReason.APPLIED, TuningReason.UNDONE)
        return decision.report

    def settle(self, looks=5):
        return [self.look() for _ in range(looks)][-1]
