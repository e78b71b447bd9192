"""When a decision may be carried out: once changes have settled, and in the graph's turn."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from dgd_admission.admission.decision import Decision, Hold
from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import Json
from dgd_admission.api.policy import Policy
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.controller.context import Context
from dgd_admission.controller.memory.turns import needs_turn
from dgd_admission.controller.runtime.tasks import off_loop_if_large

D = TypeVar("D", bound=Decision)

_TURN_RETRY_SECONDS = 5.0


async def paced(
    ctx: Context, dgd: Json, decide: Callable[[Hold], D], expects_policy: bool = False
) -> tuple[D, float | None]:
    """The decision to carry out now, and the seconds until one that is held back may be.

    `expects_policy`: the graph has neither pods nor a policy, which may be next in the same apply.
    """
    decision = await off_loop_if_large(dgd, partial(decide, Hold.NOTHING))
    settling = ctx.memory(dgd).settling
    wait = settling.remaining(decision.goal, ctx.steady(), bool(decision.lost))
    if wait and (decision.restarts or decision.changing or expects_policy):
        hold = Hold.RESTARTS
    elif not all(_claim_turn(ctx, key_of(dgd), policy) for policy in decision.changing.values()):
        hold, wait = Hold.LIMITS, _TURN_RETRY_SECONDS
    else:
        return decision, None
    return await off_loop_if_large(dgd, partial(decide, hold)), wait


def settle_turn(ctx: Context, graph: Key, decision: Decision, changing: bool) -> None:
    """Keep the graph's turn while a change is on its way to the pods, and no longer."""
    if not changing:
        ctx.turns.release(graph)
    elif not ctx.turns.holds(graph):
        ctx.turns.take(graph, decision.wanted.policy)


def _claim_turn(ctx: Context, graph: Key, policy: Policy | None) -> bool:
    if not needs_turn(policy) or ctx.turns.holds(graph):
        return True
    if not ctx.turns.is_free(graph, policy):
        return False
    # After a restart, a graph that has not been looked at yet may be in the middle of its turn.
    stored = ctx.cache.in_namespace(DGD, graph.namespace)
    others = (key_of(dgd) for dgd in stored if not dgd["metadata"].get("deletionTimestamp"))
    if any(other != graph and not ctx.results.get(other) for other in others):
        return False
    ctx.turns.take(graph, policy)
    return True
