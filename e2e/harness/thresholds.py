"""The thresholds that a real frontend has."""

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import requests

from dgd_admission.api.live_status import Thresholds
from dgd_admission.api.names import Json
from e2e.cluster.base import Cluster

_POLL_SECONDS = 0.3


@contextlib.contextmanager
def admin_api(cluster: Cluster, frontend: Json) -> Iterator[str]:
    """The URL of a pod's admin routes: its guard's port, or else the clients'."""
    guarded = any(each["name"] == "guard" for each in frontend["spec"]["containers"])
    with cluster.expose_address(frontend["status"]["podIP"], 8002 if guarded else 8000) as url:
        yield url


def thresholds_at(url: str) -> Thresholds:
    """Of the only model. A frontend lists none that has never had a threshold."""
    reply = requests.get(f"{url}/busy_threshold", timeout=30)
    reply.raise_for_status()
    (entry,) = reply.json()["thresholds"] or [{}]
    names = ("decode_blocks_threshold", "prefill_tokens_threshold", "prefill_tokens_threshold_frac")
    return Thresholds.of(*(entry.get(f"active_{name}") for name in names))


@contextlib.contextmanager
def watching(url: str) -> Iterator[list[Thresholds]]:
    """Reads them several times in each of the operator's ticks, for the length of the block."""
    seen: list[Thresholds] = []
    done = threading.Event()

    def poll() -> None:
        while not done.wait(_POLL_SECONDS):
            seen.append(thresholds_at(url))

    with ThreadPoolExecutor(1) as thread:
        polling = thread.submit(poll)
        try:
            yield seen
        finally:
            done.set()
        polling.result()
