"""Whether the operator that wrote a status still runs, as its leader's Lease tells."""

import asyncio
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import NamedTuple

from dgd_admission.api.meta import Key, timestamp
from dgd_admission.api.names import MANAGER, Json
from dgd_admission.clients.kube.api import Api
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import LEASE

DEFAULT_LEASE = Key(MANAGER, MANAGER)
"""The Lease to check where no status names one."""
_RENEWAL_SECONDS = 4
"""A leader renews its Lease, and a standby tries to take a free Lease, every two seconds."""


class Presence(NamedTuple):
    lease: Key
    running: bool | None
    """None where the Lease does not tell."""
    last_seen: datetime | None = None
    """When an operator that no longer runs last renewed its Lease."""
    why_unknown: str = ""

    def to_json(self) -> Json:
        seen = {"lastSeen": timestamp(self.last_seen)} if self.last_seen else {}
        return {"lease": str(self.lease), "running": self.running} | seen


def lease_of(objects: Iterable[Json | None]) -> Key | None:
    """Returns the first Lease that the status of one of these DGDs and policies names."""
    for obj in filter(None, objects):
        namespace, _, name = str(obj.get("status", {}).get("operatorLease")).partition("/")
        if namespace and name:
            return Key(namespace, name)
    return None


async def presence_of(api: Api, named: Key | None, now: Callable[[], datetime]) -> Presence:
    """Polls a Lease that looks expired: our clock may be wrong, or a standby about to take over."""
    key = named or DEFAULT_LEASE
    try:
        if (lease := await api.get(LEASE, *key)) is None:
            why_unknown = "" if named else f"there is no Lease {key}"
            return Presence(key, False if named else None, why_unknown=why_unknown)
        spec = lease.get("spec") or {}
        renewed = datetime.fromisoformat(spec["renewTime"]) if spec.get("renewTime") else None
        duration = spec.get("leaseDurationSeconds", 0) if spec.get("holderIdentity") else 0
        if renewed and abs((now() - renewed).total_seconds()) < duration:
            return Presence(key, True)
        for _ in range(_RENEWAL_SECONDS):
            await asyncio.sleep(1)
            later = (await api.get(LEASE, *key) or {}).get("spec") or {}
            if later.get("renewTime") not in (None, spec.get("renewTime")):
                return Presence(key, True)
    except ApiError as error:
        why = f"HTTP status {error.status}" if error.status else "no answer"
        return Presence(key, None, why_unknown=f"the Lease {key} cannot be read ({why})")
    return Presence(key, False, renewed)
