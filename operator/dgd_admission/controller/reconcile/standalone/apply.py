"""Makes a graph's objects what they should be. Nothing else in the operator deletes anything."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence

from dgd_admission.api.meta import Key, annotations_of, digest, key_of, last_writer
from dgd_admission.api.names import RECORD_ANNOTATION, Json
from dgd_admission.api.reasons import Readiness, ReadyReason
from dgd_admission.clients.kube.kinds import (
    ADAPTER,
    CHILDREN,
    DEPLOYMENT,
    PVC,
    ROLE_BINDING,
    Kind,
    kind_of,
)
from dgd_admission.controller.cache.store import spec_digest
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile.ownership import labelled, owner_of
from dgd_admission.controller.reconcile.standalone import claims, deployments
from dgd_admission.controller.reconcile.standalone.writes import (
    NotYetError,
    RefusedError,
    Setback,
    contains,
    create,
    refusals,
    title,
)
from dgd_admission.standalone.decide import Workloads
from dgd_admission.standalone.naming import peers_service_name
from dgd_admission.standalone.revision import RevisionRecord

_STAGES = {ROLE_BINDING: 1, DEPLOYMENT: 2}
"""The order of creation: all other kinds, then a binding to our Role and account, then pods."""
_AT_ONCE = 8
_RETRY_SECONDS = 60


async def converge(
    ctx: Context, dgd: Json, wanted: Sequence[Json], running: Workloads
) -> list[Setback]:
    """Creates, then updates, then deletes, so that a refusal comes before anything is lost."""
    setbacks: list[Setback] = []
    for claim in (obj for obj in wanted if kind_of(obj) == PVC):
        setbacks += await claims.provide(ctx, claim)
    live = {
        (kind, key_of(obj)): obj
        for kind in CHILDREN
        if kind != PVC
        for obj in labelled(ctx, key_of(dgd), dgd["metadata"]["uid"], kind)
    }
    pairs = [(o, live.pop((kind_of(o), key_of(o)), None)) for o in wanted if kind_of(o) != PVC]
    for wave in _waves([obj for obj, old in pairs if not old]):
        writes = (_provide(ctx, dgd, obj) for obj in wave)
        for found in await asyncio.gather(*writes, return_exceptions=True):
            if isinstance(found, BaseException):
                raise found
            setbacks += found
    for obj, old in pairs:
        if old:
            unread = obj["metadata"]["name"] in running.unreadable
            setbacks += await _update(ctx, dgd, _at_its_size(obj, old) if unread else obj, old)
    await _delete_surplus(ctx, dgd, live, running)
    return setbacks


async def _delete_surplus(
    ctx: Context, dgd: Json, surplus: Mapping[tuple[Kind, Key], Json], running: Workloads
) -> None:
    """Deletes only what the graph owns, and only a Deployment whose record the step has seen."""
    seen = {record.deployment_name for record in running.records}
    memory = ctx.memory(dgd)
    for (kind, key), obj in surplus.items():
        # An unreadable Deployment's pods may need any Service or account.
        known = key.name in seen if kind == DEPLOYMENT else not running.unreadable
        if known and owner_of(obj) == dgd["metadata"]["uid"]:
            # The step relied on the record and the size, so a changed Deployment is not deleted.
            version = obj["metadata"]["resourceVersion"] if kind == DEPLOYMENT else None
            await ctx.api.delete(kind, *key, uid=obj["metadata"]["uid"], resource_version=version)
            memory.repeats.pop((kind.kind, key.name), None)
            memory.accepted.pop(obj["metadata"]["uid"], None)
        elif known and kind == DEPLOYMENT and obj["spec"]["replicas"]:
            # An orphan is not ours to delete, but must not start pods of an abandoned revision.
            await ctx.api.patch(kind, *key, {"spec": {"replicas": 0}})


def _waves(missing: Sequence[Json]) -> Iterator[Sequence[Json]]:
    """Yields the batches of objects that can be created concurrently."""
    for stage in sorted({_STAGES.get(kind_of(obj), 0) for obj in missing}):
        objects = [obj for obj in missing if _STAGES.get(kind_of(obj), 0) == stage]
        yield from (objects[at : at + _AT_ONCE] for at in range(0, len(objects), _AT_ONCE))


async def _provide(ctx: Context, dgd: Json, obj: Json) -> list[Setback]:
    """Pods serve without the frontends' peers Service, so its refusal blocks nothing else."""
    try:
        return await _create(ctx, dgd, obj)
    except RefusedError as error:
        if obj["metadata"]["name"] != peers_service_name(dgd["metadata"]["name"]):
            raise
        return [Setback(error.readiness, _RETRY_SECONDS)]


