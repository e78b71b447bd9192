"""Updates a revision's Deployment. Its template is never written again, unless somebody edits it.

Another webhook may have changed the template as it was created, so drift is measured from what the
API server stored, and not from what we sent.
"""

from dgd_admission.api.meta import annotations_of, key_of
from dgd_admission.api.names import ACCEPTED_ANNOTATION, GENERATION_ANNOTATION, Json
from dgd_admission.clients.kube.kinds import DEPLOYMENT
from dgd_admission.controller.cache.store import spec_digest
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile.standalone.writes import contains, title


def stamped(obj: Json) -> Json:
    """Marks a new Deployment's first generation as ours, which saves a write of its digest."""
    annotations = obj["metadata"]["annotations"] | {GENERATION_ANNOTATION: "1"}
    return obj | {"metadata": obj["metadata"] | {"annotations": annotations}}


def is_current(ctx: Context, dgd: Json, obj: Json, live: Json) -> bool:
    found = spec_digest(live)
    recorded = _untouched(live) or annotations_of(live).get(ACCEPTED_ANNOTATION) == found
    return (
        _accepted(ctx, dgd, live) == found
        and recorded
        and contains(live["metadata"], obj["metadata"])
        and live["spec"]["replicas"] == obj["spec"]["replicas"]
    )


async def update(ctx: Context, dgd: Json, obj: Json, live: Json) -> None:
    key, uid, memory = key_of(obj), live["metadata"]["uid"], ctx.memory(dgd)
    if _accepted(ctx, dgd, live) != spec_digest(live):
        # An apply would leave what others have added, such as one more variable.
        patch: list[Json] = [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "replace", "path": "/spec", "value": obj["spec"]},
        ]
        edited, live = live, await ctx.api.patch(DEPLOYMENT, *key, patch)
        memory.accepted[uid] = spec_digest(live)
        if spec_digest(live) != spec_digest(edited):
            message = f"{title(obj)} was edited, and has been restored"
            await ctx.event(dgd, "Normal", "DriftRepaired", message)
    ours = obj["metadata"].get("ownerReferences", [])
    others = [o for o in live["metadata"].get("ownerReferences") or () if not o.get("controller")]
    metadata = {
        "uid": uid,
        "labels": obj["metadata"]["labels"],
        "annotations": obj["metadata"]["annotations"] | {ACCEPTED_ANNOTATION: spec_digest(live)},
        "ownerReferences": [*ours, *others],
    }
    change = {"metadata": metadata, "spec": {"replicas": obj["spec"]["replicas"]}}
    stored = await ctx.api.patch(DEPLOYMENT, *key, change)
    if stored["metadata"]["generation"] <= live["metadata"]["generation"] + 1:
        memory.accepted[uid] = spec_digest(stored)  # Nobody came in between.


def _accepted(ctx: Context, dgd: Json, live: Json) -> str | None:
    accepted, uid = ctx.memory(dgd).accepted, live["metadata"]["uid"]
    if _untouched(live):
        accepted[uid] = spec_digest(live)
    return accepted.get(uid) or annotations_of(live).get(ACCEPTED_ANNOTATION)


def _untouched(live: Json) -> bool:
    return annotations_of(live).get(GENERATION_ANNOTATION) == str(live["metadata"]["generation"])
