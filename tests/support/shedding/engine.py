"""A fast model of one rank of an inference engine. It shares no code with the control law."""

import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from e2e.rig.traffic import BLOCK_TOKENS

FLUSH_TOKENS = 64


@dataclass(frozen=True)
class Engine:
    decode: Callable[[int, float], float]
    """The seconds of a step, by its requests and the tokens that they have in the KV cache."""
    prefill: Callable[[int, int], float]
    """The seconds that a step gains by prefilling tokens, and by the tokens before those."""
    kv_tokens: int
    sequences: int = 256
    batch_tokens: int = 8192
    """A longer prompt is prefilled in chunks."""
    slowness: float = 1.0
    pause: float = 0.0
    """No step ends sooner, as when the process is stopped for that long again and again."""
    reported_share: float = 1.0
    """What the engine reports of its KV use, over what its tokens explain. 0: it reports none."""


def _dense(step, each, per_kv_token, per_token, attention, kv_tokens):
    return Engine(
        lambda batch, kv: step + each * batch + per_kv_token * kv,
        lambda tokens, before: tokens * (per_token + attention * (before + tokens / 2)),
        kv_tokens,
    )


# These follow NVIDIA's performance model, and MOCKER the mocker's own curves at a quarter speed.
SMALL_DENSE = _dense(0.0062, 1e-5, 3.3e-8, 2.1e-5, 8.8e-10, 782_000)
LARGE_DENSE = _dense(0.0208, 2.5e-5, 6e-8, 9e-5, 3.2e-9, 250_000)
MIXTURE_OF_EXPERTS = Engine(
    lambda batch, kv: 0.0055 + 0.0205 * (1 - math.exp(-batch / 26)) + 3.1e-8 * kv,
    lambda tokens, before: 0.02 + tokens * (1.15e-5 + 1.2e-9 * (before + tokens / 2)),
    118_000,
)
MOCKER = Engine(
    lambda batch, kv: (5.74 + 54.01 * (kv / 20480) - 25.74 * (kv / 20480) ** 2) / 1000,
    lambda tokens, before: (16.5 + 0.01518 * tokens + 4.2e-7 * tokens**2) / 1000,
    kv_tokens=20480,
    sequences=64,
    slowness=4,
)
ON_A_CPU = Engine(
    lambda batch, kv: 0.04 + 0.022 * batch + 4e-6 * kv,
    lambda tokens, before: 0.02 + 0.003 * tokens,
    kv_tokens=23_000,
    sequences=64,
    batch_tokens=2048,
)


@dataclass(eq=False, slots=True)
class Job:
    at: float
    prompt: int
    output: int
    blocks: tuple = ()
    class_name: str = ""
    outcome: str = "open"
    ttft: float = math.inf
    itl: float = math.inf
    prefilled: int = 0
    cached: int = 0
    first_step: int = 0
    flushed: int = 0
    rank: "Rank | None" = field(default=None, repr=False)


