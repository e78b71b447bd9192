"""What the operator knows of the cluster, from listings, watches and its own writes.

The three arrive in any order, so resource versions decide what is newest. Objects that come out of
the cache are shared: never change one.
"""

import marshal
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import orjson

from dgd_admission.admission.choose import Ranked, applies_to, identity_of, rank_policies, retains
from dgd_admission.api.enforced import enforced_in
from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import DYNAMO_GRAPH_LABEL, LAST_APPLIED_ANNOTATION, Json
from dgd_admission.api.parse import PolicyError, parse_policy
from dgd_admission.api.policy import Mode, Policy, PolicyRef
from dgd_admission.clients.kube.kinds import (
    CHILDREN,
    DEPLOYMENT,
    DGD,
    NAMESPACE,
    POD,
    POLICIES,
    Kind,
    policy_kind,
)
from dgd_admission.clients.kube.wire import too_deep
from dgd_admission.controller.cache.neighbours import NeighbourIndex
from dgd_admission.controller.cache.policy_index import Policies
from dgd_admission.controller.runtime import metrics
from dgd_admission.injection import migration

Listener = Callable[[Kind, Json | None, Json | None], None]
"""Called on a change that needs a reconcile, with the kind, the old object and the new object."""

_UNPACKED = frozenset((DGD, NAMESPACE, *POLICIES))
_CACHED = _UNPACKED | {POD, *CHILDREN}
_CACHED_SPEC_FIELD = {DEPLOYMENT: "replicas", POD: "nodeName"}
_SPEC_DIGEST = "specDigest"
_UNREADABLE: Json = {"mode": Mode.AUDIT, "defaults": {"queueLimit": "auto"}}
_TOMBSTONE_SECONDS = 120


class _Tombstone(NamedTuple):
    """Stops a late event from reviving a deleted object. Our own deletes return no version."""

    version: int
    uid: str | None
    expires: float


