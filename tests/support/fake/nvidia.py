"""A model of NVIDIA's controller for v1beta1: any change to a worker replaces every worker."""

from dgd_admission.api.meta import digest, key_of
from dgd_admission.api.names import (
    DGD_KIND,
    DYNAMO_COMPONENT_LABEL,
    DYNAMO_GRAPH_LABEL,
    DYNAMO_TYPE_LABEL,
)
from tests.support.fake.store import labels_of, owned_by

ACTOR = "nvidia-operator"
_DELAY = 0.2


class Nvidia:
    def __init__(self, store):
        self._store = store
        self._due = set()
        store.listeners.append(self._on_change)

    def _on_change(self, change):
        obj, key = change.new or change.old, change.key
        if change.kind == "Deployment" and DYNAMO_GRAPH_LABEL in labels_of(obj):
            key = key._replace(name=labels_of(obj)[DYNAMO_GRAPH_LABEL])
        elif change.kind != DGD_KIND or change.actor == ACTOR:
            return
        if key not in self._due:
            self._due.add(key)
            self._store.clock.later(_DELAY, self._sync, key)

    def _sync(self, key):
        self._due.remove(key)
        if not (dgd := self._store.get(DGD_KIND, key)):
            return
        components, hash_ = dgd["spec"].get("components", []), worker_hash(dgd)
        current = [self._write(_deployment(dgd, component, hash_)) for component in components]
        old = [each for each in self._store.dependents(dgd, "Deployment") if each not in current]
        serving = {labels_of(d)[DYNAMO_COMPONENT_LABEL]: _ready(d) for d in current}
        wanted = {component["name"]: component.get("replicas", 1) for component in components}
        settled = all(serving[name] >= wanted[name] for name in wanted)
        settled &= all(_ready(d) == d.get("status", {}).get("replicas", 0) for d in current)
        for each in old:
            name = labels_of(each)[DYNAMO_COMPONENT_LABEL]
            keep = min(each["spec"]["replicas"], wanted.get(name, 0) - serving.get(name, 0))
            if keep > 0:
                self._write(each | {"spec": each["spec"] | {"replicas": keep}})
            else:
                self._store.delete(ACTOR, each)
        status = {
            "state": "successful" if settled else "pending",
            "observedGeneration": dgd["metadata"]["generation"],
        }
        phase = dgd.get("status", {}).get("rollingUpdate", {}).get("phase")
        if old or phase:
            rolling = old or (phase == "InProgress" and not settled)
            status["rollingUpdate"] = {"phase": "InProgress" if rolling else "Completed"}
        self._store.set_status(ACTOR, dgd, status)

    def _write(self, obj):
        exists = self._store.get("Deployment", key_of(obj))
        return (self._store.update if exists else self._store.create)(ACTOR, obj)


def worker_hash(dgd):
    workers = [c for c in dgd["spec"].get("components", []) if c["type"] != "frontend"]
    return digest([worker | {"replicas": 0} for worker in workers], dgd["spec"].get("env"))


def _ready(deployment):
    status = deployment.get("status", {})
    seen = status.get("observedGeneration") == deployment["metadata"]["generation"]
    return min(status.get("readyReplicas", 0), status.get("updatedReplicas", 0)) if seen else 0


def _deployment(dgd, component, hash_):
    namespace, graph = key_of(dgd)
    suffix = "" if component["type"] == "frontend" else f"-{hash_}"
    labels = {
        DYNAMO_GRAPH_LABEL: graph,
        DYNAMO_COMPONENT_LABEL: component["name"],
        DYNAMO_TYPE_LABEL: component["type"],
    }
    metadata = {"name": f"{graph}-{component['name']}{suffix}", "namespace": namespace}
    written = component["podTemplate"]
    template = written | {"metadata": written.get("metadata", {}) | {"labels": labels}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata | {"labels": labels, "ownerReferences": owned_by(dgd)},
        "spec": {"replicas": component.get("replicas", 1), "template": template},
    }
