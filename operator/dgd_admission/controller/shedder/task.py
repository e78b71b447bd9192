"""One graph's task: it ticks while the graph is under `Live`, and then restores the frontends."""

import asyncio
import logging
import math
import time
import zlib
from collections.abc import Iterable
from functools import partial

from dgd_admission.api.live_status import LiveModel
from dgd_admission.api.meta import Key
from dgd_admission.api.reasons import ReadyReason
from dgd_admission.clients.frontend import FrontendClient, FrontendError
from dgd_admission.clients.kube.errors import NotLeaderError
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile.ownership import pods_of
from dgd_admission.controller.shedder import pods
from dgd_admission.controller.shedder.checkup import Checkup
from dgd_admission.controller.shedder.counters import COUNTERS
from dgd_admission.controller.shedder.graph import TICK_SECONDS, GraphShedder, TickInputs
from dgd_admission.controller.shedder.link import restore_thresholds
from dgd_admission.controller.shedder.rate import RateKeeper
from dgd_admission.controller.shedder.steering import FAILURE_SECONDS, FAILURES
from dgd_admission.shedding.report import LoopSnapshot, demand_of
from dgd_admission.shedding.setup import Setup
from dgd_admission.shedding.unresponsive import activity_of

log = logging.getLogger(__name__)

_TROUBLE_TICKS = 3
_TROUBLE_SECONDS = 15
"""A frontend is reported after `_TROUBLE_TICKS` failed ticks, until none fails for this long."""
_RESTORE_RETRY_SECONDS = 5


