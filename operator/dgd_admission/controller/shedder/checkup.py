"""Asks a graph's silent workers for their health, in the background so that no tick waits."""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import NamedTuple

from yarl import URL

from dgd_admission.clients.frontend import FrontendClient, FrontendError
from dgd_admission.shedding import unresponsive
from dgd_admission.shedding.unresponsive import Activity, CheckResult, Liveness


class CheckedWorker(NamedTuple):
    pod: str
    container: str
    """The ID of the container that registered, which changes at each restart."""
    url: URL
    """The URL of the worker's system port."""
    instances: tuple[str, ...]
    ready: bool = True


class Checkup:
    def __init__(self, client: FrontendClient) -> None:
        self._client = client
        self._vitals: dict[tuple[str, str, URL], Liveness] = {}
        self._asking: dict[tuple[str, str, URL], asyncio.Task[CheckResult]] = {}

    @property
    def vitals(self) -> dict[str, Liveness]:
        """By pod."""
        return {pod: vitals for (pod, *_), vitals in self._vitals.items()}

    def close(self) -> None:
        for task in self._asking.values():
            task.cancel()

    def tick(self, workers: Iterable[CheckedWorker], seen: Activity, now: float) -> None:
        before, self._vitals = self._vitals, {}
        for worker in workers:
            key = worker.pod, worker.container, worker.url
            vitals = before.get(key, Liveness())
            # An unready pod gets no requests, but a frozen pod is reported until it recovers.
            if not (worker.ready or vitals.misses):
                continue
            done = key in self._asking and self._asking[key].done()
            answer = self._asking.pop(key).result() if done else None
            self._vitals[key] = unresponsive.step(vitals, worker.instances, seen, answer, now)
            if key not in self._asking and self._vitals[key].is_due(seen, now):
                has_load = any(each in seen.backlogs for each in worker.instances)
                count = has_load or vitals.busy_since is not None
                self._asking[key] = asyncio.create_task(self._ask(worker.url, count))
        for key in self._asking.keys() - self._vitals.keys():
            self._asking.pop(key).cancel()

    async def _ask(self, url: URL, count_requests: bool) -> CheckResult:
        answer = await self._client.health(url)
        if answer == CheckResult.IDLE and count_requests:
            # A busy Python interpreter can delay the metrics, so their absence proves nothing.
            with contextlib.suppress(FrontendError):
                return CheckResult.BUSY if await self._client.running(url) else answer
        return answer
