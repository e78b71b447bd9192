"""A pool takes its size from its adapter or from its DGD, and otherwise keeps its last size."""

from collections import defaultdict

from dgd_admission.api.meta import Key
from dgd_admission.api.names import ADAPTER_KIND, DGD_KIND, MANAGER
from tests.support.fake.cluster import NAMESPACE
from tests.support.fake.dynamo import flag
from tests.support.fake.store import owners
from tests.support.invariants.facts import (
    Place,
    ViolationError,
    component_of,
    dgd_named,
    name_of,
    place_of,
    template_of,
    uid_of,
)

RULE = "sizes (a pool shrinks only when somebody asks for that)"


class PoolSizes:
    def __init__(self, world):
        self._world = world
        self._now = {}
        """By place, the sizes that are right. After writes in quick succession, several are."""
        self._earlier = defaultdict(list)
        """By place, each size that was right, with the time until which it was."""
        self._uids = {}

    def allowed(self, place):
        return self._now.get(place, {0})

    def lately(self, place):
        """Returns the allowed sizes, and the earlier sizes that the operator may still act on."""
        world = self._world
        behind = world.longest_lag + 0.6
        since = (
            world.now - behind if world.now > world.slowed_until + behind else world.slowed_since
        )
        return self.allowed(place) | {size for size, until in self._earlier[place] if until > since}

    def on_change(self, change):
        if change.kind == ADAPTER_KIND:
            target = (change.new or change.old)["spec"]["dgdRef"]
            if change.verb == "create" and change.actor == MANAGER:
                self._verify(change.new, target)
            self._follow(target["name"])
        elif change.kind == DGD_KIND:
            self._follow(change.key.name)

    def _verify(self, adapter, target):
        dgd, size = dgd_named(self._world.store, target["name"]), adapter["spec"]["replicas"]
        for component in dgd["spec"]["components"] if dgd else ():
            place = Place(target["name"], component["type"])
            sizes = self.lately(place)
            if component["name"] == target["componentName"] and size < min(sizes):
                raise ViolationError(RULE, f"{name_of(adapter)} starts with {size}, not {sizes}")

    def _follow(self, graph):
        dgd = dgd_named(self._world.store, graph)
        is_new = not dgd or self._uids.get(graph) != uid_of(dgd)
        self._uids[graph] = dgd and uid_of(dgd)
        places = {Place(graph, c["type"]): c for c in dgd["spec"]["components"]} if dgd else {}
        for place in [each for each in self._now if each.graph == graph and each not in places]:
            self._set(place, None)
        for place, component in places.items():
            self._set(place, self._sizes(place, component, is_new))

    def _sizes(self, place, component, is_new):
        key = Key(NAMESPACE, f"{place.graph}-{component['name']}")
        adapted = "scalingAdapter" in component
        adapter = self._world.store.get(ADAPTER_KIND, key)
        if adapted and adapter and set(owners(adapter)) <= {self._uids[place.graph]}:
            return {adapter["spec"]["replicas"]}
        # A new DGD may adopt the orphans of the last one.
        had = {0, *(size for size, _ in self._earlier[place])} if is_new else self.lately(place)
        if adapter and self._uids[place.graph] in owners(adapter):
            # Nothing tells whether an adapter was scaled before or after the edit that dropped it.
            had |= {adapter["spec"]["replicas"]}
        kept = {max(size, 1) for size in had | self._first_sizes(place, component)}
        if "replicas" in component:
            return {component["replicas"], *(kept if adapted else ())}
        return kept

    def _first_sizes(self, place, component):
        """Returns the further sizes that a component may start with, if it has no Deployment yet.

        Until then its predecessor's adapter counts. With no predecessor for its model, it has no
        size to keep.
        """
        store, dgd = self._world.store, dgd_named(self._world.store, place.graph)
        running = [each for each in store.dependents(dgd, "Deployment") if place_of(each) == place]
        names = set(map(component_of, running))
        if component["name"] in names:
            return set()
        adapters = (store.get(ADAPTER_KIND, Key(NAMESPACE, f"{place.graph}-{n}")) for n in names)
        sizes = {adapter["spec"]["replicas"] for adapter in adapters if adapter}
        models = {_model(template_of(each)) for each in running}
        return sizes if _model(component["podTemplate"]) in models else sizes | {0}

    def _set(self, place, sizes):
        before = self._now.pop(place, set())
        self._earlier[place] += [(size, self._world.now) for size in before - (sizes or set())]
        if sizes:
            self._now[place] = sizes


def _model(template):
    return flag(template["spec"]["containers"][0], "--model-name")
