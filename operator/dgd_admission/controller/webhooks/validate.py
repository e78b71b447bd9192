"""The validating webhook's answer to a write of a DGD.

It plans the graph before and after the write, and denies only the errors that the write adds. So a
graph that is already broken can still be scaled, fixed or deleted. Policies are reviewed in the
same way, so it does not matter whether a DGD or its policy is applied first.
"""

from functools import partial

from dgd_admission.admission.findings import new_errors
from dgd_admission.api.names import Json
from dgd_admission.companion.mutation import without_replicas
from dgd_admission.controller.context import Context
from dgd_admission.controller.runtime.tasks import off_loop_if_large
from dgd_admission.controller.webhooks.announce import announcements, unprotected_by_audit
from dgd_admission.controller.webhooks.load import lowered
from dgd_admission.controller.webhooks.neighbours import dropped_by_others
from dgd_admission.controller.webhooks.preview import AdmissionResponse, Preview, Previewer
from dgd_admission.controller.webhooks.scaling import scaling_warnings


async def review_graph(ctx: Context, old: Json | None, new: Json) -> AdmissionResponse:
    edited = old is not None and _unscaled(old) != _unscaled(new)
    scaling = await scaling_warnings(ctx, old, new) if old else []
    if old and not edited and old.get("spec") != new.get("spec"):
        # Autoscalers write often, and no rule depends on the replicas.
        return AdmissionResponse(warnings=scaling)
    judge = await Previewer.of(ctx, new, old)
    after = await off_loop_if_large(new, partial(judge.preview, new, judge.policies))
    verdict = await off_loop_if_large(new, partial(_graph_effect, judge, after, old, new, edited))
    if after.decision and not verdict.denials and (edited or not old):
        verdict.warnings[:0] = await dropped_by_others(ctx, after.decision.wanted.graph)
    verdict.warnings += scaling
    return verdict


def _graph_effect(
    judge: Previewer, after: Preview, old: Json | None, new: Json, edited: bool
) -> AdmissionResponse:
    errors = new_errors((), after.findings)
    compares = old and (errors or (edited and judge.has_pods))
    before = judge.preview(old, judge.policies) if old and compares else None
    if errors := new_errors(before.findings if before else (), errors):
        return AdmissionResponse([str(error) for error in errors])
    verdict = AdmissionResponse(warnings=[*map(str, after.findings), *after.audit])
    earlier = before.decision if before else None
    if after.decision and (edited or not old):
        verdict.warnings[:0] = announcements(after.decision, earlier, own_values=True)
    if after.decision and (earlier or not old):
        verdict.warnings[:0] = unprotected_by_audit(after.decision, earlier)
    if after.decision and earlier:
        verdict.lowered += lowered(new, earlier, after.decision)
    return verdict


def _unscaled(dgd: Json) -> list[object]:
    """Returns the parts of a DGD that can restart a pod or change a finding."""
    return [without_replicas(dgd), *map(dgd["metadata"].get, ("labels", "annotations"))]
