"""Asks a frontend which workers it routes to."""

import os
import re

import aiohttp
from yarl import URL

_TIMEOUT = aiohttp.ClientTimeout(total=3)
_ROUTED = re.compile(
    r'_router_worker_state\{(?![^}]*state="pending")[^}]*router_worker_id="(\d{1,20})"[^}]*\} 1'
)


async def known_workers(address: str, port: int) -> set[int]:
    """Instance IDs. None at all from a frontend that we cannot reach, as under a NetworkPolicy."""
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        return set()  # Outside the cluster, a pod's address is somebody else's.
    root = URL.build(scheme="http", host=address, port=port)
    try:
        async with aiohttp.ClientSession(timeout=_TIMEOUT) as session:
            # Newer frontends show their routers' tables, and older ones what they have discovered.
            async with session.get(root / "metrics", allow_redirects=False) as response:
                if routed := _ROUTED.findall(await response.text()):
                    return set(map(int, routed))
            async with session.get(root / "health", allow_redirects=False) as response:
                return {found["instance_id"] for found in (await response.json())["instances"]}
    except (aiohttp.ClientError, TimeoutError, KeyError, TypeError, ValueError):
        return set()
