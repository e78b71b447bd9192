"""What reconcilers, webhooks and the tuner share."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from dgd_admission.api.meta import Key, key_of, timestamp
from dgd_admission.api.names import MANAGER, Json
from dgd_admission.api.status import GraphStatus
from dgd_admission.api.tuning_status import TuningStatus
from dgd_admission.clients.kube.api import Api, ApiError
from dgd_admission.clients.kube.kinds import EVENT
from dgd_admission.controller.cache.store import Cache
from dgd_admission.controller.runtime.settings import OperatingMode, Settings

log = logging.getLogger(__name__)

_MAX_EVENT_MESSAGE = 1024


@dataclass
class Context:
    api: Api
    cache: Cache
    settings: Settings
    mode: OperatingMode
    """It changes when another DGD CRD replaces ours, so read it afresh each time."""
    enqueue_graph: Callable[[Key], None]
    enqueue_policy: Callable[[Key], None]
    now: Callable[[], datetime] = lambda: datetime.now(UTC)
    results: dict[Key, GraphStatus] = field(default_factory=dict)
    """By graph, what its last reconcile found."""
    advice: dict[Key, TuningStatus] = field(default_factory=dict)
    """By policy, what the tuner last found."""
    turns: dict[Key, set[Key]] = field(default_factory=dict)
    """By policy, the graphs that are taking its change now."""
    calm_since: dict[Key, datetime | None] = field(default_factory=dict)
    """By graph, when a pod last gave up its place on a node; None while one is doing so."""

    def forget(self) -> None:
        """Drop what only a leader knows: another may change it before this one leads again."""
        for remembered in (self.results, self.advice, self.turns, self.calm_since):
            remembered.clear()

    async def event(
        self, obj: Json, type_: Literal["Normal", "Warning"], reason: str, message: str
    ) -> None:
        """Log a transition and record it as an Event. A lost Event fails nothing."""
        # What follows the first line quotes a container or the API server, and may hold secrets.
        message = message.partition("\n")[0]
        key, now = key_of(obj), timestamp(self.now())
        where = {"kind": obj["kind"], "object": str(key), "reason": reason}
        log.log(logging.INFO if type_ == "Normal" else logging.WARNING, message, extra=where)
        event = {
            "apiVersion": EVENT.api_version,
            "kind": EVENT.kind,
            "metadata": {
                "generateName": f"{key.name[:50].rstrip('.-')}-",
                "namespace": key.namespace,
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
            if "being terminated" not in error.message:
                log.warning("could not record an event: %s", error, extra=where)
