"""What reconcilers, webhooks and the tuner share."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, Protocol

from dgd_admission.admission.choose import Ranked
from dgd_admission.admission.decision import Decision
from dgd_admission.admission.neighbours import Neighbourhood, VisibleNeighbours, dynamo_namespace
from dgd_admission.api.meta import Key, key_of, timestamp
from dgd_admission.api.names import MANAGER, Json
from dgd_admission.clients.kube.api import Api
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import DGD, EVENT
from dgd_admission.controller.cache.config_maps import ConfigMapCache
from dgd_admission.controller.cache.store import Cache
from dgd_admission.controller.memory.results import GraphResult, Results
from dgd_admission.controller.memory.rollout_slots import RolloutSlots
from dgd_admission.controller.memory.timers import GraphMemory
from dgd_admission.controller.runtime.settings import OperatingMode, Settings
from dgd_admission.graph.model import Graph
from dgd_admission.injection.stored import StoredDgd
from dgd_admission.standalone.naming import scope_prefix
from dgd_admission.standalone.replicas import Replicas

log = logging.getLogger(__name__)

_MAX_EVENT_MESSAGE = 1024


class ModeStrategy(Protocol):
    """All that differs between standalone and companion mode."""

    name: OperatingMode
    runs_pods: bool
    """The pods are ours, so a DGD that we cannot read is run by nobody."""

    def preview(
        self, ctx: "Context", subject: Json, previous: Json | None
    ) -> Callable[[StoredDgd, Ranked], Decision]:
        """Returns `decide` for what runs now. That reads no cache, so any thread may call it."""

    async def reconcile(self, ctx: "Context", dgd: Json) -> tuple[GraphResult, float | None]:
        """Carries the decision out. Also returns the seconds until the next reconcile is due."""

    async def report(self, ctx: "Context", dgd: Json, result: GraphResult) -> None:
        """Shows a result to the DGD's author, in the DGD's status or in an event."""

    def adapter_replicas(self, ctx: "Context", dgd: Json) -> dict[str, int]:
        """Returns, by component, the replicas that a scaling adapter of ours asks for."""

    def pool_sizes(self, ctx: "Context", dgd: Json) -> Callable[[Graph], Replicas] | None:
        """Returns what sizes an edited graph from the running pools, where the pods are ours."""


@dataclass
class Context:
    api: Api
    cache: Cache
    settings: Settings
    mode: ModeStrategy
    """The mode is chosen anew when another DGD CRD replaces ours."""
    enqueue_graph: Callable[[Key], None]
    enqueue_policy: Callable[[Key], None]
    enqueue_pod: Callable[[Key], None] = lambda _: None
    now: Callable[[], datetime] = lambda: datetime.now(UTC)
    steady: Callable[[], datetime] = lambda: datetime.fromtimestamp(time.monotonic(), UTC)
    """For timers, which must not run out because somebody sets the clock."""
    results: Results = field(default_factory=Results)
    config_maps: ConfigMapCache = field(default_factory=ConfigMapCache)
    slots: RolloutSlots = field(init=False)
    _memories: dict[Key, GraphMemory] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.slots = RolloutSlots(self.enqueue_graph)

    def memory(self, dgd: Json) -> GraphMemory:
        key, uid = key_of(dgd), dgd["metadata"]["uid"]
        if key not in self._memories or self._memories[key].uid != uid:
            self._memories[key] = GraphMemory(uid)
        return self._memories[key]

    def found_by(self, graph: Key, among: Neighbourhood | None = None) -> VisibleNeighbours:
        """Returns the other DGDs' workers that a graph's frontends discover, by default cached."""
        prefix = scope_prefix(*graph) if self.mode.runs_pods else dynamo_namespace(*graph)
        return (among or self.cache.neighbours).found_by(graph.namespace, graph.name, prefix)

    def forget_graph(self, key: Key) -> None:
        self.results.discard(key)
        self.config_maps.forget(key)
        self.slots.wait(key, None)
        self.slots.release(key)
        self._memories.pop(key, None)

    def forget(self) -> None:
        """Drops the leader's state, which is out of date once another replica has led."""
        self.results, self.slots, self._memories = Results(), RolloutSlots(self.enqueue_graph), {}
        self.config_maps.clear()

    async def annotate(
        self, dgd: Json, annotations: Mapping[str, str | None], through: str | None = None
    ) -> Json:
        """Patches a DGD's annotations, and returns the stored DGD. None removes an annotation.

        The patch fails with a conflict if the DGD has changed since it was read. `through` is an
        API version to send the patch in.
        """
        metadata = {
            "resourceVersion": dgd["metadata"]["resourceVersion"],
            "annotations": annotations,
        }
        return await self.api.patch(DGD, *key_of(dgd), {"metadata": metadata}, through=through)

    async def event(
        self, obj: Json, type_: Literal["Normal", "Warning"], reason: str, message: str
    ) -> None:
        """Logs a transition and records it as an Event. A lost Event fails nothing."""
        key, now = key_of(obj), timestamp(self.now())
        where = {"kind": obj["kind"], "object": str(key), "reason": reason}
        log.log(logging.INFO if type_ == "Normal" else logging.WARNING, message, extra=where)
        event = {
            "apiVersion": EVENT.api_version,
            "kind": EVENT.kind,
            "metadata": {
                "generateName": f"{key.name[:50].rstrip('.-')}-",
                "namespace": key.namespace or "default",
            },
            "involvedObject": {
                "apiVersion": obj["apiVersion"],
                "kind": obj["kind"],
                "namespace": key.namespace,
                "name": key.name,
                "uid": obj["metadata"]["uid"],
            },
            "type": type_,
            "reason": reason,
            "message": message[:_MAX_EVENT_MESSAGE],
            "source": {"component": MANAGER},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await self.api.create(event)
        except ApiError as error:
            if not error.namespace_terminating:
                log.warning("could not record an event: %s", error, extra=where)
