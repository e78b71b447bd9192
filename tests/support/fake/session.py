"""Takes the place of aiohttp's session, so that the real `Api` talks to the fake server."""

import asyncio
from contextlib import asynccontextmanager
from email.utils import quote

import aiohttp
import orjson
from kubernetes.aio.client import Configuration
from multidict import CIMultiDict

from dgd_admission.api.meta import Key
from dgd_admission.clients.kube import kinds
from dgd_admission.clients.kube.api import Api
from dgd_admission.clients.kube.connection import Connection
from dgd_admission.clients.kube.errors import ApiError
from tests.support.fake.server import WRITES, Request, not_found
from tests.support.fake.store import labels_of

LATENCY = 0.005
_KINDS = {
    "configmaps": "ConfigMap",
    "nodes": "Node",
    "replicasets": "ReplicaSet",
    **{kind.plural: kind.kind for kind in vars(kinds).values() if isinstance(kind, kinds.Kind)},
}
_VERBS = {"POST": "create", "PUT": "replace", "PATCH": "patch", "DELETE": "delete"}


class Session:
    def __init__(self, server, actor, log_of=lambda pod: ""):
        self._server, self._store, self._actor, self._log_of = server, server.store, actor, log_of
        self.watch_lag = 0.001
        self.after_write = lambda request: None
        self.cut_off = False

    def api(self):
        return Api(self, Connection(Configuration("https://fake.invalid")))

    @asynccontextmanager
    async def request(self, method, url, *, data, headers, **_):
        await asyncio.sleep(LATENCY)
        try:
            if self.cut_off:
                raise ApiError(0, "no route to the API server")
            answer = await self._answer(method, url, data and orjson.loads(data), headers)
        except ApiError as error:
            if not error.status:
                raise aiohttp.ClientConnectionError(error.message) from error
            answer = _Response(orjson.dumps(_status(error)), error.status)
        try:
            yield answer
        finally:
            answer.close()

    async def _answer(self, method, url, body, headers):
        query, parts = url.query, url.parts[3 if url.parts[1] == "api" else 4 :]
        if not parts:
            return _json({"resources": [{"name": plural} for plural in _KINDS]})
        namespace = ""
        if parts[0] == "namespaces" and len(parts) > 2:
            _, namespace, *parts = parts
        plural, name, subresource = (*parts, None, None)[:3]
        if method == "GET":
            verb = subresource or ("get" if name else "watch" if "watch" in query else "list")
        else:
            verb = "apply" if "apply-patch" in headers["Content-Type"] else _VERBS[method]
        key = Key(namespace, name or (body or {}).get("metadata", {}).get("name", ""))
        request = Request(self._actor, verb, _KINDS[plural], key, body, subresource)
        if verb not in WRITES:
            return self._read(request, query)
        request.dry_run = "dryRun" in query
        try:
            answer = _json(await self._server.write(request) or {"kind": "Status"})
            answer.headers.extend(("Warning", f'299 - "{quote(w)}"') for w in request.warnings)
            return answer
        finally:
            self.after_write(request)

    def _read(self, request, query):
        if failure := self._server.failure_for(request):
            raise failure.error
        if request.verb == "watch":
            return _Watch(self, self._store, request, query)
        if request.verb == "list":
            items = list(filter(_selector(request, query), self._store.all(request.kind)))
            metadata = {"resourceVersion": str(self._store.version)}
            return _json({"items": items, "metadata": metadata})
        if not (obj := self._store.get(request.kind, request.key)):
            raise not_found(request)
        return _Response(self._log_of(obj).encode()) if request.verb == "log" else _json(obj)


class _Response:
    def __init__(self, body, status=200):
        self._body, self.status, self.headers = body, status, CIMultiDict()

    async def read(self):
        return self._body

    def close(self):
        pass


class _Watch(_Response):
    def __init__(self, session, store, request, query):
        super().__init__(b"")
        self._session, self._store, self._kind = session, store, request.kind
        self._selects = _selector(request, query)
        self._lines, self._last = asyncio.Queue(), 0
        self.content = self
        # A change's version is its place in the log.
        for change in store.changes[int(query["resourceVersion"]) - 1 :]:
            self._on_change(change)
        store.listeners.append(self._on_change)
        self._end = store.clock.later(int(query["timeoutSeconds"]), self._finish)

    async def iter_any(self):
        while line := await self._lines.get():
            yield line

    def close(self):
        self._end.cancel()
        self._store.listeners.remove(self._on_change)

    def _on_change(self, change):
        if change.kind == self._kind:
            was, now = (obj and self._selects(obj) for obj in (change.old, change.new))
            if now:
                self._send("MODIFIED" if was else "ADDED", change.new)
            elif was:
                metadata = change.old["metadata"] | {"resourceVersion": str(change.version)}
                self._send("DELETED", change.old | {"metadata": metadata})

    def _finish(self):
        self._send("BOOKMARK", {"metadata": {"resourceVersion": str(self._store.version)}})
        self._deliver(b"")

    def _send(self, type_, obj):
        self._deliver(orjson.dumps({"type": type_, "object": obj}) + b"\n")

    def _deliver(self, line):
        clock = self._store.clock
        self._last = max(clock.seconds + self._session.watch_lag, self._last + 1e-7)
        clock.loop.call_at(self._last, self._lines.put_nowait, line)


def _selector(request, query):
    labels = [term.partition("=") for term in query.get("labelSelector", "").split(",") if term]
    name = query.get("fieldSelector", "").removeprefix("metadata.name=")

    def selects(obj):
        metadata, has = obj["metadata"], labels_of(obj)
        return (
            request.key.namespace in ("", metadata.get("namespace"))
            and name in ("", metadata["name"])
            and all(key in has and value in ("", has[key]) for key, _, value in labels)
        )

    return selects


def _json(value):
    return _Response(orjson.dumps(value))


def _status(error):
    details = {"causes": [cause._asdict() for cause in error.causes]}
    return {"kind": "Status", "message": error.message, "reason": error.reason, "details": details}
