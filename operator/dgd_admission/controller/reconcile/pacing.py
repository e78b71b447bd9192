"""Defers a decision until changes have stopped arriving and the graph has a rollout slot."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from dgd_admission.admission.decision import Decision, Deferral
from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import Json
from dgd_admission.api.reasons import ReadyReason
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.controller.context import Context
from dgd_admission.controller.memory.rollout_slots import RolloutQueue, lost_policy_queue, queue_of
from dgd_admission.controller.memory.timers import GraphMemory
from dgd_admission.controller.runtime.tasks import off_loop_if_large

D = TypeVar("D", bound=Decision)

_FIRST_IN_QUEUE_SECONDS = 5.0
_IN_QUEUE_SECONDS = 300.0
"""A graph further back is woken when it reaches the front, so it can poll slowly."""
_FAILED = (ReadyReason.ROLLOUT_HALTED, ReadyReason.PODS_FAILING)
"""While a graph with a slot has one of these reasons, no other graph gets a slot in its queue."""


async def paced(
    ctx: Context, dgd: Json, decide: Callable[[Deferral], D], expects_policy: bool = False
) -> tuple[D, float | None]:
    """Returns the decision to carry out now, and the seconds until a deferred one is retried.

    `expects_policy`: the graph has no pods and no policy yet, but the same apply may bring a
    policy.
    """
    decision = await off_loop_if_large(dgd, partial(decide, Deferral.NOTHING))
    wait = ctx.memory(dgd).settling.remaining(decision.goal, ctx.steady(), bool(decision.lost))
    settling = wait and (decision.restarts or decision.changing or expects_policy)
    queue = None if settling else _claim_slots(ctx, dgd, decision)
    first = ctx.slots.wait(key_of(dgd), queue)
    if not (settling or queue):
        return decision, None
    if queue:
        wait = _FIRST_IN_QUEUE_SECONDS if first else _IN_QUEUE_SECONDS
    deferral = Deferral.LIMITS if queue else Deferral.RESTARTS
    return await off_loop_if_large(dgd, partial(decide, deferral)), wait


def settle_slots(ctx: Context, graph: Key, decision: Decision, changing: bool) -> None:
    """Keeps the graph's rollout slots while a change is on its way to the pods, then frees them."""
    if not changing:
        ctx.slots.release(graph)
    elif not ctx.slots.holds(graph):
        policy = decision.wanted.policy
        queues = queue_of(graph, policy), None if policy else lost_policy_queue()
        ctx.slots.take(graph, filter(None, queues))


def _claim_slots(ctx: Context, dgd: Json, decision: Decision) -> RolloutQueue | None:
    """Takes a slot in every queue that the change needs, or else returns a queue to wait in."""
    graph = key_of(dgd)
    queues = {queue_of(graph, policy) for policy in decision.changing.values()}
    if _is_leaving_cluster_policy(ctx.memory(dgd), decision):
        queues.add(lost_policy_queue())
    needed = sorted(filter(None, queues))
    if closed := next((queue for queue in needed if not _has_free_slot(ctx, graph, queue)), None):
        return closed
    ctx.slots.take(graph, needed)
    return None


def _is_leaving_cluster_policy(memory: GraphMemory, decision: Decision) -> bool:
    """Whether the pending change is the loss of a cluster policy. A new leader has to guess."""
    targeted = any(not policy.ref.namespace for policy in decision.wanted.policies)
    if targeted or not decision.changing:
        memory.had_cluster_policy = targeted
        return False
    known = memory.had_cluster_policy
    return bool(decision.lost or not decision.wanted.policies) if known is None else known


def _has_free_slot(ctx: Context, graph: Key, queue: RolloutQueue) -> bool:
    holders = ctx.slots.holders(queue)
    if graph in holders:
        return True
    reasons = (each.readiness.reason for each in map(ctx.results.get, holders) if each)
    if len(holders) >= queue.concurrency or any(reason in _FAILED for reason in reasons):
        return False
    # After an operator restart, a graph that has not been reconciled yet may be mid-rollout.
    unseen = (
        ctx.cache.get(DGD, other)
        for other in ctx.cache.keys(DGD)
        if queue.owner.namespace in ("", other.namespace)
        and other != graph
        and not ctx.results.get(other)
    )
    return all(dgd["metadata"].get("deletionTimestamp") for dgd in unseen if dgd)
