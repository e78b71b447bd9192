"""The running operator: the order in which its parts start and stop."""

import asyncio
import gc
import logging
import signal
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from typing import Any

from dgd_admission import __version__
from dgd_admission.api.meta import Key
from dgd_admission.clients.kube.api import Api, ApiError, NotLeaderError, connect
from dgd_admission.clients.kube.kinds import DGD, POD
from dgd_admission.controller.cache import watches
from dgd_admission.controller.cache.store import Cache
from dgd_admission.controller.context import Context, ModeStrategy
from dgd_admission.controller.reconcile import triggers
from dgd_admission.controller.reconcile.companion import Companion
from dgd_admission.controller.reconcile.drains import Drains
from dgd_admission.controller.reconcile.graph import reconcile_graph
from dgd_admission.controller.reconcile.metrics import POOLS
from dgd_admission.controller.reconcile.policy import reconcile_policy
from dgd_admission.controller.reconcile.standalone.sync import Standalone
from dgd_admission.controller.runtime import metrics, modes, server
from dgd_admission.controller.runtime.health import LoopHealth
from dgd_admission.controller.runtime.lease import Election
from dgd_admission.controller.runtime.queue import WorkQueue
from dgd_admission.controller.runtime.settings import OperatingMode, Settings, SetupError
from dgd_admission.controller.runtime.tasks import forever, race, wait_for
from dgd_admission.controller.shedder import loop as shedder
from dgd_admission.controller.tuner import loop as tuner
from dgd_admission.controller.webhooks.certificates import Certificates
from dgd_admission.controller.webhooks.review import Webhooks

log = logging.getLogger(__name__)

LeaderTask = Callable[[Context], Coroutine[Any, Any, None]]

DRAIN_SECONDS = 5
"""After SIGTERM the Service still sends requests here for a moment."""
_RETRY_SECONDS = 5
MODES: dict[OperatingMode, ModeStrategy] = {
    Standalone.name: Standalone(),
    Companion.name: Companion(),
}


async def upgrade_crds(ctx: Context) -> None:
    if ctx.mode.runs_pods:
        await modes.upgrade(ctx.api)


LEADER_TASKS: tuple[LeaderTask, ...] = (upgrade_crds, tuner.run, shedder.run)
"""Started when the Lease is won, again if they raise, and cancelled when it is lost."""


