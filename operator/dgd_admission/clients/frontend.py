"""Talks to frontend pods: reads their metrics, and reads and sets their busy thresholds.

It also asks a worker how many requests it runs.
"""

import functools
import ipaddress
import math
import os
from collections.abc import Mapping
from typing import Self

import aiohttp
import orjson
from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel, ValidationError
from yarl import URL

from dgd_admission.api.live_status import Thresholds
from dgd_admission.shedding.reading import Series

MAX_REPLY_BYTES = 8 * 2**20
_TIMEOUT = aiohttp.ClientTimeout(total=2)
_PREFIX = b"dynamo_frontend_"
_ALWAYS_THERE = b"disconnected_clients gauge"


class FrontendError(Exception):
    """A frontend gave no answer that we can use."""


class NotFoundError(FrontendError):
    """It has no such route, or does not know the model yet."""


class _Entry(BaseModel):
    model: str
    active_decode_blocks_threshold: float | None = None
    active_prefill_tokens_threshold: int | None = None
    active_prefill_tokens_threshold_frac: float | None = None


class _Listing(BaseModel):
    thresholds: list[_Entry]


class _Instance(BaseModel):
    instance_id: int


class _Health(BaseModel):
    instances: list[_Instance]


def root_url(address: str, port: int) -> URL:
    return URL.build(scheme="http", host=address, port=port)


class Frontends:
    """Keeps connections open for as long as the block runs."""

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            # With a limit, frontends that hang would hold up the others.
            connector=aiohttp.TCPConnector(limit=0),
            timeout=_TIMEOUT,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=["Accept-Encoding"],
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def metrics(
        self, root: URL, names: tuple[str, ...], prefix: bytes = _PREFIX
    ) -> list[Series]:
        page = await self._request("GET", root / "metrics")
        try:
            return parse_metrics(page, names, prefix)
        except ValueError as error:
            raise FrontendError(f"/metrics is not in Prometheus' format: {error}") from error

    async def thresholds(self, root: URL) -> dict[str, Thresholds]:
        """By model, for the models that have any set."""
        try:
            listing = _Listing.model_validate_json(
                await self._request("GET", root / "busy_threshold")
            )
            found = {
                entry.model: Thresholds.of(
                    entry.active_decode_blocks_threshold,
                    entry.active_prefill_tokens_threshold,
                    entry.active_prefill_tokens_threshold_frac,
                )
                for entry in listing.thresholds
            }
        except ValidationError as error:
            raise FrontendError("/busy_threshold gave no list of thresholds") from error
        return {model: values for model, values in found.items() if values != Thresholds()}

    async def set_thresholds(self, root: URL, model: str, thresholds: Thresholds) -> None:
        body = {
            "model": model,
            "active_decode_blocks_threshold": thresholds.kv_share,
            "active_prefill_tokens_threshold": thresholds.prefill_tokens,
            "active_prefill_tokens_threshold_frac": thresholds.prefill_batches,
        }
        await self._request("POST", root / "busy_threshold", orjson.dumps(body))

    async def workers(self, root: URL) -> set[int]:
        """Newer frontends show their routers' tables, and older ones what they have discovered."""
        try:
            routed = {
                int(series.labels["router_worker_id"])
                for series in await self.metrics(root, ("router_worker_state",))
                if series.value == 1 and series.labels.get("state") != "pending"
            }
            if routed:
                return routed
            health = _Health.model_validate_json(await self._request("GET", root / "health"))
        except (KeyError, ValueError) as error:
            raise FrontendError("it names no workers") from error
        return {found.instance_id for found in health.instances}

    async def running(self, worker: URL) -> float | None:
        """The requests in a worker's engine. A gate that has no limit is off, and counts none."""
        at_gate, at_handler = (
            "backend_admission_engine_request_count",
            "component_inflight_requests",
        )
        page = await self.metrics(worker, (at_gate, at_handler), b"dynamo_")
        gated = sum(series.value for series in page if series.name == at_gate)
        handled = sum(
            s.value
            for s in page
            if s.labels.get("dynamo_endpoint") == "generate" and s.name == at_handler
        )
        return gated or handled if page else None

    async def _request(self, method: str, url: URL, body: bytes | None = None) -> bytes:
        in_cluster = "KUBERNETES_SERVICE_HOST" in os.environ
        if not in_cluster and not ipaddress.ip_address(url.host or "").is_loopback:
            raise FrontendError("the operator runs outside the cluster, where pods have no address")
        headers = {"Content-Type": "application/json"} if body else None
        try:
            async with self._session.request(
                method, url, data=body, headers=headers, allow_redirects=False
            ) as response:
                reply = bytearray()
                async for chunk in response.content.iter_any():
                    reply += chunk
                    if len(reply) > MAX_REPLY_BYTES:
                        raise FrontendError(f"{url.path} is over {MAX_REPLY_BYTES >> 20} MiB")
        except TimeoutError as error:
            raise FrontendError(f"{url.path} took over {_TIMEOUT.total:g} s") from error
        except aiohttp.ClientError as error:
            raise FrontendError(f"{url.path} failed: {type(error).__name__}") from error
        if response.status != 200:
            kind = NotFoundError if response.status == 404 else FrontendError
            raise kind(f"{method} {url.path} gave HTTP {response.status}")
        return bytes(reply)


async def known_workers(address: str, port: int) -> set[int]:
    """Instance IDs. None at all from a frontend that we cannot reach, as under a NetworkPolicy."""
    try:
        async with Frontends() as frontends:
            return await frontends.workers(root_url(address, port))
    except FrontendError:
        return set()


def parse_metrics(page: bytes, names: tuple[str, ...], usual: bytes = _PREFIX) -> list[Series]:
    """The series whose names start with one of `names` after the frontend's prefix.

    A page has a thousand lines and comes every second. So the parser sees only the wanted series,
    and each of them only the first time.
    """
    before, found, _ = page.partition(_ALWAYS_THERE)
    prefix = before.rpartition(b" ")[2] if found else usual  # DYN_METRICS_PREFIX changes it.
    starts = tuple(start + name.encode() for start in {prefix, usual} for name in names)
    heads = (line.rpartition(b" ") for line in page.split(b"\n") if line.startswith(starts))
    every = (Series(*_identity(head, prefix), float(value)) for head, _, value in heads)
    return [series for series in every if math.isfinite(series.value) and series.value >= 0]


def _identity(head: bytes, prefix: bytes) -> tuple[str, Mapping[str, str]]:
    if len(head) > 1024:
        raise ValueError("a series has over 1,024 bytes of labels")
    return _parsed(head.removeprefix(prefix).removeprefix(_PREFIX))


@functools.lru_cache(maxsize=2**15)
def _parsed(head: bytes) -> tuple[str, Mapping[str, str]]:
    (family,) = text_string_to_metric_families(f"{head.decode()} 0\n")
    return family.samples[0].name, family.samples[0].labels
