"""Overrides a graph's policy for the length of a comparison, and then restores it.

The write that changes the policy also stores the original spec in an annotation, so that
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
    """Returns the policy that a comparison on `graph` has changed and not yet restored."""
    changed = (each for each in policies if _backup(each) is not None)
    return next((each for each in changed if each["spec"]["target"].get("name") == graph), None)


@dataclass
class PolicyOverride:
    api: Api
    key: Key
    generation: int | None
    """The policy's generation when we last saw it. Another generation means someone else's edit."""
    may_have_written: bool = False
    _original: Json | None = None
    """A copy of the backup, since another writer can remove the annotation and leave the spec."""
    _writing: asyncio.Task[None] | None = None

    @classmethod
    def of(cls, api: Api, graph: Key, current: Policy | None) -> "PolicyOverride":
        """Overrides the policy that names the graph, or else plans a temporary policy.

        A policy with a selector also governs other graphs, so it is never edited.
        """
        if current and current.graph_name:
            key = Key(graph.namespace, current.metadata.name)
            return cls(api, key, current.metadata.generation)
        return cls(api, Key(graph.namespace, f"compare-{graph.name}"[:_MAX_NAME]), None)

    async def policy(self) -> Json:
        """Returns the stored policy. Raises `CommandError` if someone else has changed it."""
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
            if not 400 <= error.status < 500:  # The write may have succeeded anyway.
                self.may_have_written, self.generation = True, None
            raise

    async def restore(self) -> str | None:
        """Restores the policy, and returns a message on what was done. Retries for a minute."""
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
        # An attempt whose response was lost may have restored the spec already.
        if live["spec"] != original["spec"] and self._was_edited(live):
            await self.api.patch(POLICY, *self.key, patch)
            return (
                f"Left policy {self.key.name} as someone else changed it. "
                f"Before the comparison its spec was {json.dumps(original['spec'])}"
            )
        patch.append({"op": "add", "path": "/spec", "value": original["spec"]})
        await self.api.patch(POLICY, *self.key, patch)
        if owners := original.get("managedFields"):
            # Otherwise we would own the fields, and the next `helm upgrade` would conflict.
            await self.api.patch(POLICY, *self.key, {"metadata": {"managedFields": owners}})
        return f"Restored policy {self.key.name}."

    def _was_edited(self, live: Json) -> bool:
        if self.generation is not None:
            return bool(live["metadata"]["generation"] != self.generation)
        compared = (_backup(live) or {}).get("compared")
        try:  # Compared as models, because the API server has filled in defaults.
            now, written = (
                PolicySpec.model_validate(s).model_dump() for s in (live["spec"], compared)
            )
        except ValidationError:
            return True
        return now != written


def _backup(policy: Json) -> Json | None:
    """Returns the original spec and the `compared` spec, or `{}` for a temporary policy."""
    try:
        backup = json.loads(annotations_of(policy).get(ORIGINAL_ANNOTATION) or "null")
    except ValueError:
        return None
    return backup if isinstance(backup, dict) and (not backup or "spec" in backup) else None


def _precondition(policy: Json) -> Json:
    """Tests the generation, because each status write changes the resource version."""
    return {"op": "test", "path": "/metadata/generation", "value": policy["metadata"]["generation"]}
