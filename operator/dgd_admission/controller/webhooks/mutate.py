"""The mutating webhook's response to a write of a DGD."""

from dgd_admission.admission.choose import Ranked
from dgd_admission.admission.neighbours import NO_NEIGHBOURS, VisibleNeighbours
from dgd_admission.api.names import Json
from dgd_admission.clients.kube.wire import too_deep
from dgd_admission.companion.conversion import with_owner
from dgd_admission.companion.mutation import mutated
from dgd_admission.controller.webhooks.preview import AdmissionResponse
from dgd_admission.graph.model import ConfigMaps, GraphError
from dgd_admission.injection.record import read_record

_EDITED = (("spec",), ("metadata", "annotations"), ("metadata", "managedFields"))


def mutate(
    request: Json,
    policies: Ranked,
    config_maps: ConfigMaps | None = None,
    found: VisibleNeighbours = NO_NEIGHBOURS,
) -> AdmissionResponse:
    """Has no side effect, so a dry run gets the same response."""
    new, old = request["object"], request.get("oldObject")
    writer = (request.get("options") or {}).get("fieldManager")
    try:
        if too_deep(new):
            raise GraphError((), "it is nested too deeply")
        result = with_owner(mutated(old, new, policies, writer, config_maps, found))
    except GraphError as error:
        if old and read_record(old):
            return AdmissionResponse([f"the injected limits cannot be kept in this DGD: {error}"])
        # NVIDIA's operator may know the shape. The validating webhook warns.
        return AdmissionResponse()
    return AdmissionResponse(patch=_patch(new, result))


def _patch(before: Json, after: Json) -> list[Json]:
    patch: list[Json] = []
    for *parents, field in _EDITED:
        old, new = (obj[parents[0]] if parents else obj for obj in (before, after))
        path = "/".join(("", *parents, field))
        if field not in new and old.get(field):
            patch.append({"op": "remove", "path": path})
        elif field in new and new[field] != old.get(field):
            patch.append({"op": "add", "path": path, "value": new[field]})
    return patch