class GraphTask:
    def __init__(
        self,
        ctx: Context,
        client: FrontendClient,
        key: Key,
        setup: Setup,
        known: Iterable[LiveModel],
    ) -> None:
        self.key, self.setup = key, setup
        record, count = partial(pods.write_record, ctx, key), partial(COUNTERS.add, key)
        self.shedder = GraphShedder(client, record, known, count)
        self.situation: LoopSnapshot | None = None
        """The graph's state as of the last tick."""
        self.excused: set[str] = set()
        """Frontends from before `Live` that await replacement. Their errors are not reported."""
        self._ctx, self._client = ctx, client
        self._rate = RateKeeper(ctx, key)
        self._checkup = Checkup(client)
        self._troubles: dict[str, tuple[int, float, str]] = {}
        self._failures, self._failed_at, self._failure = 0, -math.inf, ""

    async def run(self) -> None:
        try:
            await self._run()
        finally:
            self.shedder.close()
            self._rate.close()
            self._checkup.close()

    async def _run(self) -> None:
        # Graphs take their ticks at different moments of the second.
        await asyncio.sleep(TICK_SECONDS * zlib.crc32(str(self.key).encode()) / 2**32)
        while True:
            now = time.monotonic()
            try:
                await self._tick(now)
            except NotLeaderError:
                raise
            except Exception as error:  # One graph's fault must not stop the others.
                self._failed(error, now)
            await asyncio.sleep(max(now + TICK_SECONDS - time.monotonic(), TICK_SECONDS / 10))

    def _failed(self, error: Exception, now: float) -> None:
        if now - self._failed_at >= FAILURE_SECONDS:
            where = {"kind": DGD.kind, "object": str(self.key)}
            log.error("could not shed", exc_info=error, extra=where)
            self._failures = 0
        self._failures, self._failed_at = self._failures + 1, now
        self._failure = type(error).__name__
        self._ctx.results.live_demand.pop(self.key, None)
        if failure := self._lasting_failure(now):
            states, health = dict(self.shedder.states), self.shedder.health
            self.situation = LoopSnapshot(states, {}, 0, False, now, health, failure)

    def _lasting_failure(self, now: float) -> str:
        lasts = self._failures >= FAILURES and now - self._failed_at < FAILURE_SECONDS
        return self._failure if lasts else ""

    async def _tick(self, now: float) -> None:
        ctx, setup = self._ctx, self.setup
        enforce = not (setup.audits or setup.obstacle)
        found = [] if setup.obstacle else pods_of(ctx, self.key)
        frontends = tuple(pods.frontends_of(found, setup))
        models = frozenset(pool.model for pool in setup.pools if pool.model)
        by_header = bool(setup.measuring and setup.measuring.by_header)
        sized_ttft = setup.measuring.ttft if setup.measuring else 0.0
        target = TickInputs(
            setup.objectives, frontends, setup.layout, enforce, models, by_header, sized_ttft
        )
        await self.shedder.tick(target, now)
        if not enforce:
            await _try_restore(ctx, self._client, self.key)
        serving = {frontend.name for frontend in frontends if frontend.serving}
        result, delay = ctx.results.get(self.key), self._delay() if enforce else ""
        self.excused = {f.name for f in frontends if f.original is None} if delay else set()
        seen = activity_of(self.shedder.pairs, len(frontends))
        self._checkup.tick(pods.workers_of(found, setup), seen, now)
        self.situation = LoopSnapshot(
            dict(self.shedder.states),
            self._lasting_troubles(serving - self.excused, now),
            len(serving),
            rolling_out=bool(result and result.readiness.reason in _CHANGING),
            now=now,
            health=self.shedder.health,
            failure=self._lasting_failure(now),
            workers=self._checkup.vitals,
            waiting=delay if self._is_unprepared() else "",
        )
        ctx.results.live_demand[self.key] = demand_of(setup, self.situation)
        if enforce and not self.situation.troubles:
            self._rate.tick(self.shedder.states, now)

    def _delay(self) -> str:
        """Explains what defers the replacement of the graph's frontends, if anything does."""
        result = self._ctx.results.get(self.key)
        reason = result.readiness.reason if result else None
        if self._ctx.slots.waits(self.key):
            reason = ReadyReason.WAITING_FOR_TURN
        if reason not in _DELAYS:
            return ""
        return f"Live starts once the frontends have been replaced, which waits {_DELAYS[reason]}"

    def _is_unprepared(self) -> bool:
        """Whether a frontend from before `Live` has its admin API closed, or no kv router."""
        untracked = any(health.signals.no_router_load for health in self.shedder.health.values())
        return untracked or not self.excused.isdisjoint(self.shedder.troubles)

    def _lasting_troubles(self, serving: set[str], now: float) -> dict[str, str]:
        for name, why in self.shedder.troubles.items():
            self._troubles[name] = (self._troubles.get(name, (0,))[0] + 1, now, why)
        self._troubles = {
            name: trouble
            for name, trouble in self._troubles.items()
            if name in serving and now - trouble[1] < _TROUBLE_SECONDS
        }
        return {n: why for n, (ticks, _, why) in self._troubles.items() if ticks >= _TROUBLE_TICKS}


_CHANGING = (ReadyReason.ROLLING_OUT, ReadyReason.WAITING_FOR_CHANGES)
_DELAYS: dict[ReadyReason | None, str] = {
    ReadyReason.WAITING_FOR_TURN: "for a rollout slot",
    ReadyReason.WAITING_FOR_ROLLOUT: "for the rollout of NVIDIA's operator",
    ReadyReason.SUSPENDED: "while a policy is suspended",
}


async def restore_frontends(ctx: Context, client: FrontendClient, key: Key) -> None:
    """Restores the original thresholds, and retries until every frontend of the graph has them."""
    while not await _try_restore(ctx, client, key):
        await asyncio.sleep(_RESTORE_RETRY_SECONDS)


async def _try_restore(ctx: Context, client: FrontendClient, key: Key) -> bool:
    done = True
    for frontend in list(pods.changed_frontends(ctx, key)):
        try:
            await restore_thresholds(client, frontend)
            await pods.write_record(ctx, key, frontend, None)
        except FrontendError as error:
            where = {"kind": DGD.kind, "object": str(key)}
            log.warning("%s still has Live's thresholds: %s", frontend.name, error, extra=where)
            done = False
    return done
