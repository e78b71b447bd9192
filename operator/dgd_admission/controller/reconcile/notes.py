"""What a pass notes in a DGD's annotations, for later passes and other leaders."""

from collections.abc import Mapping

from dgd_admission.admission.decision import Decision
from dgd_admission.admission.router_file import sized_ttft
from dgd_admission.admission.tuned import tuned_for
from dgd_admission.api.meta import annotations_of, key_of
from dgd_admission.api.names import (
    PREFILL_RATE_ANNOTATION,
    TUNED_ANNOTATION,
    TUNED_FOR_ANNOTATION,
    Json,
)
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.controller.context import Context


async def write_notes(
    ctx: Context, dgd: Json, decision: Decision, more: Mapping[str, str | None] = {}
) -> None:
    """No pod depends on this write, so one that is refused waits for the next pass."""
    has, plan = annotations_of(dgd), decision.wanted
    notes: dict[str, str | None] = dict(more)
    settled = decision.readiness.reason.ready and not plan.tuning_audited
    unclaimed = TUNED_ANNOTATION in has and TUNED_FOR_ANNOTATION not in has
    if unclaimed and settled:
        notes[TUNED_FOR_ANNOTATION] = tuned_for(plan.graph, plan.policies)
    measured = PREFILL_RATE_ANNOTATION in has
    if measured and settled and not sized_ttft(plan.tuning_policy, plan.graph):
        notes[PREFILL_RATE_ANNOTATION] = None  # Nobody keeps it current any more.
    if all(has.get(name) == text for name, text in notes.items()):
        return
    metadata = {"resourceVersion": dgd["metadata"]["resourceVersion"], "annotations": notes}
    try:
        await ctx.api.patch(DGD, *key_of(dgd), {"metadata": metadata})
    except ApiError as error:
        if not (error.conflict or error.not_found or error.refused or error.webhook_down):
            raise
