"""When a decision may be carried out: once changes have settled, and in the graph's turn."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from dgd_admission.admission.decision import Decision, Hold
from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import Json
from dgd_admission.api.reasons import ReadyReason
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.controller.context import Context
from dgd_admission.controller.memory.turns import LEFT_CLUSTER_POLICY, Line, line_of
from dgd_admission.controller.runtime.tasks import off_loop_if_large

D = TypeVar("D", bound=Decision)

_FIRST_IN_LINE_SECONDS = 5.0
_IN_LINE_SECONDS = 300.0
"""The others are woken as they come to the front."""
_FAILED = (ReadyReason.ROLLOUT_HALTED, ReadyReason.PODS_FAILING)
"""A change that has done this to one graph goes to no other, however wide its line is."""


async def paced(
    ctx: Context, dgd: Json, decide: Callable[[Hold], D], expects_policy: bool = False
) -> tuple[D, float | None]:
    """The decision to carry out now, and the seconds until one that is held back may be.

    `expects_policy`: the graph has neither pods nor a policy, which may be next in the same apply.
    """
    decision = await off_loop_if_large(dgd, partial(decide, Hold.NOTHING))
    wait = ctx.memory(dgd).settling.remaining(decision.goal, ctx.steady(), bool(decision.lost))
    settling = wait and (decision.restarts or decision.changing or expects_policy)
    line = None if settling else _claim_turns(ctx, dgd, decision)
    first = ctx.turns.wait(key_of(dgd), line)
    if not (settling or line):
        return decision, None
    if line:
        wait = _FIRST_IN_LINE_SECONDS if first else _IN_LINE_SECONDS
    hold = Hold.LIMITS if line else Hold.RESTARTS
    return await off_loop_if_large(dgd, partial(decide, hold)), wait


def settle_turn(ctx: Context, graph: Key, decision: Decision, changing: bool) -> None:
    """Keep the graph's turn while a change is on its way to the pods, and no longer."""
    if not changing:
        ctx.turns.release(graph)
    elif not ctx.turns.holds(graph):
        policy = decision.wanted.policy
        lines = line_of(graph, policy), None if policy else LEFT_CLUSTER_POLICY
        ctx.turns.take(graph, filter(None, lines))


def _claim_turns(ctx: Context, dgd: Json, decision: Decision) -> Line | None:
    """Takes a turn with each policy whose change it needs, or else names a line to wait in."""
    graph, memory = key_of(dgd), ctx.memory(dgd)
    lines = {line_of(graph, policy) for policy in decision.changing.values()} - {None}
    if any(not policy.ref.namespace for policy in decision.wanted.policies):
        memory.under_cluster_policy = True
    elif not decision.changing:
        memory.under_cluster_policy = False
    elif memory.under_cluster_policy or (
        memory.under_cluster_policy is None and (decision.lost or not decision.wanted.policies)
    ):
        lines.add(LEFT_CLUSTER_POLICY)
    needed = sorted(filter(None, lines))
    if closed := next((line for line in needed if not _is_open(ctx, graph, line)), None):
        return closed
    ctx.turns.take(graph, needed)
    return None


def _is_open(ctx: Context, graph: Key, line: Line) -> bool:
    holders = ctx.turns.holders(line)
    if graph in holders:
        return True
    results = filter(None, map(ctx.results.get, holders))
    if len(holders) >= line.width or any(each.readiness.reason in _FAILED for each in results):
        return False
    # After a restart, a graph that has not been looked at yet may be in the middle of its turn.
    unseen = (
        ctx.cache.get(DGD, other)
        for other in ctx.cache.keys(DGD)
        if line.owner.namespace in ("", other.namespace)
        and other != graph
        and not ctx.results.get(other)
    )
    return all(dgd["metadata"].get("deletionTimestamp") for dgd in unseen if dgd)