class Cache:
    def __init__(self, listener: Listener = lambda kind, old, new: None) -> None:
        self.listener = listener
        self._in_flight: dict[tuple[Kind, Key], list[Json]] = {}
        self.clear()

    def clear(self) -> None:
        self._objects: dict[Kind, dict[str, dict[str, Json | bytes]]] = {
            kind: {} for kind in _CACHED
        }
        self._by_graph: dict[Kind, dict[Key, tuple[str, ...]]] = {kind: {} for kind in _CACHED}
        self._tombstones: dict[tuple[Kind, Key], _Tombstone] = {}
        self._policies = Policies()
        self.neighbours = NeighbourIndex(self._on_neighbours)
        self._problems: dict[tuple[Kind, Key], str] = {}

    def get(self, kind: Kind, key: Key) -> Json | None:
        stored = self._objects[kind].get(key.namespace, {}).get(key.name)
        return None if stored is None else _unpacked(stored)

    def in_namespace(self, kind: Kind, namespace: str) -> list[Json]:
        return list(map(_unpacked, self._objects[kind].get(namespace, {}).values()))

    def of_graph(self, kind: Kind, graph: Key) -> list[Json]:
        """A graph's children or pods of one kind."""
        names = self._by_graph[kind].get(graph, ())
        objects = self._objects[kind].get(graph.namespace, {})
        return [_unpacked(stored) for stored in map(objects.get, names) if stored]

    def has_any(self, kind: Kind, graph: Key) -> bool:
        return graph in self._by_graph[kind]

    def keys(self, kind: Kind) -> list[Key]:
        return [Key(space, name) for space, names in self._objects[kind].items() for name in names]

    def policies(self, graph: Key, labels: Mapping[str, str] | None = None) -> list[Policy]:
        """Returns the policies that may govern a graph. `labels` replace its namespace's labels.

        An unreadable policy counts as its last readable version, or else as an audit.
        """
        labels = self.namespace_labels(graph.namespace) if labels is None else labels
        wide = (p for p in self.cluster_policies() if p.covers(graph.namespace, labels))
        found = [*self._policies.candidates(graph), *wide]
        if self._policies.suspended and (dgd := self.get(DGD, graph)):
            refs = (PolicyRef.parse(each, graph.namespace) for each in enforced_in(dgd).sources)
            sources = (self._policies.suspended.get(Key(*ref)) for ref in sorted(refs))
            found += [each for each in sources if each and each not in found]
        return found

    def ranked_policies(self, dgd: Json) -> Ranked:
        return rank_policies(identity_of(dgd), self.policies(key_of(dgd)))

    def cluster_policies(self) -> list[Policy]:
        return self._policies.of_cluster()

    def suspended_policies(self, namespace: str) -> list[Policy]:
        """Returns the suspended policies of a namespace, and those of the cluster."""
        suspended = self._policies.suspended.values()
        return [policy for policy in suspended if policy.ref.namespace in ("", namespace)]

    def namespace_labels(self, namespace: str) -> Mapping[str, str]:
        found = self.get(NAMESPACE, Key("", namespace))
        return found["metadata"]["labels"] if found else {}

    def governed_by(self, policy: Policy) -> list[Json]:
        """Returns the DGDs that a policy targets, and the DGDs that it retains while suspended."""
        own, name, found = policy.ref.namespace, policy.graph_name, list[Json]()
        if name and not policy.spec.suspend:
            return list(filter(None, [self.get(DGD, Key(own, name))]))
        for namespace in [own] if own else list(self._objects[DGD]):
            in_scope = policy.covers(namespace, self.namespace_labels(namespace))
            applies = applies_to if in_scope else retains
            dgds = self.in_namespace(DGD, namespace) if in_scope or policy.spec.suspend else ()
            found += (dgd for dgd in dgds if applies(policy, identity_of(dgd)))
        return found

    def policy_keys(self) -> list[Key]:
        return [key for kind in POLICIES for key in self.keys(kind)]

    def policy(self, key: Key) -> Policy | None:
        return self._policies.get(key)

    def stored_policy(self, key: tuple[str, str]) -> Json | None:
        return self.get(policy_kind(key), Key(*key))

    def stored_policies(self, policies: Iterable[Policy]) -> list[Json]:
        return list(filter(None, (self.stored_policy(policy.ref) for policy in policies)))

    def problem(self, kind: Kind, key: Key) -> str | None:
        """Why a DGD or policy that got past the webhook cannot be used as it is stored."""
        return self._problems.get((kind, key))

    def on_event(self, kind: Kind, change: str | None, obj: Json) -> None:
        if change == "DELETED":
            self.remove(kind, key_of(obj), version_of(obj))
        elif change != "BOOKMARK":
            self.put(kind, obj)

    def put(self, kind: Kind, obj: Json) -> None:
        """Stores an object from a watch or a listing, unless the cache has a newer version."""
        key = key_of(obj)
        if (early := self._in_flight.get((kind, key))) is not None:
            early.append(obj)
            return
        old = self.get(kind, key)
        if new := self._store(kind, key, old, obj):
            self.listener(kind, old, new)

    def remove(self, kind: Kind, key: Key, version: int) -> None:
        """Records that the object did not exist at this resource version."""
        old = self.get(kind, key)
        if old is None or version_of(old) <= version:
            self._drop(kind, key, version, None)
            if old:
                self.listener(kind, old, None)

    def prune(self, kind: Kind, namespace: str | None, listed: Collection[Key], at: int) -> None:
        """Drops the objects that a full listing lacks: they were deleted while no watch ran."""
        for key in self.keys(kind):
            if namespace in (None, key.namespace) and key not in listed:
                self.remove(kind, key, at)
        now = time.monotonic()
        self._tombstones = {key: t for key, t in self._tombstones.items() if t.expires > now}

    @contextmanager
    def writing(self, kind: Kind, key: Key) -> Iterator[None]:
        """Defers an object's events during our write, whose own event would cause a reconcile."""
        if kind in POLICIES or (kind, key) in self._in_flight:  # Webhooks need policies at once.
            yield
            return
        self._in_flight[kind, key] = []
        try:
            yield
        finally:
            for obj in self._in_flight.pop((kind, key)):
                self.put(kind, obj)

    def written(self, kind: Kind, obj: Json, subresource: str | None) -> None:
        metrics.WRITES.labels(kind.kind).inc()
        if kind not in _CACHED:
            return
        key = key_of(obj)
        old = self.get(kind, key)
        new = self._store(kind, key, old, obj)
        if not (old and new):
            return
        # A write's response can include another client's change, whose event then looks stale.
        if subresource == "status":
            changed = _intent(old) != _intent(new)
        else:
            changed = kind in _UNPACKED or old.get("status") != new.get("status")
        if changed:
            self.listener(kind, old, new)

    def deleted(self, kind: Kind, key: Key) -> None:
        metrics.WRITES.labels(kind.kind).inc()
        if kind in _CACHED and (old := self.get(kind, key)):
            self._drop(kind, key, version_of(old), old["metadata"].get("uid"))

    def _store(self, kind: Kind, key: Key, old: Json | None, obj: Json) -> Json | None:
        version = version_of(obj)
        if old and version <= version_of(old):
            return None
        if (gone := self._tombstones.get((kind, key))) and (
            version <= gone.version or (gone.uid and gone.uid == obj["metadata"].get("uid"))
        ):
            return None
        new = _slim(kind, obj)
        if kind == DGD:
            self._check_depth(key, new)
        elif kind in POLICIES:
            self._parse_policy(kind, key, old, new)
        else:
            self._index(kind, key, old, new)
        # Children and pods are many, and seldom read: packed, they take a quarter of the memory.
        stored = new if kind in _UNPACKED else marshal.dumps(new)
        self._objects[kind].setdefault(key.namespace, {})[key.name] = stored
        if kind == DGD and not (old and old.get("spec") == new.get("spec")):
            self.neighbours.put(key, new)
        return new

    def _drop(self, kind: Kind, key: Key, version: int, uid: str | None) -> None:
        self._tombstones[kind, key] = _Tombstone(
            version, uid, time.monotonic() + _TOMBSTONE_SECONDS
        )
        self._problems.pop((kind, key), None)
        if kind in POLICIES:
            self._policies.discard(key)
        self._index(kind, key, self.get(kind, key), None)
        _discard(self._objects[kind], key)
        if kind == DGD:
            self.neighbours.discard(key)

    def _on_neighbours(self, key: Key) -> None:
        """Reports the DGD as changed, because its findings name its neighbours."""
        if host := self.get(DGD, key):
            self.listener(DGD, host, host)

    def _index(self, kind: Kind, key: Key, old: Json | None, new: Json | None) -> None:
        index = self._by_graph[kind]
        before, after = graph_of(old), graph_of(new)
        if before == after:
            return
        if before and (rest := tuple(n for n in index.pop(before, ()) if n != key.name)):
            index[before] = rest
        if after:
            index[after] = (*index.get(after, ()), key.name)

    def _check_depth(self, key: Key, dgd: Json) -> None:
        self._problems.pop((DGD, key), None)
        if too_deep(dgd):
            self._problems[DGD, key] = "its spec is nested too deeply to be read"
            dgd["spec"] = {}

    def _parse_policy(self, kind: Kind, key: Key, old: Json | None, new: Json) -> None:
        self._problems.pop((kind, key), None)
        if old and old["metadata"].get("uid") != new["metadata"].get("uid"):
            self._policies.discard(key)
        try:
            policy = parse_policy(new)
        except PolicyError as error:
            self._problems[kind, key] = str(error)
            if self._policies.get(key) is None:
                # No readable version is known, as after a restart. Without the policy its graphs
                # would lose their limits, so an audit stands in, which keeps them.
                spec = _UNREADABLE | {"target": new.get("spec", {}).get("target")}
                with suppress(PolicyError):
                    self._policies.put(key, parse_policy(new | {"spec": spec}))
        else:
            self._policies.put(key, policy)


