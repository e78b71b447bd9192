"""Finds what is harmless only while an operator runs, and how to remove each such leftover."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple

from dgd_admission.api.meta import annotations_of, key_of
from dgd_admission.api.names import DRAIN_LABEL, DYNAMO_GRAPH_LABEL, THRESHOLDS_ANNOTATION, Json
from dgd_admission.clients.frontend import FrontendClient, FrontendError
from dgd_admission.clients.kube.api import Api, ApiError
from dgd_admission.clients.kube.kinds import DGD, POD
from dgd_admission.companion.conversion import ALPHA, written_as_alpha
from dgd_admission.companion.leftovers import without_router_files
from dgd_admission.controller.reconcile import drain_marks
from dgd_admission.controller.shedder.link import Frontend, restore_thresholds
from dgd_admission.controller.shedder.pods import changed_frontend
from dgd_admission.graph.shapes import MAIN
from dgd_admission.in_force.pod_state import container_statuses
from dgd_admission.injection.record import files_of, read_record


class Leftover(NamedTuple):
    subject: str
    what: str
    remove: Callable[[], Awaitable[object]]
    by_hand: str


async def leftovers(api: Api, client: FrontendClient, namespaces: Sequence[str]) -> list[Leftover]:
    found = []
    for namespace in namespaces or (None,):
        async for pods, _ in api.pages(POD, namespace, label_selector=DYNAMO_GRAPH_LABEL):
            found += [each for pod in pods async for each in _of_pod(api, client, pod)]
        found += [each async for each in _of_graphs(api, namespace)]
    return found


async def _of_pod(api: Api, client: FrontendClient, pod: Json) -> AsyncIterator[Leftover]:
    key, leaving = key_of(pod), pod["metadata"].get("deletionTimestamp")
    # A worker that withdrew its model cards needs the drain label to finish its queue.
    if drain_marks.is_marked(pod) and (
        not leaving or await drain_marks.offering_metadata(api, pod)
    ):
        unmark = partial(api.patch, POD, *key, {"metadata": drain_marks.UNMARK})
        yield Leftover(f"pod {key}", "the drain label", unmark, f"remove its label {DRAIN_LABEL}")
    if not leaving and (frontend := changed_frontend(pod)):
        restore = partial(_restore, api, client, pod, frontend)
        yield Leftover(f"pod {key}", "Live's thresholds", restore, "delete that pod")


async def _restore(api: Api, client: FrontendClient, pod: Json, frontend: Frontend) -> None:
    try:
        await restore_thresholds(client, frontend)
    except FrontendError:
        # A frontend that has ended starts again with its own thresholds.
        ended = (each for each in container_statuses(pod) if "running" not in each.get("state", ()))
        if all(each["name"] != MAIN for each in ended):
            raise
    patch = {"metadata": {"annotations": {THRESHOLDS_ANNOTATION: None}}}
    await api.patch(POD, *key_of(pod), patch)


async def _of_graphs(api: Api, namespace: str | None) -> AsyncIterator[Leftover]:
    try:
        dgds = [dgd for dgd in await api.list(DGD, namespace) if files_of(read_record(dgd))]
    except ApiError as error:
        if not error.not_found:
            raise
        return
    for dgd in dgds:
        as_alpha = dgd["apiVersion"] == ALPHA or written_as_alpha(dgd)
        if as_alpha and not dgd["metadata"].get("deletionTimestamp"):
            yield Leftover(
                f"DGD {key_of(dgd)}",
                "the router's policy file",
                partial(_take_files_out, api, dgd),
                "replace it with its manifest, after `dgd-admission render` to keep its limits",
            )


async def _take_files_out(api: Api, listed: Json) -> None:
    """Edits the DGD as v1alpha1, so that no conversion changes a worker."""
    key = key_of(listed)
    if not (dgd := await api.get(DGD, *key, through=ALPHA)):
        return
    new, version = without_router_files(dgd), dgd["metadata"]["resourceVersion"]
    patch: list[Json] = [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
        {"op": "replace", "path": "/spec", "value": new["spec"]},
        {"op": "add", "path": "/metadata/annotations", "value": annotations_of(new)},
    ]
    await api.patch(DGD, *key, patch, through=ALPHA)
