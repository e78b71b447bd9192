"""The annotations that a reconcile stores in a DGD, for later reconciles and other leaders."""

from collections.abc import Mapping

from dgd_admission.admission.decision import Decision
from dgd_admission.admission.router_file import sized_ttft
from dgd_admission.admission.tuned import tuned_for
from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import (
    PREFILL_RATE_ANNOTATION,
    TUNED_ANNOTATION,
    TUNED_FOR_ANNOTATION,
    Json,
)
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.controller.context import Context


async def update_annotations(
    ctx: Context, dgd: Json, decision: Decision, more: Mapping[str, str | None] = {}
) -> None:
    """No pod depends on this write, so a refused one is left for the next reconcile."""
    has, plan, wanted = annotations_of(dgd), decision.wanted, dict(more)
    if decision.readiness.reason.ready and not plan.tuning_audited:
        # Release 8e5ce48 did not record which policy the tuned limits belong to.
        if TUNED_ANNOTATION in has and TUNED_FOR_ANNOTATION not in has:
            wanted[TUNED_FOR_ANNOTATION] = tuned_for(plan.graph, plan.policies)
        if PREFILL_RATE_ANNOTATION in has and not sized_ttft(plan.tuning_policy, plan.graph):
            wanted[PREFILL_RATE_ANNOTATION] = None  # Nothing keeps the rate up to date any more.
    if all(has.get(name) == text for name, text in wanted.items()):
        return
    try:
        await ctx.annotate(dgd, wanted)
    except ApiError as error:
        if not (error.conflict or error.not_found or error.refused or error.webhook_down):
            raise
