"""Holds each worker in Dynamo's discovery for as long as it drains.

A deleted pod leaves its pool's Service at once, and frontends then cancel what waits in its queue.
So a ready worker gets `HELD_LABEL`, by which a second Service lists it whatever its state. Once it
is deleted, its model cards are withdrawn: frontends send it nothing new and let the rest finish.
The label goes as soon as the pod is unready, so that a crash still takes it out of discovery.

Pods have a queue of their own, since a dead one must not wait for its graph's pass.
"""

import re
import time
from dataclasses import dataclass, field

from dgd_admission.api.meta import Key, condition_of
from dgd_admission.api.names import (
    DYNAMO_TYPE_LABEL,
    HELD_LABEL,
    INJECTED_ANNOTATION,
    RENDERED_ANNOTATION,
    Json,
)
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import DGD, POD, WORKER_METADATA
from dgd_admission.controller.cache.store import graph_of
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile.standalone.ownership import made_for
from dgd_admission.in_force.pod_state import container_statuses
from dgd_admission.in_force.worker_report import offers_model
from dgd_admission.injection.drain import WITHDRAWAL
from dgd_admission.injection.record import read_record
from dgd_admission.standalone.objects import drain_service

_REGISTER_SECONDS = 60
"""How long a ready pod is expected to register a model. Some never do."""
_RECHECK_SECONDS = 2
_FAILOVER_ENGINE = re.compile(r"engine-[0-9]+")


@dataclass
class Drains:
    ctx: Context
    _awaited_since: dict[Key, float] = field(default_factory=dict)
    _draining_since: dict[Key, float] = field(default_factory=dict)

    async def reconcile(self, key: Key) -> float | None:
        try:
            if recheck := await self._reconcile(key):
                return recheck
        except ApiError as error:
            if not (error.not_found or error.namespace_terminating):
                raise
        self._awaited_since.pop(key, None)
        self._draining_since.pop(key, None)
        return None

    async def _reconcile(self, key: Key) -> float | None:
        if (pod := self.ctx.cache.get(POD, key)) is None:
            return None
        held = HELD_LABEL in pod["metadata"]["labels"]
        if condition_of(pod, "Ready").get("status") != "True":
            if held:
                await self._label(key, None)
            return None
        if pod["metadata"].get("deletionTimestamp"):
            return await self._drain(key, pod) if held else None
        if not (dgd := self._draining_graph(pod)):
            return None
        # With no card to withdraw, a held pod would get requests until it is killed.
        if not (held or await self._offering(key, pod)):
            return _RECHECK_SECONDS if _age(self._awaited_since, key) < _REGISTER_SECONDS else None
        if not self.ctx.mode.runs_pods and not (held and self.ctx.memory(dgd).has_drain_service):
            await self._create_service(dgd)
        if not held:
            await self._label(key, "true")
        return None

    def _draining_graph(self, pod: Json) -> Json | None:
        labels, graph = pod["metadata"]["labels"], graph_of(pod)
        dgd = self.ctx.cache.get(DGD, graph) if graph else None
        if not dgd or labels.get(DYNAMO_TYPE_LABEL) == "frontend":
            return None
        if self.ctx.mode.runs_pods:
            return dgd if made_for(self.ctx, dgd, pod) else None
        records = (read_record(dgd, name) for name in (INJECTED_ANNOTATION, RENDERED_ANNOTATION))
        entries = (entry for record in records for entry in record.values())
        return dgd if any(entry.pre_stop or entry.grace_period for entry in entries) else None

    async def _drain(self, key: Key, pod: Json) -> float | None:
        # A client that goes by endpoints alone, such as a router of the user's, sends on.
        longest: float = pod["metadata"].get("deletionGracePeriodSeconds", 0) / 2
        if (left := longest - _age(self._draining_since, key)) <= 0:
            await self._label(key, None)
            return None
        for name in await self._offering(key, pod):
            await self.ctx.api.patch(WORKER_METADATA, key.namespace, name, WITHDRAWAL)
        return left

    async def _offering(self, key: Key, pod: Json) -> list[str]:
        """The pod's metadata objects that offer a model. Under failover each engine has its own."""
        containers = (status["name"] for status in container_statuses(pod))
        engines = [f"{key.name}-{name}" for name in filter(_FAILOVER_ENGINE.fullmatch, containers)]
        return [
            name
            for name in engines or [key.name]
            if offers_model(await self.ctx.api.get(WORKER_METADATA, key.namespace, name) or {})
        ]

    async def _create_service(self, dgd: Json) -> None:
        """Companion mode watches no Services. In standalone mode it is one of the graph's."""
        try:
            await self.ctx.api.create(drain_service(dgd))
        except ApiError as error:
            if not error.conflict:
                raise
        self.ctx.memory(dgd).has_drain_service = True

    async def _label(self, key: Key, value: str | None) -> None:
        await self.ctx.api.patch(POD, *key, {"metadata": {"labels": {HELD_LABEL: value}}})


def _age(since: dict[Key, float], key: Key) -> float:
    """On our own clock: the API server's may differ."""
    now = time.monotonic()
    return now - since.setdefault(key, now)
