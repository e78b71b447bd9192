"""Tells the reconciler when `Live` begins or ceases to protect a graph."""

from dgd_admission.api.meta import Key
from dgd_admission.api.tuning_status import TuningReason
from dgd_admission.controller.context import Context
from dgd_admission.shedding import protection


def note_conclusion(ctx: Context, graph: Key, reason: TuningReason, now: float) -> None:
    if before := ctx.results.protection.get(graph):
        after = ctx.results.protection[graph] = protection.step(before, reason, now)
        if after.protects != before.protects:
            ctx.enqueue_graph(graph)
