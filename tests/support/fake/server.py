"""The API server's verbs: preconditions, admission, validation and failures on demand."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from dgd_admission.api.meta import Key, key_of
from dgd_admission.clients.kube.errors import ApiError, StatusCause
from tests.support.fake import patches, validation
from tests.support.fake.store import Store

WRITES = ("create", "replace", "patch", "apply", "delete")


@dataclass
class Request:
    actor: str
    verb: str
    """One of `WRITES`, or get, list, watch or log."""
    kind: str
    key: Key
    body: dict | list | None = None
    subresource: str | None = None
    dry_run: bool = False
    warnings: list[str] = field(default_factory=list)

    def __repr__(self):
        return f"{self.verb} {self.kind} {self.key.name} {self.subresource or ''}".strip()


@dataclass
class Failure:
    matches: Callable[[Request], bool]
    error: ApiError
    times: float = math.inf
    stored: bool = False
    """Whether the write is stored despite the error, as when the response is lost."""

    def end(self):
        self.times = 0


class Server:
    def __init__(self, store: Store):
        self.store = store
        self.writes = []
        """Every write request, including those that fail or change nothing."""
        self.failures = []
        self.mutators, self.validators = [], []
        """`async (request, old, new)`. A mutator returns the object, and either may raise."""
        self.terminating = set()
        """The namespaces that are being deleted."""
        self._applied = {}

    async def write(self, request):
        self.writes.append(request)
        failure = self.failure_for(request)
        if failure and not failure.stored:
            raise failure.error
        while True:
            old = self.store.get(request.kind, request.key)
            new = await self._admitted(request, old, self._requested(request, old))
            # Somebody else may have written while a webhook was running.
            if self.store.get(request.kind, request.key) is old:
                break
        result = new if request.dry_run else self._stored(request, old, new)
        if failure:
            raise failure.error
        return result

    def failure_for(self, request):
        self.failures = [failure for failure in self.failures if failure.times > 0]
        for failure in self.failures:
            if failure.matches(request):
                failure.times -= 1
                return failure
        return None

    def _requested(self, request, old):
        verb, body = request.verb, request.body
        if old is None and verb in ("create", "apply"):
            return self._first(request)
        if old is None:
            raise not_found(request)
        if verb == "create":
            raise ApiError(409, f"{request.key.name} already exists", "AlreadyExists")
        if verb == "delete":
            _require(old, (body or {}).get("preconditions") or {})
            return None
        if verb == "replace":
            new = body
        elif verb == "apply":
            last = self._applied.get((old["metadata"]["uid"], request.actor))
            new = patches.applied(old, last, body)
        else:
            new = (patches.json_patch if isinstance(body, list) else patches.merge_patch)(old, body)
        _require(old, new["metadata"])
        return new

    def _first(self, request):
        if request.key.namespace in self.terminating:
            cause = StatusCause(
                "NamespaceTerminating", "metadata.namespace", "it is being terminated"
            )
            raise ApiError(403, "the namespace is being terminated", "Forbidden", [cause])
        # An apply's resource version is ignored where there is no object, and its uid is not.
        if request.verb == "apply" and request.body["metadata"].get("uid"):
            raise ApiError(409, "uid mismatch: there is no existing object", "Conflict")
        return patches.merge_patch(None, request.body)

    async def _admitted(self, request, old, new):
        if request.subresource:
            return new
        if new:
            for mutator in self.mutators:
                new = await mutator(request, old, new)
            validation.check(request.verb, old, new)
        for validator in self.validators:
            await validator(request, old, new)
        return new

    def _stored(self, request, old, new):
        store, actor = self.store, request.actor
        if request.subresource == "status":
            return store.set_status(actor, old, new.get("status"))
        if new is None:
            orphan = (request.body or {}).get("propagationPolicy") == "Orphan"
            return store.delete_gracefully(actor, old, orphan)
        stored = store.update(actor, new) if old else store.create(actor, new)
        if request.verb == "apply":
            metadata = {k: v for k, v in request.body["metadata"].items() if k != "resourceVersion"}
            self._applied[stored["metadata"]["uid"], actor] = request.body | {"metadata": metadata}
        return stored


def request_for(actor, verb, obj, **more):
    return Request(actor, verb, obj["kind"], key_of(obj), obj, **more)


def not_found(request):
    return ApiError(404, f'{request.kind} "{request.key.name}" not found', "NotFound")


def _require(old, stated):
    for name in ("uid", "resourceVersion"):
        if stated.get(name) not in (None, old["metadata"][name]):
            raise ApiError(409, f"the object has another {name} by now", "Conflict")
