"""A level-triggered work queue: a key only asks for its object to be reconciled again."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable

from dgd_admission.api.meta import Key
from dgd_admission.clients.kube.api import ApiError, NotLeaderError
from dgd_admission.controller.runtime import metrics
from dgd_admission.controller.runtime.health import LoopHealth
from dgd_admission.controller.runtime.tasks import race

log = logging.getLogger(__name__)

Reconciler = Callable[[Key], Awaitable[float | None]]
"""Returns the seconds until the key should be reconciled again, or None."""

FIRST_RETRY = 0.25
LAST_RETRY = 60.0
RECONCILE_TIMEOUT = 60.0
_LONGEST_REST = 3.0


class WorkQueue:
    """Duplicates of a waiting key collapse into one, and no key is reconciled twice at once."""

    def __init__(self, name: str, health: LoopHealth, workers: int, pause: float = 0) -> None:
        """After a reconcile, its key rests `pause` times as long as the reconcile took."""
        self._name, self._health, self._workers, self._pause = name, health, workers, pause
        self._order: asyncio.Queue[Key] | None = None
        self._due: set[Key] = set()
        self._active: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._retries: dict[Key, float] = {}
        self._unseen: set[Key] = set()
        self.caught_up = asyncio.Event()
        """Set once every key that `run` began with has been reconciled."""
        metrics.QUEUE_DEPTH.labels(name).set_function(lambda: len(self._due | self._active))

    def add(self, key: Key) -> None:
        """Enqueues a key if the queue is running. A new leader reconciles every key anyway."""
        if self._order is None or key in self._due:
            return
        self._due.add(key)
        if key not in self._active:
            self._order.put_nowait(key)

    async def run(self, reconcile: Reconciler, keys: Iterable[Key]) -> None:
        self._order = order = asyncio.Queue[Key]()
        for key in keys:
            self.add(key)
        self._unseen = set(self._due)
        if not self._unseen:
            self.caught_up.set()
        try:
            await race(*(self._work(order, reconcile, n) for n in range(self._workers)))
        finally:
            self._order = None
            self.caught_up.clear()
            for timer in self._timers.values():
                timer.cancel()
            for state in (self._due, self._active, self._timers, self._retries):
                state.clear()

    async def _work(self, order: asyncio.Queue[Key], reconcile: Reconciler, number: int) -> None:
        loop, worker = asyncio.get_running_loop(), f"{self._name} worker {number}"
        while True:
            key = await order.get()
            self._due.remove(key)
            self._active.add(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            self._health.beat(worker)
            started = loop.time()
            try:
                delay = await self._reconcile(reconcile, key)
            finally:
                self._health.rest(worker)
            if delay is not None:
                self._timers[key] = loop.call_later(delay, self.add, key)
            rest = min(self._pause * (loop.time() - started), _LONGEST_REST)
            loop.call_later(rest, self._release, order, key)
            self._unseen.discard(key)
            if not self._unseen:
                self.caught_up.set()
            # A reconcile that writes nothing never yields, and webhooks share this thread.
            await asyncio.sleep(0)

    def _release(self, order: asyncio.Queue[Key], key: Key) -> None:
        if order is self._order:
            self._active.remove(key)
            if key in self._due:
                order.put_nowait(key)

    async def _reconcile(self, reconcile: Reconciler, key: Key) -> float | None:
        started, result = time.monotonic(), "error"
        where = {"queue": self._name, "object": str(key)}
        try:
            async with asyncio.timeout(RECONCILE_TIMEOUT):
                delay = await reconcile(key)
        except (ApiError, NotLeaderError) as error:
            log.warning("the reconcile failed and will be repeated: %s", error, extra=where)
        except Exception:
            log.exception("the reconcile crashed and will be repeated", extra=where)
        else:
            result = "success"
            self._retries.pop(key, None)
            return delay
        finally:
            metrics.RECONCILES.labels(self._name, result).inc()
            metrics.RECONCILE_SECONDS.labels(self._name).observe(time.monotonic() - started)
        self._retries[key] = min(2 * self._retries.get(key, FIRST_RETRY / 2), LAST_RETRY)
        return self._retries[key]
