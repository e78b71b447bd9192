"""Makes a graph's objects what they should be, and writes nothing where they already are."""

import asyncio
from collections.abc import Iterator, Sequence

from dgd_admission.api.meta import key_of
from dgd_admission.api.names import GENERATION_ANNOTATION, Json
from dgd_admission.clients.kube.api import ApiError
from dgd_admission.clients.kube.kinds import CHILDREN, DEPLOYMENT, PVC, ROLE_BINDING, Kind, kind_of
from dgd_admission.controller.context import Context
from dgd_admission.controller.runtime.settings import OperatingMode

_REPLACED_WHOLE = ("rules", "selector", "subjects")
_NO_SUCH_VERSION = "1"
_STAGES = {ROLE_BINDING: 1, DEPLOYMENT: 2}
"""After all else: a binding only once its Role and account are ours, and pods last."""
_AT_ONCE = 8


class RefusedError(Exception):
    """An object cannot be written, and trying again at once would not help."""


class NotYetError(Exception):
    """Something that is being deleted stands in the way."""


def owned(ctx: Context, dgd: Json, kind: Kind) -> list[Json]:
    """The graph's objects, with orphans and without those of an earlier DGD of its name."""
    return [
        obj
        for obj in ctx.cache.of_graph(kind, key_of(dgd))
        if _owner(obj) in (None, dgd["metadata"]["uid"])
        and not obj["metadata"].get("deletionTimestamp")
    ]


async def converge(ctx: Context, dgd: Json, wanted: Sequence[Json]) -> None:
    """Create, then update, then delete, so that a refusal comes before anything is given up."""
    live = {(kind, key_of(obj)): obj for kind in CHILDREN for obj in owned(ctx, dgd, kind)}
    pairs = [(obj, live.pop((kind_of(obj), key_of(obj)), None)) for obj in wanted]
    for wave in _waves([obj for obj, old in pairs if not old]):
        writes = (_write(ctx, dgd, obj, None) for obj in wave)
        for failure in await asyncio.gather(*writes, return_exceptions=True):
            if failure:
                raise failure
    for obj, old in pairs:
        if old:
            await _write(ctx, dgd, obj, old)
    for kind, key in live:
        # A claim holds data, so it goes only with the DGD.
        if kind != PVC and ctx.mode == OperatingMode.STANDALONE:
            await ctx.api.delete(kind, *key)


def _waves(missing: Sequence[Json]) -> Iterator[Sequence[Json]]:
    """The objects that can be created at once."""
    for stage in sorted({_STAGES.get(kind_of(obj), 0) for obj in missing}):
        objects = [obj for obj in missing if _STAGES.get(kind_of(obj), 0) == stage]
        yield from (objects[at : at + _AT_ONCE] for at in range(0, len(objects), _AT_ONCE))


async def _write(ctx: Context, dgd: Json, obj: Json, live: Json | None) -> None:
    if ctx.mode != OperatingMode.STANDALONE:
        return
    try:
        await (_update(ctx, dgd, obj, live) if live else _create(ctx, dgd, obj))
    except ApiError as error:
        # Somebody's webhook can stay down for hours, and the status should say so.
        if not (error.refused or error.webhook_down):
            raise
        if "is being terminated" in error.message:
            raise NotYetError("the namespace is being deleted") from error
        what = f"{obj['kind']} {obj['metadata']['name']}"
        raise RefusedError(f"the API server refused {what}\n{error.message}") from error


async def _create(ctx: Context, dgd: Json, obj: Json) -> None:
    """An apply with a version that nothing has can create an object, but not take one over."""
    first = _stamped(obj, 1)
    try:
        await ctx.api.apply(
            first | {"metadata": first["metadata"] | {"resourceVersion": _NO_SUCH_VERSION}}
        )
        return
    except ApiError as error:
        if error.status not in (409, 422):
            raise
        other = await ctx.api.get(kind_of(obj), *key_of(obj))
        if other is None:
            raise
    if kind_of(obj) == PVC and not other["metadata"].get("deletionTimestamp"):
        return
    owners = other["metadata"].get("ownerReferences", [])
    if _owner(other) == dgd["metadata"]["uid"] and not other["metadata"].get("deletionTimestamp"):
        await _update(ctx, dgd, obj, other)
    elif any((o["kind"], o["name"]) == (dgd["kind"], dgd["metadata"]["name"]) for o in owners):
        raise NotYetError(f"{obj['kind']} {obj['metadata']['name']} is still being deleted")
    else:
        raise RefusedError(
            f"{obj['kind']} {obj['metadata']['name']} exists and belongs to something else: "
            "delete it, or rename the DGD or the component"
        )


async def _update(ctx: Context, dgd: Json, obj: Json, live: Json) -> None:
    kind = kind_of(obj)
    if kind == DEPLOYMENT:
        await _update_deployment(ctx, dgd, obj, live)
    elif kind == PVC:
        if _owner(live) is None:
            owners = {"ownerReferences": obj["metadata"]["ownerReferences"]}
            await ctx.api.patch(PVC, *key_of(obj), {"metadata": owners})
    elif not _holds(live, obj):
        await ctx.api.apply(obj)


async def _update_deployment(ctx: Context, dgd: Json, obj: Json, live: Json) -> None:
    metadata = live["metadata"]
    if metadata.get("annotations", {}).get(GENERATION_ANNOTATION) != str(metadata["generation"]):
        # An apply would leave what others have added, such as one more variable.
        patch = [{"op": "replace", "path": "/spec", "value": obj["spec"]}]
        repaired = (await ctx.api.patch(DEPLOYMENT, *key_of(obj), patch))["metadata"]
        if repaired["generation"] != metadata["generation"]:
            message = f"Deployment {metadata['name']} was edited, and has been set back"
            await ctx.event(dgd, "Normal", "DriftRepaired", message)
        metadata = repaired
    elif _holds(metadata, obj["metadata"]) and live["spec"]["replicas"] == obj["spec"]["replicas"]:
        return
    await ctx.api.apply(_stamped(obj, metadata["generation"] + 1))


def _stamped(obj: Json, generation: int) -> Json:
    if kind_of(obj) != DEPLOYMENT:
        return obj
    annotations = obj["metadata"]["annotations"] | {GENERATION_ANNOTATION: str(generation)}
    return obj | {"metadata": obj["metadata"] | {"annotations": annotations}}


def _holds(live: object, wanted: object) -> bool:
    """Whether `live` has all of `wanted`. The API server and others may have added to it."""
    if live == wanted:
        return True
    if isinstance(wanted, dict) and isinstance(live, dict):
        return all(
            live.get(key) == value if key in _REPLACED_WHOLE else _holds(live.get(key), value)
            for key, value in wanted.items()
        )
    if isinstance(wanted, list) and isinstance(live, list):
        return all(any(_holds(item, value) for item in live) for value in wanted)
    return False


def _owner(obj: Json) -> str | None:
    references = obj["metadata"].get("ownerReferences", [])
    return next((owner["uid"] for owner in references if owner.get("controller")), None)
