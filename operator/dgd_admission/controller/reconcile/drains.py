"""Takes a deleted worker through its drain, and ends each hold of `holds.py`.

Once a held worker is deleted, its model cards are withdrawn: frontends send it nothing new and let
the rest finish. The hold ends when the pod is unready, or when no deletion has followed it.

Pods have a queue of their own, since a dead one must not wait for its graph's pass.
"""

import time
from dataclasses import dataclass, field

from dgd_admission.api.meta import Key, annotations_of, condition_of, key_of
from dgd_admission.api.names import HELD_ANNOTATION, Json
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import POD, WORKER_METADATA
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile import holds
from dgd_admission.injection.drain import WITHDRAWAL
from dgd_admission.standalone.objects import drain_service

_RECHECK_SECONDS = 1


@dataclass
class Drains:
    ctx: Context
    _since: dict[Key, tuple[object, float]] = field(default_factory=dict)
    """By pod, the hold or the deletion that is being timed, and when it was first seen."""

    async def reconcile(self, key: Key) -> float | None:
        if (pod := self.ctx.cache.get(POD, key)) is None:
            self._since.pop(key, None)
            return None
        try:
            return await self._reconcile(pod)
        except ApiError as error:
            if error.conflict:
                return _RECHECK_SECONDS
            if not (error.not_found or error.namespace_terminating):
                raise
        return None

    async def _reconcile(self, pod: Json) -> float | None:
        if condition_of(pod, "Ready").get("status") != "True":
            await self._release(pod)
            return None
        if pod["metadata"].get("deletionTimestamp"):
            return await self._drain(pod)
        age = self._age(pod, (holds.is_held(pod), annotations_of(pod).get(HELD_ANNOTATION)))
        if age >= holds.HOLD_SECONDS:
            await self._release(pod)
        if not self.ctx.mode.runs_pods:
            await self._provide_service(pod, is_news=not age)
        return holds.HOLD_SECONDS - age if holds.is_held(pod) and age < holds.HOLD_SECONDS else None

    async def _drain(self, pod: Json) -> float | None:
        api, key = self.ctx.api, key_of(pod)
        # A client that goes by endpoints alone, such as a router of the user's, sends on.
        longest: float = pod["metadata"].get("deletionGracePeriodSeconds", 0) / 2
        if (left := longest - self._age(pod, "deleted")) <= 0:
            await self._release(pod)
            return None
        # Where the webhook has missed the deletion, a frontend may not have noticed it yet either.
        if not (holds.is_held(pod) or await holds.hold(self.ctx, api, [pod])):
            return None
        for name in await holds.offering(api, pod):
            await api.patch(WORKER_METADATA, key.namespace, name, WITHDRAWAL)
        return left

    async def _release(self, pod: Json) -> None:
        """The version keeps it from ending a hold that somebody has just renewed."""
        if holds.is_held(pod):
            metadata = holds.RELEASE | {"resourceVersion": pod["metadata"]["resourceVersion"]}
            await self.ctx.api.patch(POD, *key_of(pod), {"metadata": metadata})

    async def _provide_service(self, pod: Json, is_news: bool) -> None:
        """Companion mode watches no Services, so a new hold shows whether it is still there."""
        if not (dgd := holds.draining_graph(self.ctx, pod)):
            return
        memory = self.ctx.memory(dgd)
        if memory.has_drain_service and not (is_news and holds.is_held(pod)):
            return
        try:
            await self.ctx.api.create(drain_service(dgd))
        except ApiError as error:
            if not error.conflict:
                raise
        memory.has_drain_service = True

    def _age(self, pod: Json, state: object) -> float:
        """On our own clock: the API server's and another replica's may differ."""
        key, now, mark = key_of(pod), time.monotonic(), (pod["metadata"]["uid"], state)
        if self._since.get(key, (None,))[0] != mark:
            self._since[key] = mark, now
        return now - self._since[key][1]