async def _create(ctx: Context, dgd: Json, obj: Json) -> list[Setback]:
    is_deployment = kind_of(obj) == DEPLOYMENT
    with refusals(obj):
        live, new = await create(ctx, deployments.stamped(obj) if is_deployment else obj)
    metadata = live["metadata"]
    if new:
        if is_deployment:
            ctx.memory(dgd).accepted[metadata["uid"]] = spec_digest(live)
        return []
    if owner_of(live) == dgd["metadata"]["uid"] and not metadata.get("deletionTimestamp"):
        return await _update(ctx, dgd, _at_its_size(obj, live), live)
    owners = metadata.get("ownerReferences", [])
    if any((o["kind"], o["name"]) == (dgd["kind"], dgd["metadata"]["name"]) for o in owners):
        raise NotYetError(f"{title(obj)} is still being deleted")
    raise RefusedError(
        f"{title(obj)} exists and belongs to something else: "
        "delete it, or rename the DGD or the component"
    )


def _at_its_size(obj: Json, live: Json) -> Json:
    """Keeps the size of a Deployment that the step has not seen. The next step decides on it."""
    if kind_of(obj) != DEPLOYMENT:
        return obj
    metadata, record = obj["metadata"], RevisionRecord.of(live)
    if record and record.deployment_name == metadata["name"]:
        kept = {RECORD_ANNOTATION: annotations_of(live)[RECORD_ANNOTATION]}
        metadata = metadata | {"annotations": kept}
    return _with_live_replicas(obj | {"metadata": metadata}, live)


def _with_live_replicas(obj: Json, live: Json) -> Json:
    return obj | {"spec": obj["spec"] | {"replicas": live["spec"]["replicas"]}}


async def _update(ctx: Context, dgd: Json, obj: Json, live: Json) -> list[Setback]:
    is_deployment = kind_of(obj) == DEPLOYMENT
    if kind_of(obj) == ADAPTER:  # A repair must undo no scaling.
        version = {"resourceVersion": live["metadata"]["resourceVersion"]}
        obj = _with_live_replicas(obj | {"metadata": obj["metadata"] | version}, live)
    if deployments.is_current(ctx, dgd, obj, live) if is_deployment else contains(live, obj):
        return []
    memory, child, write = ctx.memory(dgd), (obj["kind"], key_of(obj).name), digest(obj)
    last = memory.repeats.get(child)
    if last and last.write == write and (pause := last.pause(ctx.steady())):
        last.rival = last.rival or await _rival(ctx, obj)
        message = (
            f"{last.rival} keeps changing {title(obj)}, so it is restored only now and then. "
            "Stop those edits, and change the DGD instead"
        )
        return [Setback(Readiness(ReadyReason.CONTESTED, message), pause)]
    with refusals(obj):
        await (deployments.update(ctx, dgd, obj, live) if is_deployment else ctx.api.apply(obj))
    memory.wrote(child, write, ctx.steady())
    stored = ctx.cache.get(kind_of(obj), key_of(obj))
    # A write that a webhook turns into none brings no event.
    undone = stored and stored["metadata"]["resourceVersion"] == live["metadata"]["resourceVersion"]
    if undone:
        return [Setback(Readiness(ReadyReason.STARTING, f"{title(obj)} is as it was"), 1)]
    return []


async def _rival(ctx: Context, obj: Json) -> str:
    """Returns who else last wrote the spec. A webhook edits our own write, so it has no name."""
    live = await ctx.api.get(kind_of(obj), *key_of(obj)) or {"metadata": {}}
    return last_writer(live) or "a mutating admission webhook"