class Rank:
    """`events` is told of each job's `prefilled`, `first_token`, `gaps` and `done`."""

    def __init__(self, role, engine, clock, events):
        self.role, self.engine, self._clock, self._events = role, engine, clock, events
        self.queue, self.prefilling, self.decoding = deque(), [], set()
        self.used = self.tracked = self.backlog = 0
        self.last_gap = 0.0
        self._cache, self._shared = OrderedDict(), Counter()
        self._gaps, self._due = [], defaultdict(list)
        self._stepping, self._stepped_at = False, 0.0

    @property
    def requests(self):
        return len(self.queue) + len(self.prefilling) + len(self.decoding)

    def cached(self, job):
        if not job.blocks:
            return 0
        known = next((n for n, block in enumerate(job.blocks) if block not in self._cache), None)
        return min(BLOCK_TOKENS * (len(job.blocks) if known is None else known), job.prompt - 1)

    def take(self, job):
        job.rank = self
        self._book(job, 1)
        if self.role != "decode":
            job.prefilled = job.cached = self.cached(job)
            self.backlog += job.prompt - job.cached
            self._remember(job.blocks)
        self.queue.append(job)
        if not self._stepping:
            self._begin()

    def drop(self, job):
        """Ends a job, whether it is queued, prefilling or decoding."""
        job.rank = None
        self._book(job, -1)
        if job in self.decoding:
            self.decoding.remove(job)
            self.used -= job.prompt + len(self._gaps) - job.first_step
            return
        if self.role != "decode":
            self.backlog -= job.prompt - job.cached
        if job in self.prefilling:
            self.prefilling.remove(job)
            self.used -= job.prompt
        else:
            self.queue.remove(job)

    def tokens_of(self, job):
        return len(self._gaps) - job.first_step + 1 if job in self.decoding else 0

    def _book(self, job, change):
        """A prefix that requests share is tracked once."""
        self.tracked += change * job.prompt
        for block in job.blocks[:-1]:
            self.tracked -= change * BLOCK_TOKENS * (self._shared[block] > (change < 0))
            self._shared[block] += change

    def _remember(self, blocks):
        for block in reversed(blocks):
            self._cache[block] = self._cache.pop(block, None)
        while len(self._cache) * BLOCK_TOKENS > self.engine.kv_tokens:
            self._cache.popitem(last=False)

    def _begin(self):
        engine = self.engine
        budget = engine.batch_tokens - len(self.decoding)
        left = budget - sum(job.prompt - job.prefilled for job in self.prefilling)
        while self.queue and left > 0 and self._fits(self.queue[0]):
            self.prefilling.append(job := self.queue.popleft())
            self.used += job.prompt
            left -= job.prompt - job.prefilled
        tokens = before = 0
        for job in self.prefilling:
            chunk = min(job.prompt - job.prefilled, budget - tokens)
            tokens, before = tokens + chunk, before + chunk * job.prefilled
            job.prefilled += chunk
        seconds = engine.prefill(tokens, before / tokens) if tokens else 0.0
        if self.role != "prefill":
            batch = len(self.decoding) + len(self.prefilling)
            seconds += engine.decode(batch, min(self.used, engine.kv_tokens))
        self._stepping = bool(self.prefilling or self.decoding)
        if self._stepping:
            self._clock.at(
                self._clock.now + max(seconds * engine.slowness, engine.pause), self._end
            )

    def _fits(self, job):
        running = len(self.prefilling) + len(self.decoding)
        room = self.used + job.prompt <= 0.95 * self.engine.kv_tokens
        return running < self.engine.sequences and (room or not running)

    def _end(self):
        now = self._clock.now
        self._gaps.append(now - self._stepped_at)
        self._stepped_at = now
        if self.decoding:
            self.last_gap = self._gaps[-1]
            self.used += len(self.decoding)
        for job in self._due.pop(len(self._gaps), ()):
            if job.rank is self:
                self._flush(job)
        for job in [job for job in self.prefilling if job.prefilled == job.prompt]:
            if self.role == "prefill":
                self.drop(job)
                self._events.prefilled(job)
            else:
                self._start_answer(job)
        self._begin()

    def _start_answer(self, job):
        self.prefilling.remove(job)
        self.decoding.add(job)
        if self.role != "decode":
            self.backlog -= job.prompt - job.cached
        job.first_step = job.flushed = len(self._gaps)
        self._events.first_token(job)
        self._flush(job)

    def _flush(self, job):
        """A frontend counts an answer's gaps when it ends, and every `FLUSH_TOKENS` before."""
        self._events.gaps(job, self._gaps[job.flushed :])
        job.flushed, last = len(self._gaps), job.first_step + job.output - 1
        if job.flushed == last:
            self.drop(job)
            self._events.done(job)
        else:
            self._due[min(job.flushed + FLUSH_TOKENS, last)].append(job)
