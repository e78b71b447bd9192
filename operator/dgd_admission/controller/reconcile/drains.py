"""Drains deleted workers, and removes the drain label that `drain_marks.py` sets.

Once a marked worker is deleted, its model cards are withdrawn, so frontends send it nothing new and
let its requests finish. The label goes when the pod is unready, or if no deletion follows.

Pods have their own work queue, because a dead pod must not wait for its graph's reconcile.
"""

import time
from dataclasses import dataclass, field

from dgd_admission.api.meta import Key, annotations_of, condition_of, key_of
from dgd_admission.api.names import DRAIN_MARKED_ANNOTATION, Json
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import POD, WORKER_METADATA
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile import drain_marks
from dgd_admission.injection.drain import WITHDRAWAL
from dgd_admission.standalone.objects import drain_service

_RECHECK_SECONDS = 1


@dataclass
class Drains:
    ctx: Context
    _since: dict[Key, tuple[object, float]] = field(default_factory=dict)
    """By pod, the drain mark or the deletion that is being timed, and when it was first seen."""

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
            await self._unmark(pod)
            return None
        if pod["metadata"].get("deletionTimestamp"):
            return await self._drain(pod)
        is_marked = drain_marks.is_marked(pod)
        age = self._age(pod, (is_marked, annotations_of(pod).get(DRAIN_MARKED_ANNOTATION)))
        if (left := drain_marks.MARK_SECONDS - age) <= 0:
            await self._unmark(pod)
        if not self.ctx.mode.runs_pods:
            await self._provide_service(pod, is_new=not age)
        return left if is_marked and left > 0 else None

    async def _drain(self, pod: Json) -> float | None:
        api, key = self.ctx.api, key_of(pod)
        # A client that reads only endpoints, such as a user's router, never stops sending.
        longest: float = pod["metadata"].get("deletionGracePeriodSeconds", 0) / 2
        if (left := longest - self._age(pod, "deleted")) <= 0:
            await self._unmark(pod)
            return None
        # If the webhook missed the deletion, mark the pod now: frontends may not have noticed.
        if not (
            drain_marks.is_marked(pod) or await drain_marks.mark_for_draining(self.ctx, api, [pod])
        ):
            return None
        for name in await drain_marks.offering_metadata(api, pod):
            await api.patch(WORKER_METADATA, key.namespace, name, WITHDRAWAL)
        return left

    async def _unmark(self, pod: Json) -> None:
        """Removes the drain label. The resource version protects a mark that was just renewed."""
        if drain_marks.is_marked(pod):
            metadata = drain_marks.UNMARK | {"resourceVersion": pod["metadata"]["resourceVersion"]}
            await self.ctx.api.patch(POD, *key_of(pod), {"metadata": metadata})

    async def _provide_service(self, pod: Json, is_new: bool) -> None:
        """Creates the drain Service, and again for each new mark: this mode watches no Services."""
        if not (dgd := drain_marks.draining_graph(self.ctx, pod)):
            return
        memory = self.ctx.memory(dgd)
        if memory.has_drain_service and not (is_new and drain_marks.is_marked(pod)):
            return
        try:
            await self.ctx.api.create(drain_service(dgd))
        except ApiError as error:
            if not error.conflict:
                raise
        memory.has_drain_service = True

    def _age(self, pod: Json, state: object) -> float:
        """Returns the seconds that the pod has been in `state`, on our clock: others may differ."""
        key, now, mark = key_of(pod), time.monotonic(), (pod["metadata"]["uid"], state)
        if self._since.get(key, (None,))[0] != mark:
            self._since[key] = mark, now
        return now - self._since[key][1]
