"""Talks to frontend pods: reads their metrics, and reads and sets their busy thresholds.

It also asks a worker whether it is alive, and how many requests it runs.
"""

import functools
import ipaddress
import os
from typing import Self

import aiohttp
import orjson
from pydantic import BaseModel, ValidationError
from yarl import URL

from dgd_admission.api.live_status import Thresholds
from dgd_admission.clients.metrics_page import PREFIX, parse_metrics
from dgd_admission.shedding.reading import MetricSeries
from dgd_admission.shedding.unresponsive import CheckResult
from dgd_admission.standalone import guard

MAX_REPLY_BYTES = 8 * 2**20
_TIMEOUT = aiohttp.ClientTimeout(total=2)
_HEALTH_TIMEOUT = aiohttp.ClientTimeout(total=1.8, sock_connect=1.5)
"""Ends before the second tick, and distinguishes a failed connection from a silent worker."""
_TOKENS = "active_prefill_tokens_threshold"
_JSON = {"Content-Type": "application/json"}


class FrontendError(Exception):
    """A frontend gave no answer that we can use."""


class NotFoundError(FrontendError):
    """The frontend has no such route, or does not know the model yet."""


class InvalidRequestError(FrontendError):
    """The frontend does not accept the body of a request."""


class NoConnectionError(FrontendError):
    """Nothing listens at the frontend's address."""


class HangError(FrontendError):
    """The frontend did not answer in time."""


_ERRORS = {400: InvalidRequestError, 404: NotFoundError, 422: InvalidRequestError}


def error_of(method: str, url: URL, status: int) -> FrontendError:
    return _ERRORS.get(status, FrontendError)(f"{method} {url.path} gave HTTP {status}")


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


@functools.lru_cache(maxsize=2**12)
def root_url(address: str, port: int, tls: bool = False) -> URL:
    return URL.build(scheme="https" if tls else "http", host=address, port=port)


def _has_route(url: URL) -> bool:
    in_cluster = "KUBERNETES_SERVICE_HOST" in os.environ
    return in_cluster or ipaddress.ip_address(url.host or "").is_loopback


class FrontendClient:
    """An HTTP client for frontends and workers. Connections stay open until its block ends."""

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            # With a connection limit, frontends that hang would delay the others.
            # No certificate names a pod's address, so none is verified. We send nothing secret.
            connector=aiohttp.TCPConnector(limit=0, ssl=False),
            timeout=_TIMEOUT,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=["Accept-Encoding"],
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def metrics(
        self, root: URL, names: tuple[str, ...], prefix: bytes = PREFIX
    ) -> list[MetricSeries]:
        page = await self._request("GET", root / "metrics")
        try:
            return parse_metrics(page, names, prefix)
        except ValueError as error:
            raise FrontendError(f"/metrics is not in Prometheus' format: {error}") from error

    async def body_bytes(self, admin: URL) -> float | None:
        """Returns the total body size of the requests that a guard saw admitted, if it reports."""
        try:
            page = await self._request("GET", admin.with_path(guard.METRICS_PATH))
            found = parse_metrics(page, (guard.BYTES_COUNTER,), b"")
        except (FrontendError, ValueError):
            return None
        return found[0].value if found else None

    async def thresholds(self, root: URL) -> dict[str, Thresholds]:
        """Returns the thresholds of each model and adapter that the frontend lists, by name."""
        try:
            listing = _Listing.model_validate_json(
                await self._request("GET", root / "busy_threshold")
            )
            return {
                entry.model: Thresholds.of(
                    entry.active_decode_blocks_threshold,
                    entry.active_prefill_tokens_threshold,
                    entry.active_prefill_tokens_threshold_frac,
                )
                for entry in listing.thresholds
            }
        except ValidationError as error:
            raise FrontendError("/busy_threshold gave no list of thresholds") from error

    async def set_thresholds(
        self, root: URL, model: str, thresholds: Thresholds, *, tokens: bool = True
    ) -> bool:
        """Sets a model's thresholds, and returns whether the frontend took the token count.

        A frontend ignores fields that it does not know, so only its reply shows this.
        """
        body = {
            "model": model,
            "active_decode_blocks_threshold": thresholds.kv_share,
            f"{_TOKENS}_frac": thresholds.prefill_batches,
            **({_TOKENS: thresholds.prefill_tokens} if tokens else {}),
        }
        reply = await self._request("POST", root / "busy_threshold", orjson.dumps(body))
        try:
            return _Entry.model_validate_json(reply).active_prefill_tokens_threshold is not None
        except ValidationError as error:
            raise FrontendError("/busy_threshold did not confirm the thresholds") from error

    async def workers(self, root: URL) -> set[int]:
        """Returns the workers in the frontend's routing table, or else those in `discovered`."""
        try:
            routed = {
                int(series.labels["router_worker_id"])
                for series in await self.metrics(root, ("router_worker_state",))
                if series.value == 1 and series.labels.get("state") != "pending"
            }
        except (KeyError, ValueError) as error:
            raise FrontendError("it names no workers") from error
        return routed or await self.discovered(root)

    async def discovered(self, root: URL) -> set[int]:
        """Returns the workers that a frontend before Dynamo 1.7 lists at `/health`."""
        try:
            health = _Health.model_validate_json(await self._request("GET", root / "health"))
        except ValidationError as error:
            raise FrontendError("it names no workers") from error
        return {found.instance_id for found in health.instances}

    async def running(self, worker: URL) -> float | None:
        """Returns the number of requests in a worker's engine.

        A gate that has no limit is off and counts nothing, so the handler's count is the fallback.
        """
        at_gate = "backend_admission_engine_request_count"
        at_handler = "component_inflight_requests"
        page = await self.metrics(worker, (at_gate, at_handler), b"dynamo_")
        gated = sum(series.value for series in page if series.name == at_gate)
        handled = sum(
            s.value
            for s in page
            if s.labels.get("dynamo_endpoint") == "generate" and s.name == at_handler
        )
        return gated or handled if page else None

    async def health(self, worker: URL) -> CheckResult:
        """Probes a worker. Any HTTP status means alive, since only a running process replies."""
        if not _has_route(worker):
            return CheckResult.UNREACHABLE
        try:
            async with self._session.get(
                worker / "live",
                # On a connection that was kept open, a lost network would look like silence.
                headers={"Connection": "close"},
                timeout=_HEALTH_TIMEOUT,
                allow_redirects=False,
            ):
                return CheckResult.IDLE
        except aiohttp.ClientError:
            return CheckResult.UNREACHABLE
        except TimeoutError:
            return CheckResult.NONE

    async def _request(self, method: str, url: URL, body: bytes | None = None) -> bytes:
        if not _has_route(url):
            raise FrontendError("the operator runs outside the cluster, where pods have no address")
        headers = _JSON if body else None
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
            raise HangError(f"{url.path} took over {_TIMEOUT.total:g} s") from error
        except aiohttp.ClientError as error:
            refused = isinstance(error.__cause__, ConnectionRefusedError)
            kind = NoConnectionError if refused else FrontendError
            raise kind(f"{url.path} failed: {type(error).__name__}") from error
        if guard.DOWN_HEADER in response.headers:
            raise NoConnectionError(f"{url.path} failed: the frontend behind the guard is down")
        if response.status != 200:
            raise error_of(method, url, response.status)
        return bytes(reply)


async def known_workers(address: str, port: int, tls: bool = False) -> set[int]:
    """Returns the instance IDs of a frontend's workers, or an empty set if it is unreachable."""
    try:
        async with FrontendClient() as frontends:
            return await frontends.workers(root_url(address, port, tls))
    except FrontendError:
        return set()
