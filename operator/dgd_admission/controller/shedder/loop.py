"""The leader's task that keeps one task for each `Live` graph, and tells the policies of them."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Sequence

from dgd_admission.api.live_status import LiveModel
from dgd_admission.api.meta import Key
from dgd_admission.api.policy import Policy, PolicyRef
from dgd_admission.api.tuning_status import MAX_REPORTS, GraphAdvice, TuningReason, TuningStatus
from dgd_admission.clients.frontend import Frontends
from dgd_admission.clients.kube.kinds import DGD, policy_kind
from dgd_admission.controller.context import Context
from dgd_admission.controller.memory.results import GraphResult
from dgd_admission.controller.reconcile.policy import stored_advice
from dgd_admission.controller.shedder import metrics, pods
from dgd_admission.controller.shedder.graph import TICK_SECONDS
from dgd_admission.controller.shedder.protection import note_conclusion
from dgd_admission.controller.shedder.task import GraphTask, release
from dgd_admission.shedding.report import Situation, advice_of, conclusion, failing, refused_classes
from dgd_admission.shedding.setup import Setup

log = logging.getLogger(__name__)

REPORT_SECONDS = 60
"""How often figures and what was learned reach a status. A new reason reaches it at once."""


async def run(ctx: Context) -> None:
    async with Frontends() as client:
        shedders = _Shedders(ctx, client)
        metrics.COLLECTOR.graphs = shedders.graphs
        try:
            while True:
                await shedders.follow()
                shedders.report()
                await asyncio.sleep(TICK_SECONDS)
        finally:
            metrics.COLLECTOR.graphs = {}
            await shedders.stop()


class _Shedders:
    def __init__(self, ctx: Context, client: Frontends) -> None:
        self.graphs: dict[Key, GraphTask] = {}
        self._ctx, self._client = ctx, client
        self._tasks: dict[Key, asyncio.Task[None]] = {}
        """The loop of each of `graphs`, and the release of others."""
        self._looked_at: set[Key] = set()
        self._stored: dict[PolicyRef, dict[Key, tuple[LiveModel, ...]]] = {}
        self._reported: dict[PolicyRef, tuple[object, float, TuningStatus]] = {}

    async def follow(self) -> None:
        for key in [key for key, task in self._tasks.items() if task.done()]:
            self._tasks.pop(key).result()
        results = self._ctx.results.all()
        for key in self._looked_at - results.keys():
            self._looked_at.discard(key)
            await self._end(key)
        for key, result in results.items():
            if result.live and key in self.graphs:
                self.graphs[key].setup = result.live
            elif result.live:
                await self._end(key)
                known = self._known(result.live.policy, key)
                self.graphs[key] = GraphTask(self._ctx, self._client, key, result.live, known)
                self._tasks[key] = asyncio.create_task(self.graphs[key].run())
            elif (key in self._looked_at and key not in self.graphs) or self._may_be_live(result):
                continue
            else:
                # Also of a graph that we see for the first time: it may have left Live unseen.
                await self._end(key)
                if any(pods.changed_frontends(self._ctx, key)):
                    self._tasks[key] = asyncio.create_task(release(self._ctx, self._client, key))
            self._looked_at.add(key)

    def report(self) -> None:
        ctx, by_policy = self._ctx, defaultdict[PolicyRef, list[GraphTask]](list)
        for graph in self.graphs.values():
            by_policy[graph.setup.policy.ref].append(graph)
        policies = map(ctx.cache.policy, ctx.cache.policy_keys())
        live = {policy.ref: policy for policy in policies if policy and policy.live}
        for ref in self._reported.keys() - live.keys():
            self._stored.pop(ref, None)
            if ctx.results.advice.get(ref) is self._reported.pop(ref)[2]:
                del ctx.results.advice[ref]
        for ref, policy in live.items():
            graphs = by_policy[ref]
            if all(graph.situation and graph.setup.policy == policy for graph in graphs):
                self._report(policy, graphs)

    async def stop(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _end(self, key: Key) -> None:
        if self.graphs.pop(key, None):
            self._ctx.results.demand.pop(key, None)
        if task := self._tasks.pop(key, None):
            task.cancel()
            await asyncio.wait([task])

    def _may_be_live(self, result: GraphResult) -> bool:
        """While its DGD or a policy cannot be read, a graph goes on as it was."""
        policy, cache = result.tuning_policy, self._ctx.cache
        unread = any(cache.problem(policy_kind(p.ref), Key(*p.ref)) for p in result.policies)
        return unread or bool(policy and policy.live)

    def _known(self, policy: Policy, key: Key) -> tuple[LiveModel, ...]:
        return self._as_stored(policy).pop(key, ())

    def _as_stored(self, policy: Policy) -> dict[Key, tuple[LiveModel, ...]]:
        """What the last leader knew, read before our first report replaces it."""
        if policy.ref not in self._stored:
            advice = stored_advice(self._ctx, policy)
            graphs = advice.graphs if advice else ()
            self._stored[policy.ref] = {graph.key(policy.ref): graph.models for graph in graphs}
        return self._stored[policy.ref]

    def _report(self, policy: Policy, graphs: Sequence[GraphTask]) -> None:
        ctx, now = self._ctx, time.monotonic()
        before_us = self._as_stored(policy)
        if any(ctx.cache.get(DGD, key) and not ctx.results.get(key) for key in before_us):
            return  # The reconciler has not been round since this replica became the leader.
        seen = [(g.key, g.setup, g.situation) for g in graphs if g.situation]
        reasons = {key: _reason(setup, situation) for key, setup, situation in seen}
        for key, reason in reasons.items():
            note_conclusion(ctx, key, reason, now)
        first = min(reasons.values(), key=lambda reason: reason.precedence, default=None)
        # A refused lower class changes the message and not the reason.
        yields = any(refused_classes(setup, each, highest=False) for _, setup, each in seen)
        gist = policy, first, yields, len(seen)
        last, at, status = self._reported.get(policy.ref, (None, now, None))
        if status is None or gist != last or now - at >= REPORT_SECONDS:
            status = _status(
                [
                    _advice(k, setup, situation).named_for(policy.ref, k)
                    for k, setup, situation in seen
                ]
            )
            self._reported[policy.ref] = gist, now, status
        before, ctx.results.advice[policy.ref] = ctx.results.advice.get(policy.ref), status
        if before is not status and before != status:
            ctx.enqueue_policy(Key(*policy.ref))


def _reason(setup: Setup, situation: Situation) -> TuningReason:
    try:
        return conclusion(setup, situation)[0]
    except Exception:  # `_advice` meets the same fault, and logs it.
        return TuningReason.LOOP_FAILING


def _advice(key: Key, setup: Setup, situation: Situation) -> GraphAdvice:
    try:
        return advice_of(key.name, setup, situation)
    except Exception as error:  # One graph's fault must not withhold the report of the others.
        log.exception("could not report", extra={"kind": DGD.kind, "object": str(key)})
        reason, message = failing("its report", type(error).__name__)
        return GraphAdvice(name=key.name, reason=reason, message=message)


def _status(graphs: Sequence[GraphAdvice]) -> TuningStatus:
    if not graphs:
        message = "no DGD takes its tuning from this policy"
        return TuningStatus(reason=TuningReason.NOT_ENOUGH_DATA, message=message)
    ordered = sorted(graphs, key=lambda graph: (graph.reason.precedence, graph.name))
    return TuningStatus.of(ordered[:MAX_REPORTS])
