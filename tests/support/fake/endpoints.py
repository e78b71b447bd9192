"""A model of the EndpointSlice controller, for Services that select the drain label."""

from dgd_admission.api.meta import key_of
from dgd_admission.api.names import DRAIN_LABEL
from tests.support.fake.store import labels_of, owned_by

ACTOR = "endpointslice-controller"


class Endpoints:
    def __init__(self, store):
        self._store, self._due = store, False
        self.delay = 0.02
        store.listeners.append(self._on_change)

    def _on_change(self, change):
        marked = (DRAIN_LABEL in labels_of(obj) for obj in (change.old, change.new) if obj)
        if change.kind in ("Pod", "Service") and not self._due and any(marked):
            self._due = True
            self._store.clock.later(self.delay, self._sync)

    def _sync(self):
        store, self._due = self._store, False
        for service in (each for each in store.all("Service") if DRAIN_LABEL in labels_of(each)):
            namespace, name = key = key_of(service)
            selector = service["spec"]["selector"].items()
            pods = [key_of(pod) for pod in store.all("Pod") if selector <= labels_of(pod).items()]
            metadata = {"namespace": namespace, "name": name, "ownerReferences": owned_by(service)}
            made = {
                "apiVersion": "discovery.k8s.io/v1",
                "kind": "EndpointSlice",
                "metadata": metadata | {"labels": {"kubernetes.io/service-name": name}},
                "endpoints": [{"targetRef": {"name": p.name}} for p in pods if p[0] == namespace],
            }
            (store.update if store.get("EndpointSlice", key) else store.create)(ACTOR, made)
