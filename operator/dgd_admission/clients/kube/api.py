"""The Kubernetes API as raw JSON. The client's model classes cost far more than the requests."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from email.utils import unquote
from http import HTTPStatus
from typing import Any, Protocol, TypeAlias
from urllib.parse import quote

import aiohttp
import orjson
from yarl import URL

from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import DGD_GROUP, DGD_VERSIONS, MANAGER, Json
from dgd_admission.clients.kube.connection import Connection, find_cluster, no_cluster
from dgd_admission.clients.kube.errors import ApiError as ApiError
from dgd_admission.clients.kube.errors import NotLeaderError as NotLeaderError
from dgd_admission.clients.kube.kinds import DGD, Kind, kind_of
from dgd_admission.clients.kube.wire import decode

REQUEST_TIMEOUT = 10
WATCH_SECONDS = 15
"""The server ends each watch after this long, so one that lasts longer has gone silent."""
WATCH_TIMEOUT = WATCH_SECONDS + 5
_PAGE_SIZE = 100
_RETRIES = 10

Objects: TypeAlias = list[Json]
Patch: TypeAlias = Json | list[Json]


class Observer(Protocol):
    """Is told the result of each write before the writer gets it."""

    def writing(self, kind: Kind, key: Key) -> AbstractContextManager[None]: ...

    def written(self, kind: Kind, obj: Json, subresource: str | None) -> None: ...

    def deleted(self, kind: Kind, key: Key) -> None: ...


@dataclass
class Api:
    session: aiohttp.ClientSession
    connection: Connection
    may_write: Callable[[], bool] = lambda: True
    observer: Observer | None = None
    manager: str = MANAGER
    warn: Callable[[str], None] | None = None
    """Called with each warning that the server sends, such as a webhook's."""
    dgd_version: str | None = field(default=None, init=False)

    async def get(
        self, kind: Kind, namespace: str | None, name: str, *, through: str | None = None
    ) -> Json | None:
        """Returns an object, or None. `through` is an API version in place of the default."""
        try:
            return await self._json("GET", await self._path(kind, namespace, name, through=through))
        except ApiError as error:
            if error.not_found:
                return None
            raise

    async def list(
        self, kind: Kind, namespace: str | None, *, label_selector: str | None = None
    ) -> Objects:
        """Lists the objects in a namespace, or in all namespaces if `namespace` is None."""
        pages = self.pages(kind, namespace, label_selector=label_selector)
        return [item async for items, _ in pages for item in items]

    async def pages(
        self,
        kind: Kind,
        namespace: str | None,
        *,
        label_selector: str | None = None,
        name: str | None = None,
    ) -> AsyncIterator[tuple[Objects, str]]:
        """Yields the pages of one consistent listing, each with the listing's resource version."""
        path = await self._path(kind, namespace)
        query = {"limit": _PAGE_SIZE, **_selecting(label_selector, name)}
        while True:
            page = await self._json("GET", path, query)
            for item in page["items"]:
                # Lists of built-in kinds leave these out.
                item.setdefault("apiVersion", kind.api_version)
                item.setdefault("kind", kind.kind)
            yield page["items"], page["metadata"]["resourceVersion"]
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    async def watch(
        self,
        kind: Kind,
        namespace: str | None,
        since: str,
        *,
        label_selector: str | None = None,
        name: str | None = None,
    ) -> AsyncIterator[tuple[str, Json]]:
        """Yields the events after the resource version `since`, for `WATCH_SECONDS`."""
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": since,
            "timeoutSeconds": WATCH_SECONDS,
            **_selecting(label_selector, name),
        }
        path = await self._path(kind, namespace)
        async with self._open("GET", path, query, timeout=WATCH_TIMEOUT) as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(decode, lines):
                    if event["type"] == "ERROR":
                        raise ApiError.from_status(event["object"])
                    yield event["type"], event["object"]

    async def create(self, obj: Json, *, dry_run: bool = False) -> Json:
        kind = kind_of(obj)
        path = await self._path(kind, obj["metadata"].get("namespace"), through=obj["apiVersion"])
        if dry_run:
            return await self._json("POST", path, {"dryRun": "All"}, obj)
        return self._seen(kind, await self._json("POST", path, {"fieldManager": self.manager}, obj))

    async def apply(self, obj: Json) -> Json:
        """Server-side apply, taking over any field that another manager has changed."""
        kind = kind_of(obj)
        path = await self._path(kind, *key_of(obj), through=obj["apiVersion"])
        query = {"fieldManager": self.manager, "force": "true"}
        with self._writing(kind, key_of(obj)):
            result = await self._json("PATCH", path, query, obj, "application/apply-patch+yaml")
            return self._seen(kind, result)

    async def patch(
        self,
        kind: Kind,
        namespace: str | None,
        name: str,
        patch: Patch,
        subresource: str | None = None,
        *,
        through: str | None = None,
        dry_run: bool = False,
    ) -> Json:
        """Sends a dict as a merge patch, or a list as a JSON patch.

        `through` is an API version to send the patch in. The result is in the default version.
        """
        usual = await self._path(kind, namespace, name, subresource)
        path = await self._path(kind, namespace, name, subresource, through=through)
        media_type = f"application/{'merge' if isinstance(patch, dict) else 'json'}-patch+json"
        if dry_run:
            return await self._json("PATCH", path, {"dryRun": "All"}, patch, media_type)
        with self._writing(kind, Key(namespace or "", name)):
            result = await self._json(
                "PATCH", path, {"fieldManager": self.manager}, patch, media_type
            )
            if path != usual:
                result = await self._json("GET", usual)
            return self._seen(kind, result, subresource)

    async def delete(
        self,
        kind: Kind,
        namespace: str,
        name: str,
        *,
        uid: str | None = None,
        resource_version: str | None = None,
    ) -> None:
        """Delete an object and, in the background, what it owns. It may be gone already.

        An object that lacks the given uid or resource version stays, and the error is a conflict.
        """
        path = await self._path(kind, namespace, name)
        given = {"uid": uid, "resourceVersion": resource_version}
        options = {
            "propagationPolicy": "Background",
            "preconditions": {name: value for name, value in given.items() if value},
        }
        try:
            result = await self._json("DELETE", path, body=options)
        except ApiError as error:
            if not error.not_found:
                raise
            result = {}
        if result.get("metadata", {}).get("deletionTimestamp"):
            self._seen(kind, result)
        elif self.observer:
            self.observer.deleted(kind, Key(namespace, name))

    async def log(self, namespace: str, pod: str, container: str, *, limit_bytes: int) -> str:
        query = {"container": container, "limitBytes": limit_bytes}
        path = f"/api/v1/namespaces/{_segment(namespace)}/pods/{_segment(pod)}/log"
        async with self._open("GET", path, query) as response:
            return (await response.read()).decode(errors="replace")

    async def served_dgd_version(self) -> str:
        """Ask the cluster which DGD version to use."""
        for version in DGD_VERSIONS:
            if await self.serves_dgd(f"{DGD_GROUP}/{version}"):
                return version
        raise ApiError(404, f"the cluster serves no {DGD.kind}; is the operator installed?")

    async def serves_dgd(self, api_version: str) -> bool:
        try:
            served = await self._json("GET", f"/apis/{api_version}")
        except ApiError as error:
            if not error.not_found:
                raise
            return False
        return any(resource["name"] == DGD.plural for resource in served["resources"])

    async def _path(
        self, kind: Kind, namespace: str | None, *rest: str | None, through: str | None = None
    ) -> str:
        api_version = through or kind.api_version
        if kind == DGD and not through:
            self.dgd_version = self.dgd_version or await self.served_dgd_version()
            api_version = f"{DGD_GROUP}/{self.dgd_version}"
        parts = [*(("namespaces", namespace) if namespace else ()), kind.plural, *rest]
        root = "apis" if "/" in api_version else "api"
        return "/".join(["", root, api_version, *(_segment(part) for part in parts if part)])

    def _tell_of_warnings(self, response: aiohttp.ClientResponse) -> None:
        if self.warn:
            for header in response.headers.getall("Warning", ()):
                self.warn(unquote(header.removeprefix("299 - ")))

    def _writing(self, kind: Kind, key: Key) -> AbstractContextManager[None]:
        return self.observer.writing(kind, key) if self.observer else nullcontext()

    def _seen(self, kind: Kind, obj: Json, subresource: str | None = None) -> Json:
        if self.observer:
            self.observer.written(kind, obj, subresource)
        return obj

    async def _json(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        body: Patch | None = None,
        media_type: str = "application/json",
    ) -> Json:
        async with self._open(method, path, query, body, media_type) as response:
            result: Json = decode(await response.read())
            return result

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        body: Patch | None = None,
        media_type: str = "application/json",
        timeout: float = REQUEST_TIMEOUT,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Sends a request. Like kubectl, it retries on `Retry-After` and after renewing a token."""
        configuration = self.connection.configuration
        url = URL(configuration.host + path + _query_string(query or {}), encoded=True)
        retries, renewed = _RETRIES, False
        while True:
            headers = {"Content-Type": media_type}
            if authorization := await self.connection.authorization():
                headers["Authorization"] = authorization
            if method != "GET" and not self.may_write():
                raise NotLeaderError(f"{method} {path}: this replica is not the leader")
            try:
                async with self.session.request(
                    method,
                    url,
                    data=None if body is None else orjson.dumps(body),
                    headers=headers,
                    server_hostname=configuration.tls_server_name,
                    timeout=aiohttp.ClientTimeout(total=timeout),
                ) as response:
                    if response.status < HTTPStatus.BAD_REQUEST:
                        self._tell_of_warnings(response)
                        yield response
                        return
                    refusal = ApiError.from_response(response.status, await response.read())
            except (aiohttp.ClientError, TimeoutError) as error:
                raise ApiError(0, f"{method} {path}: {_cause(error, timeout)}") from error
            wait = response.headers.get("Retry-After", "")
            if refusal.transient and wait.isdecimal() and retries:
                retries -= 1
                await asyncio.sleep(int(wait))
            elif refusal.status == HTTPStatus.UNAUTHORIZED and not renewed:
                renewed = True
                if not await self.connection.renew(authorization):
                    raise refusal
            else:
                raise refusal


@asynccontextmanager
async def connect(kubeconfig: str | None = None, context: str | None = None) -> AsyncIterator[Api]:
    connection = await find_cluster(kubeconfig, context)
    try:
        session = connection.session()
    except OSError as error:
        raise no_cluster(error) from error
    async with session:
        yield Api(session, connection)


def _cause(error: Exception, timeout: float) -> str:
    if isinstance(error, aiohttp.ClientHttpProxyError):  # Its text contains the proxy's password.
        return f"the proxy answered {error.status} {error.message}"
    return str(error) or f"no answer in {timeout} s"


def _selecting(labels: str | None, name: str | None) -> dict[str, str | None]:
    return {"labelSelector": labels, "fieldSelector": name and f"metadata.name={name}"}


def _query_string(query: Mapping[str, Any]) -> str:
    pairs = [f"{name}={_segment(str(value))}" for name, value in query.items() if value is not None]
    return "?" + "&".join(pairs) if pairs else ""


def _segment(text: str) -> str:
    return quote(text, safe="")
