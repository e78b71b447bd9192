"""What etcd and the garbage collector do: versions, generations, owners and a log of changes."""

import itertools
from collections import defaultdict
from typing import NamedTuple

from dgd_admission.api.meta import Key, key_of
from dgd_admission.clients.kube.errors import ApiError

GARBAGE_COLLECTOR = "garbage-collector"
_COLLECTION_SECONDS = 0.2
_WITH_GENERATION = {
    "Deployment",
    "PodDisruptionBudget",
    "DynamoGraphDeployment",
    "DynamoAdmissionPolicy",
    "ClusterDynamoAdmissionPolicy",
    "DynamoGraphDeploymentScalingAdapter",
}
_SERVERS_OWN = ("uid", "creationTimestamp", "resourceVersion", "generation", "deletionTimestamp")


class Change(NamedTuple):
    time: float
    actor: str
    kind: str
    key: Key
    old: dict | None
    new: dict | None
    version: int

    @property
    def verb(self):
        return "create" if self.old is None else "delete" if self.new is None else "update"


class Store:
    """Stored objects are shared, and never changed in place. A `kind` is the kind's name."""

    def __init__(self, clock):
        self.clock = clock
        self.version = 1
        self.changes = []
        self.listeners = []
        self._objects = defaultdict(dict)
        self._dependents = defaultdict(dict)
        self._uids = set()
        self._serial = itertools.count(1)

    def get(self, kind, key):
        return self._objects[kind].get(key)

    def all(self, kind):
        return list(self._objects[kind].values())

    def dependents(self, owner, kind=None):
        found = self._dependents.get(owner["metadata"]["uid"], {})
        return [self._objects[k][key] for k, key in found if kind in (None, k)]

    def create(self, actor, obj):
        serial = next(self._serial)
        metadata = {k: v for k, v in obj["metadata"].items() if k not in _SERVERS_OWN}
        if "name" not in metadata:
            metadata["name"] = f"{metadata['generateName']}{serial:05}"
        metadata |= {"uid": f"uid-{serial}", "creationTimestamp": self.clock.timestamp()}
        if obj["kind"] in _WITH_GENERATION:
            metadata["generation"] = 1
        obj = obj | {"metadata": metadata}
        if self.get(obj["kind"], key_of(obj)):
            raise ApiError(409, f"{obj['kind']} {metadata['name']} already exists", "AlreadyExists")
        return self._commit(actor, None, obj)

    def update(self, actor, obj):
        """Replaces an object, except for its status."""
        old = self._objects[obj["kind"]][key_of(obj)]
        metadata = {k: v for k, v in obj["metadata"].items() if k not in _SERVERS_OWN}
        metadata |= {k: old["metadata"][k] for k in _SERVERS_OWN if k in old["metadata"]}
        new = {k: v for k, v in obj.items() if k != "status"} | {"metadata": metadata}
        if "status" in old:
            new["status"] = old["status"]
        if "generation" in metadata and _generational(old) != _generational(new):
            metadata["generation"] += 1
        return old if new == old else self._commit(actor, old, new)

    def set_status(self, actor, obj, status):
        old = self._objects[obj["kind"]][key_of(obj)]
        same = status == old.get("status")
        return old if same else self._commit(actor, old, old | {"status": status})

    def delete(self, actor, obj, *, grace=0, orphan=False):
        """With a grace period this only marks the object. A delete without grace removes it."""
        old = self._objects[obj["kind"]][key_of(obj)]
        if grace:
            if "deletionTimestamp" in old["metadata"]:
                return old
            marked = old["metadata"] | {
                "deletionTimestamp": self.clock.timestamp(grace),
                "deletionGracePeriodSeconds": grace,
            }
            return self._commit(actor, old, old | {"metadata": marked})
        for dependent in self.dependents(old) if orphan else ():
            self._release(dependent, keep=self._uids - {old["metadata"]["uid"]})
        return self._commit(actor, old, None)

    def delete_gracefully(self, actor, obj, orphan=False):
        runs = obj["kind"] == "Pod" and obj["spec"].get("nodeName")
        grace = obj["spec"].get("terminationGracePeriodSeconds", 30) if runs else 0
        return self.delete(actor, obj, grace=grace, orphan=orphan)

    def _commit(self, actor, old, new):
        self.version += 1
        kind, key = (new or old)["kind"], key_of(new or old)
        for owner in owners(old):
            del self._dependents[owner][kind, key]
        if new:
            new = new | {"metadata": new["metadata"] | {"resourceVersion": str(self.version)}}
            self._objects[kind][key] = new
            self._uids.add(new["metadata"]["uid"])
            for owner in owners(new):
                self._dependents[owner][kind, key] = None
            suspects = [] if self._uids.issuperset(owners(new)) else [new]
        else:
            del self._objects[kind][key]
            self._uids.remove(old["metadata"]["uid"])
            suspects = self.dependents(old)
        for suspect in suspects:
            self.clock.later(_COLLECTION_SECONDS, self._collect, suspect["kind"], key_of(suspect))
        change = Change(self.clock.seconds, actor, kind, key, old, new, self.version)
        self.changes.append(change)
        for listener in self.listeners:
            listener(change)
        return new

    def _collect(self, kind, key):
        obj = self.get(kind, key)
        if not self._uids.isdisjoint(owners(obj)):
            self._release(obj, keep=self._uids)
        elif owners(obj):
            self.delete_gracefully(GARBAGE_COLLECTOR, obj)

    def _release(self, obj, keep):
        metadata = dict(obj["metadata"])
        if rest := [o for o in metadata.pop("ownerReferences") if o["uid"] in keep]:
            metadata["ownerReferences"] = rest
        self.update(GARBAGE_COLLECTOR, obj | {"metadata": metadata})


def owners(obj):
    return [owner["uid"] for owner in obj["metadata"].get("ownerReferences") or ()] if obj else []


def owned_by(owner):
    """Returns the `ownerReferences` for an object that `owner` controls."""
    named = {key: owner["metadata"][key] for key in ("name", "uid")}
    return [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], **named, "controller": True}]


def labels_of(obj):
    return obj["metadata"].get("labels") or {}


def deleting(obj):
    return "deletionTimestamp" in obj["metadata"]


def _generational(obj):
    """Returns the fields whose change raises the generation.

    A Deployment's annotations count too, because its ReplicaSets inherit them.
    """
    return obj.get("spec"), obj["kind"] == "Deployment" and obj["metadata"].get("annotations")
