"""Leader election with a Lease, timed as client-go times it.

Only local, monotonic clocks count. The leader stops writing `RENEW_DEADLINE` after it *began* its
last successful renewal. Another replica starts `DURATION` after it *saw* that renewal, so the two
are apart by at least `DURATION - RENEW_DEADLINE`.
"""

import asyncio
import logging
import socket
import time
import uuid
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from typing import Any

from dgd_admission.api.meta import Key
from dgd_admission.api.names import Json
from dgd_admission.clients.kube.api import Api, ApiError
from dgd_admission.clients.kube.kinds import LEASE
from dgd_admission.controller.runtime.health import LoopHealth
from dgd_admission.controller.runtime.tasks import race

log = logging.getLogger(__name__)

DURATION = 15
RENEW_DEADLINE = 10
RETRY = 2
_ATTEMPT_TIMEOUT = 4


class Election:
    def __init__(
        self, api: Api, key: Key, health: LoopHealth, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self._api, self._key, self._health, self._clock = api, key, health, clock
        self._seen: Json = {}
        self._seen_at = clock()
        self._deadline = float("-inf")
        self._term = 0
        self._renewed = asyncio.Event()

    def is_leader(self) -> bool:
        """Compares with the clock, so a frozen process knows on waking that it no longer leads."""
        return self._clock() < self._deadline

    async def run(self) -> None:
        while True:
            try:
                async with asyncio.timeout(_ATTEMPT_TIMEOUT):
                    await self.attempt()
            except (ApiError, TimeoutError) as error:
                self._health.outage()
                log.warning("could not reach the Lease: %s", str(error) or "no answer")
            expires_in = self._seen_at + DURATION - self._clock()
            await asyncio.sleep(expires_in if 0 < expires_in < RETRY else RETRY)

    async def lead(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Runs `work` from the start each time this replica becomes the leader."""
        while True:
            while not self.is_leader():
                self._renewed.clear()
                await self._renewed.wait()
            log.info("leading", extra={"identity": self.identity})
            await race(work(), self._end_of_term(self._term))
            log.warning("no longer leading", extra={"identity": self.identity})

    async def attempt(self) -> None:
        """Renews the Lease, takes it if it is free, or records its holder."""
        lease = await self._api.get(LEASE, *self._key)
        spec = lease.get("spec", {}) if lease else {}
        # A Lease that was deleted may still have a holder who has not noticed.
        if lease and spec != self._seen:
            self._seen, self._seen_at = spec, self._clock()
        holder = self._seen.get("holderIdentity")
        if holder and holder != self.identity:
            self._deadline = float("-inf")
            if self._clock() < self._seen_at + DURATION:
                return
        started, now = self._clock(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        claim: Json = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": DURATION,
            "renewTime": now,
        }
        if holder != self.identity:
            claim |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        if await self._write(lease, claim):
            self._term += not self.is_leader()
            self._deadline = started + RENEW_DEADLINE
            self._renewed.set()

    async def resign(self) -> None:
        """Releases the Lease at once. Call this only after the leader's work has stopped."""
        if self._seen.get("holderIdentity") != self.identity:
            return
        self._deadline = float("-inf")
        try:
            async with asyncio.timeout(_ATTEMPT_TIMEOUT):
                lease = await self._api.get(LEASE, *self._key)
                if lease and lease["spec"].get("holderIdentity") == self.identity:
                    await self._write(lease, {"holderIdentity": None})
        except (ApiError, TimeoutError):
            log.warning("could not release the Lease; it expires in %d s", DURATION)

    async def _write(self, lease: Json | None, spec: Json) -> bool:
        """Writes the Lease, and returns False if another replica wrote first."""
        try:
            if lease:
                version = {"resourceVersion": lease["metadata"]["resourceVersion"]}
                lease = await self._api.patch(
                    LEASE, *self._key, {"metadata": version, "spec": spec}
                )
            else:
                lease = await self._api.create(LEASE.new(self._key, spec=spec))
        except ApiError as error:
            if not error.conflict:
                raise
            return False
        self._seen, self._seen_at = lease["spec"], self._clock()
        return True

    async def _end_of_term(self, term: int) -> None:
        while self.is_leader() and term == self._term:
            await asyncio.sleep(min(self._deadline - self._clock(), 0.5))