async def run(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT."""
    # The cache is large and has no cycles, so the garbage collector need not keep walking it.
    gc.freeze()
    gc.set_threshold(20_000)
    async with connect(settings.kubeconfig) as api:
        await Operator(api, settings).run()


class Operator:
    def __init__(self, api: Api, settings: Settings) -> None:
        self.health = health = LoopHealth()
        self.election = Election(api, Key(settings.namespace, settings.name), health)
        self.graphs = WorkQueue("graphs", health, workers=8)
        # Every reconcile of a graph enqueues its policies, which are costly with many graphs.
        self.policies = WorkQueue("policies", health, workers=2, pause=100)
        self.pods = WorkQueue("pods", health, workers=4)
        cache = Cache()
        self.ctx = Context(
            api=replace(api, may_write=self._may_write, observer=cache),
            cache=cache,
            settings=settings,
            mode=MODES[OperatingMode.COMPANION],
            enqueue_graph=self.graphs.add,
            enqueue_policy=self.policies.add,
            enqueue_pod=self.pods.add,
        )
        cache.listener = partial(triggers.on_change, self.ctx)
        # These two use the plain client, because they must write before there is a leader.
        self._install_crds = partial(modes.install, api, settings.mode)
        self.certificates = Certificates(api, settings, self.ctx.now)
        self.crd = modes.CrdWatch(api)
        self._leading_in: modes.CrdView | None = None
        self.synced = asyncio.Event()
        self.webhooks = Webhooks(self.ctx, self.synced, api)
        POOLS.results = lambda: self.ctx.results
        metrics.LEADER.set_function(self.election.is_leader)
        metrics.WATCH_AGE.set_function(lambda: max(health.watch_ages().values(), default=0))

    async def run(self) -> None:
        settings, loop = self.ctx.settings, asyncio.get_running_loop()
        terminated, interrupted = asyncio.Event(), asyncio.Event()
        loop.add_signal_handler(signal.SIGTERM, terminated.set)
        loop.add_signal_handler(signal.SIGINT, interrupted.set)
        probes = server.probes(self.unhealthy, self.unready)
        address, tls = settings.bind_address, self.certificates.context
        async with (
            server.listening(probes, address, settings.http_port),
            server.listening(self.webhooks.app(), address, settings.webhook_port, tls),
        ):
            try:
                await race(self._operate(terminated), interrupted.wait())
            finally:
                await self.election.resign()

    def _may_write(self) -> bool:
        """Only the leader writes, and only under the DGD CRD with which its reconciles began."""
        return self.election.is_leader() and self.crd.view == self._leading_in

    def unhealthy(self) -> list[str]:
        return [f"the {loop} has stalled" for loop in self.health.stalled()]

    def unready(self) -> list[str]:
        waits = {
            "the cluster has not been listed yet": not self.synced.is_set(),
            "there is no certificate yet": self.certificates.served is None,
            "shutting down": self.webhooks.draining,
            **{f"the {name} has gone silent": True for name in self.health.stale_watches()},
        }
        return [reason for reason, applies in waits.items() if applies]

    async def _operate(self, terminated: asyncio.Event) -> None:
        await race(self._prepare(), terminated.wait())
        if not terminated.is_set():
            followers = (self.certificates.run(), self.crd.run(), self._follow_mode())
            await race(*followers, self._campaign(terminated))

    async def _prepare(self) -> None:
        while True:
            try:
                return await self._install_crds()
            except ApiError as error:
                if 400 <= error.status < 500 and error.status != 429:
                    raise SetupError(f"cannot set up the CRDs: {error}") from error
                log.warning("waiting for the API server: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _campaign(self, terminated: asyncio.Event) -> None:
        await race(self.election.run(), self.election.lead(self._lead), terminated.wait())
        log.info("shutting down")
        self.webhooks.draining = True
        await self.election.resign()
        await asyncio.sleep(DRAIN_SECONDS)

    async def _follow_mode(self) -> None:
        """Refills the cache whenever the DGD CRD is replaced, or serves another version."""
        ctx = self.ctx
        while True:
            if (view := self.crd.view) is None:
                log.info("waiting for the CRD %s", modes.DGD_CRD)
                self.health.watch_beat("watch of the DGD CRD")
                await self.crd.change_from(None)
                self.health.rest("watch of the DGD CRD")
                continue
            log.info("running in %s mode", view.mode, extra={"dgdVersion": view.version})
            ctx.mode, ctx.api.dgd_version = MODES[view.mode], view.version
            ctx.cache.clear()
            metrics.INFO.clear()
            metrics.INFO.labels(__version__, view.mode).set(1)
            watching = watches.watch(
                ctx.api, ctx.cache, ctx.settings, view.mode, self.health, self.synced
            )
            await race(watching, self._until_change(view))

    async def _until_change(self, view: modes.CrdView) -> None:
        await self.crd.change_from(view)
        self.synced.clear()

    async def _lead(self) -> None:
        while True:
            await self.synced.wait()
            view = self._leading_in = self.crd.view
            if problem := modes.contradiction(self.ctx.settings.mode, self.ctx.mode.name):
                log.error("reconciling has stopped: %s", problem)
            try:
                await race(forever() if problem else self._work(), self.crd.change_from(view))
            finally:
                self.ctx.forget()

    async def _work(self) -> None:
        ctx = self.ctx

        async def policies() -> None:
            # A policy's status comes from its graphs' results, which a new leader does not have.
            await wait_for(self.graphs.caught_up, 60)
            await self.policies.run(partial(reconcile_policy, ctx), ctx.cache.policy_keys())

        graphs = self.graphs.run(partial(reconcile_graph, ctx), ctx.cache.keys(DGD))
        pods = self.pods.run(Drains(ctx).reconcile, ctx.cache.keys(POD))
        await race(graphs, pods, policies(), *(self._persist(task) for task in LEADER_TASKS))

    async def _persist(self, task: LeaderTask) -> None:
        while True:
            try:
                await task(self.ctx)
                await forever()
            except (ApiError, NotLeaderError) as error:
                log.warning("%s failed and will be repeated: %s", task.__name__, error)
            except Exception:
                log.exception("%s crashed and will be repeated", task.__name__)
            await asyncio.sleep(_RETRY_SECONDS)
