"""Borrows a graph's policy, and gives it back.

What to give back is stored on the policy in the same write that changes it, so
`compare --restore` can finish the job for a process that was killed.
"""

import asyncio
import json
from collections.abc import Awaitable
from dataclasses import dataclass

from pydantic import ValidationError

from dgd_admission.api.meta import Key, annotations_of
from dgd_admission.api.names import ORIGINAL_ANNOTATION, Json
from dgd_admission.api.policy import Policy, PolicySpec
from dgd_admission.cli.errors import CommandError
from dgd_admission.clients.kube.api import Api, ApiError
from dgd_admission.clients.kube.kinds import POLICY

_ANNOTATION_PATH = f"/metadata/annotations/{ORIGINAL_ANNOTATION.replace('/', '~1')}"
_ATTEMPTS = 20
_RETRY_SECONDS = 3
_MAX_NAME = 253


def overridden_policy(policies: list[Json], graph: str) -> Json | None:
    """The policy that a comparison on `graph` has changed, and not yet given back."""
    changed = (each for each in policies if _backup(each) is not None)
    return next((each for each in changed if each["spec"]["target"].get("name") == graph), None)


@dataclass
class PolicyOverride:
    api: Api
    key: Key
    generation: int | None
    """The policy's, as we last saw it. Any other is someone else's edit."""
    may_have_written: bool = False
    """Whether a write may have been made."""
    _original: Json | None = None
    """Kept here too, since another writer can drop the annotation and leave the spec."""
    _writing: asyncio.Task[None] | None = None

    @classmethod
    def of(cls, api: Api, graph: Key, current: Policy | None) -> "PolicyOverride":
        """A policy that selects the graph serves others too, so one that names it is put on top."""
        if current and current.graph_name:
            key = Key(graph.namespace, current.metadata.name)
            return cls(api, key, current.metadata.generation)
        return cls(api, Key(graph.namespace, f"compare-{graph.name}"[:_MAX_NAME]), None)

    async def policy(self) -> Json:
        """The policy as it is now, provided that it is still as we left it."""
        live = await self.api.get(POLICY, *self.key)
        if live is None or live["metadata"]["generation"] != self.generation:
            raise CommandError(
                f"someone else changed policy {self.key.name}; if that was a GitOps tool, "
                "suspend it for the comparison"
            )
        return live

    async def set(self, spec: Json) -> None:
        if self.generation is None:
            new = POLICY.new(self.key, spec=spec)
            new["metadata"]["annotations"] = {ORIGINAL_ANNOTATION: "{}"}
            write = self.api.create(new)
        else:
            live = await self.policy()
            patch = [_precondition(live), {"op": "add", "path": "/spec", "value": spec}]
            if _backup(live) != {}:
                found = {
                    "spec": live["spec"],
                    "managedFields": live["metadata"].get("managedFields"),
                }
                self._original = self._original or found
                backup = json.dumps(self._original | {"compared": spec})
                annotations = annotations_of(live) | {ORIGINAL_ANNOTATION: backup}
                patch.append({"op": "add", "path": "/metadata/annotations", "value": annotations})
            write = self.api.patch(POLICY, *self.key, patch)
        # A write that Ctrl-C abandoned could reach the server after the restoration.
        self._writing = asyncio.create_task(self._record(write))
        await asyncio.shield(self._writing)

    async def _record(self, write: Awaitable[Json]) -> None:
        try:
            self.may_have_written, self.generation = True, (await write)["metadata"]["generation"]
        except ApiError as error:
            if not 400 <= error.status < 500:  # It may have happened all the same.
                self.may_have_written, self.generation = True, None
            raise

    async def restore(self) -> str | None:
        """Says what it did, if anything. It outlasts a short outage of the API server."""
        if self._writing:
            await asyncio.gather(self._writing, return_exceptions=True)
        for _ in range(_ATTEMPTS):
            try:
                return await self._try_restore() if self.may_have_written else None
            except ApiError as error:
                cause = error.message
                await asyncio.sleep(_RETRY_SECONDS)
        raise CommandError(
            f"policy {self.key.name} could not be restored ({cause}); "
            "run `dgd-admission compare DGD --restore`"
        )

    async def _try_restore(self) -> str | None:
        live = await self.api.get(POLICY, *self.key)
        if live is None:
            return None
        backup = _backup(live)
        if backup == {}:
            await self.api.delete(POLICY, *self.key)
            return f"Deleted the temporary policy {self.key.name}."
        original = self._original or backup
        if not original:
            return None
        patch = [_precondition(live)]
        if backup:
            patch.append({"op": "remove", "path": _ANNOTATION_PATH})
        # An attempt whose answer was lost may have put the spec back already.
        if live["spec"] != original["spec"] and self._was_edited(live):
            await self.api.patch(POLICY, *self.key, patch)
            return (
                f"Left policy {self.key.name} as someone else changed it. "
                f"Before the comparison its spec was {json.dumps(original['spec'])}"
            )
        patch.append({"op": "add", "path": "/spec", "value": original["spec"]})
        await self.api.patch(POLICY, *self.key, patch)
        if owners := original.get("managedFields"):
            # Else the fields stay ours, and the next `helm upgrade` of them is a conflict.
            await self.api.patch(POLICY, *self.key, {"metadata": {"managedFields": owners}})
        return f"Restored policy {self.key.name}."

    def _was_edited(self, live: Json) -> bool:
        if self.generation is not None:
            return bool(live["metadata"]["generation"] != self.generation)
        compared = (_backup(live) or {}).get("compared")
        try:  # Through the model, because the API server has filled in defaults.
            now, written = (
                PolicySpec.model_validate(s).model_dump() for s in (live["spec"], compared)
            )
        except ValidationError:
            return True
        return now != written


def _backup(policy: Json) -> Json | None:
    """What to give back, and the spec `compared`. Empty for a policy that the comparison made."""
    try:
        backup = json.loads(annotations_of(policy).get(ORIGINAL_ANNOTATION) or "null")
    except ValueError:
        return None
    return backup if isinstance(backup, dict) and (not backup or "spec" in backup) else None


def _precondition(policy: Json) -> Json:
    """Not the resource version, which the operator's status writes keep moving."""
    return {"op": "test", "path": "/metadata/generation", "value": policy["metadata"]["generation"]}