def version_of(obj: Json) -> int:
    return int(obj["metadata"]["resourceVersion"])


def spec_digest(deployment: Json) -> str:
    """Returns a digest of the spec without `replicas`. The cache keeps it in place of the spec."""
    if _SPEC_DIGEST in deployment:
        return str(deployment[_SPEC_DIGEST])
    spec = deployment.get("spec", {}) | {"replicas": 0}
    return f"{zlib.crc32(orjson.dumps(spec, option=orjson.OPT_SORT_KEYS)):08x}"


def graph_of(obj: Json | None) -> Key | None:
    """The graph that a child or pod belongs to."""
    if obj and (name := (obj["metadata"].get("labels") or {}).get(DYNAMO_GRAPH_LABEL)):
        return Key(key_of(obj).namespace, name)
    return None


def _unpacked(stored: Json | bytes) -> Json:
    obj: Json = marshal.loads(stored) if isinstance(stored, bytes) else stored
    return obj


def _intent(obj: Json) -> list[object]:
    fields = ("uid", "generation", "labels", "annotations", "deletionTimestamp")
    return [obj["metadata"].get(name) for name in fields]


def _slim(kind: Kind, obj: Json) -> Json:
    if kind == NAMESPACE:
        known = {name: obj["metadata"][name] for name in ("name", "uid", "resourceVersion")}
        return {"metadata": known | {"labels": obj["metadata"].get("labels") or {}}}
    metadata = {name: value for name, value in obj["metadata"].items() if name != "managedFields"}
    if LAST_APPLIED_ANNOTATION in (annotations := metadata.get("annotations") or {}):
        metadata["annotations"] = {
            k: v for k, v in annotations.items() if k != LAST_APPLIED_ANNOTATION
        }
    slim = {**obj, "metadata": metadata}
    if field := _CACHED_SPEC_FIELD.get(kind):
        slim["spec"] = {name: value for name, value in obj.get("spec", {}).items() if name == field}
    if kind == DEPLOYMENT:
        slim[_SPEC_DIGEST] = spec_digest(obj)
    if kind == POD and (env := migration.variables_in(obj)):
        slim["spec"]["containers"] = [{"env": env}]
    return slim


def _discard(by_namespace: dict[str, dict[str, Any]], key: Key) -> None:
    if names := by_namespace.get(key.namespace):
        names.pop(key.name, None)
        if not names:
            del by_namespace[key.namespace]
