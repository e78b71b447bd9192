"""The leader's loop that runs a task for each `Live` graph, and reports to the graphs' policies."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple, TypeAlias

from dgd_admission.api.live_status import LiveModel
from dgd_admission.api.meta import Key
from dgd_admission.api.policy import Policy, PolicyRef
from dgd_admission.api.tuning_status import MAX_REPORTS, GraphAdvice, TuningReason, TuningStatus
from dgd_admission.clients.frontend import FrontendClient
from dgd_admission.clients.kube.kinds import DGD, policy_kind
from dgd_admission.controller.context import Context
from dgd_admission.controller.memory.results import GraphResult
from dgd_admission.controller.reconcile.policy import stored_graph_advice
from dgd_admission.controller.shedder import metrics, pods
from dgd_admission.controller.shedder.counters import COUNTERS
from dgd_admission.controller.shedder.graph import TICK_SECONDS
from dgd_admission.controller.shedder.task import GraphTask, restore_frontends
from dgd_admission.shedding import protection, status_writes
from dgd_admission.shedding.report import (
    LoopSnapshot,
    advice_of,
    conclusion,
    failing,
    refused_classes,
)
from dgd_admission.shedding.setup import Setup

log = logging.getLogger(__name__)

_REOPEN_SECONDS = 1.5
"""The longest that a frontend may delay the handover of the Lease."""

_Seen: TypeAlias = tuple[Key, Setup, LoopSnapshot]


class _Report(NamedTuple):
    gist: object
    """A summary of the report. Any change of the summary is written to the status at once."""
    graphs: Mapping[Key, GraphAdvice]
    """The advice for every graph, including the graphs for which the status has no room."""
    status: TuningStatus
    at: float
    next_check: float


async def run(ctx: Context) -> None:
    async with FrontendClient() as client:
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
    def __init__(self, ctx: Context, client: FrontendClient) -> None:
        self.graphs: dict[Key, GraphTask] = {}
        self._ctx, self._client = ctx, client
        self._tasks: dict[Key, asyncio.Task[None]] = {}
        """By graph, its `Live` loop, or else the task that restores its frontends' thresholds."""
        self._seen: set[Key] = set()
        self._stored: dict[PolicyRef, dict[Key, tuple[LiveModel, ...]]] = {}
        self._reported: dict[PolicyRef, _Report] = {}

    async def follow(self) -> None:
        for key in [key for key, task in self._tasks.items() if task.done()]:
            self._tasks.pop(key).result()
        results = self._ctx.results.all()
        for key in self._seen - results.keys():
            self._seen.discard(key)
            await self._end(key)
        for key, result in results.items():
            if result.live and key in self.graphs:
                self.graphs[key].setup = result.live
            elif result.live:
                await self._end(key)
                known = self._as_stored(result.live.policy).pop(key, ())
                self.graphs[key] = GraphTask(self._ctx, self._client, key, result.live, known)
                self._tasks[key] = asyncio.create_task(self.graphs[key].run())
            elif (key in self._seen and key not in self.graphs) or self._may_be_live(result):
                continue
            else:
                # A graph that is new to this leader may also have left Live, unnoticed.
                await self._end(key)
                if any(pods.changed_frontends(self._ctx, key)):
                    self._tasks[key] = asyncio.create_task(
                        restore_frontends(self._ctx, self._client, key)
                    )
            self._seen.add(key)

    def report(self) -> None:
        ctx, by_policy = self._ctx, defaultdict[PolicyRef, list[GraphTask]](list)
        for graph in self.graphs.values():
            by_policy[graph.setup.policy.ref].append(graph)
        policies = map(ctx.cache.policy, ctx.cache.policy_keys())
        live = {p.ref: p for p in policies if p and (p.live or p.ref in by_policy)}
        for ref in self._reported.keys() - live.keys():
            self._stored.pop(ref, None)
            del self._reported[ref], ctx.results.live_advice[ref]
        for ref, policy in live.items():
            graphs = by_policy[ref]
            if all(graph.situation and _is_current(graph.setup, policy) for graph in graphs):
                self._report(policy, graphs)

    async def stop(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        now = time.monotonic()
        reopening = (graph.shedder.reopen(now) for graph in self.graphs.values())
        with suppress(TimeoutError):
            async with asyncio.timeout(_REOPEN_SECONDS):
                await asyncio.gather(*reopening, return_exceptions=True)

    async def _end(self, key: Key) -> None:
        if self.graphs.pop(key, None):
            self._ctx.results.live_demand.pop(key, None)
            COUNTERS.forget(key)
        if task := self._tasks.pop(key, None):
            task.cancel()
            await asyncio.wait([task])

    def _may_be_live(self, result: GraphResult) -> bool:
        """Whether `Live` may still apply. While a DGD or policy is unreadable, nothing changes."""
        policy, cache = result.tuning_policy, self._ctx.cache
        unread = any(cache.problem(policy_kind(p.ref), Key(*p.ref)) for p in result.policies)
        return unread or bool(policy and policy.live)

    def _as_stored(self, policy: Policy) -> dict[Key, tuple[LiveModel, ...]]:
        """Returns what the last leader had learned, read before our first report replaces it."""
        if policy.ref not in self._stored:
            stored = stored_graph_advice(self._ctx, policy)
            self._stored[policy.ref] = {key: graph.models for key, graph in stored.items()}
        return self._stored[policy.ref]

    def _report(self, policy: Policy, graphs: Sequence[GraphTask]) -> None:
        ctx, now = self._ctx, time.monotonic()
        before_us = self._as_stored(policy)
        if any(ctx.cache.get(DGD, key) and not ctx.results.get(key) for key in before_us):
            return  # This leader has not reconciled all of those graphs yet.
        seen = [(g.key, g.setup, g.situation) for g in graphs if g.situation]
        reasons = {key: _reason(setup, situation) for key, setup, situation in seen}
        first = min(reasons.values(), key=lambda reason: reason.precedence, default=None)
        troubled = {key: reason for key, reason in reasons.items() if reason.needs_attention}
        for key, reason in reasons.items():
            if before := ctx.results.protection.get(key):
                after = ctx.results.protection[key] = protection.step(before, reason, now)
                if after.protects != before.protects:
                    ctx.enqueue_graph(key)
        # A refused lower class changes the message and not the reason.
        refuses_lower = any(refused_classes(setup, each, highest=False) for _, setup, each in seen)
        gist = policy, first, troubled, refuses_lower, len(seen)
        last = self._reported.get(policy.ref)
        if last and gist == last.gist and now < last.next_check:
            return
        report = self._reported[policy.ref] = self._next_report(policy, seen, gist, now)
        if ctx.results.live_advice.get(policy.ref) != report.status:
            ctx.results.live_advice[policy.ref] = report.status
            ctx.enqueue_policy(Key(*policy.ref))

    def _next_report(
        self, policy: Policy, seen: Sequence[_Seen], gist: object, now: float
    ) -> _Report:
        """Returns a new report if it is worth a status write, and otherwise the last report."""
        last, date = self._reported.get(policy.ref), self._ctx.now()
        old = last.graphs if last else stored_graph_advice(self._ctx, policy)
        new = {
            key: _advice(key, setup, situation, date, now).named_for(policy.ref, key)
            for key, setup, situation in seen
        }
        changes = (
            status_writes.differs_significantly(old.get(key), graph) for key, graph in new.items()
        )
        if (
            last
            and gist == last.gist
            and now - last.at < status_writes.REFRESH_SECONDS
            and not any(changes)
        ):
            return last._replace(next_check=now + status_writes.COMPARE_SECONDS)
        new = {
            key: status_writes.reuse_if_unchanged(old.get(key), graph) for key, graph in new.items()
        }
        status = _status(list(new.values()))
        same = last and last.status == status
        pause = (
            status_writes.COMPARE_SECONDS if same else status_writes.pause_seconds(len(self.graphs))
        )
        return _Report(gist, new, status, now, now + pause)


def _is_current(setup: Setup, policy: Policy) -> bool:
    """Whether `setup` is of this generation. The stand-in for a removed objective has none."""
    return setup.policy.metadata == policy.metadata or not setup.policy.metadata.generation


def _reason(setup: Setup, situation: LoopSnapshot) -> TuningReason:
    try:
        return conclusion(setup, situation)[0]
    except Exception:  # `_advice` meets the same fault, and logs it.
        return TuningReason.LOOP_FAILING


def _advice(
    key: Key, setup: Setup, situation: LoopSnapshot, date: datetime, now: float
) -> GraphAdvice:
    """Returns a graph's advice, dated by the class whose last reading is the oldest."""
    read_at = max((state.sampled_at for state in situation.states.values()), default=-math.inf)
    ledgers = (ledger for health in situation.health.values() for ledger in health.ledgers.values())
    read_at = min([read_at, *(ledger.now for ledger in ledgers)])
    measured = date - timedelta(seconds=now - read_at) if math.isfinite(read_at) else None
    try:
        advice = advice_of(key.name, setup, situation)
        return advice.model_copy(
            update={"measured_at": measured and measured.replace(microsecond=0)}
        )
    except Exception as error:  # One graph's fault must not withhold the report of the others.
        log.exception("could not report", extra={"kind": DGD.kind, "object": str(key)})
        reason, message = failing("its report", type(error).__name__)
        return GraphAdvice(name=key.name, reason=reason, message=message)


def _status(graphs: Sequence[GraphAdvice]) -> TuningStatus:
    if not graphs:
        message = "no DGD takes its tuning from this policy, or another policy stays in force"
        return TuningStatus(reason=TuningReason.NOT_ENOUGH_DATA, message=message)
    ordered = sorted(graphs, key=lambda graph: (graph.reason.precedence, graph.name))
    return TuningStatus.of(ordered[:MAX_REPORTS]).model_copy(
        update={"live": status_writes.summary_of(graphs)}
    )
