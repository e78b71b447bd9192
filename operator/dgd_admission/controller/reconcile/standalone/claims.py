"""A graph's volume claims. They store data, so they have no owner and are never deleted."""

from dgd_admission.api.meta import key_of
from dgd_admission.api.names import DGD_KIND, Json
from dgd_admission.api.quantity import quantity
from dgd_admission.api.reasons import Readiness, ReadyReason
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import PVC
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile.standalone.writes import (
    NotYetError,
    RefusedError,
    Setback,
    create,
    refusals,
    title,
)

_RETRY_SECONDS = 120


async def disown(ctx: Context, dgd: Json) -> None:
    """Migrates the claims of release 8e5ce48, which the DGD owned and would be deleted with."""
    for claim in ctx.cache.of_graph(PVC, key_of(dgd)):
        owners = claim["metadata"].get("ownerReferences") or []
        others = [o for o in owners if not (o["kind"] == DGD_KIND and o.get("controller"))]
        if others != owners:
            version = claim["metadata"]["resourceVersion"]
            patch = {"metadata": {"resourceVersion": version, "ownerReferences": others or None}}
            try:
                await ctx.api.patch(PVC, *key_of(claim), patch)
            except ApiError as error:
                if not error.not_found:
                    raise


async def provide(ctx: Context, wanted: Json) -> list[Setback]:
    key = key_of(wanted)
    with refusals(wanted):
        # A claim that we did not make is not in the cache, and is used as it is.
        live = ctx.cache.get(PVC, key) or await ctx.api.get(PVC, *key)
        live = live or (await create(ctx, wanted))[0]
    if live["metadata"].get("deletionTimestamp"):
        raise NotYetError(f"{title(wanted)} is still being deleted")
    ours = wanted["metadata"]["labels"].items() <= (live["metadata"].get("labels") or {}).items()
    size, has = (claim["spec"]["resources"]["requests"]["storage"] for claim in (wanted, live))
    more = (quantity(size) or 0) - (quantity(has) or 0)
    if more > 0 and ours:
        return await _grow(ctx, wanted)
    if more > 0 or (more < 0 and ours):
        why = "a claim cannot shrink" if ours else "it was not made for this DGD"
        message = f"{title(live)} has {has}, not {size}: {why}"
        return [Setback(Readiness(ReadyReason.SERVING, message))]
    return []


async def _grow(ctx: Context, wanted: Json) -> list[Setback]:
    try:
        with refusals(wanted):
            patch = {"spec": {"resources": wanted["spec"]["resources"]}}
            await ctx.api.patch(PVC, *key_of(wanted), patch)
    except RefusedError as error:
        message = (
            f"{title(wanted)} cannot grow. Allow that in its storage class, or revert the size"
        )
        return [Setback(error.readiness._replace(message=message), _RETRY_SECONDS)]
    return []
