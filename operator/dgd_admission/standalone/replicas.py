"""How many pods each component should have. A running pool shrinks only to a stated number."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import NamedTuple

from dgd_admission.api.names import DYNAMO_COMPONENT_LABEL, ROLE_LABEL, Json
from dgd_admission.graph.model import Component, Graph
from dgd_admission.standalone.adapters import has_adapter, states_replicas
from dgd_admission.standalone.blueprint import Blueprint
from dgd_admission.standalone.revision import Revision
from dgd_admission.standalone.rollout.targets import RevisionsByComponent


class _Former(NamedTuple):
    """What a component's records say. Of an unreadable record, only the role is known."""

    role: str | None
    models: Set[str] = frozenset()
    card: str = ""
    removed: bool = False


@dataclass(frozen=True)
class Replicas:
    graph: Graph
    revisions: RevisionsByComponent
    scaled: Mapping[str, int]
    """By component, the replicas of its scaling adapter."""
    unreadable: Mapping[str, Json]
    """The graph's Deployments that have no readable record."""

    def in_graph(self) -> Graph:
        """Returns the graph with each component's `replicas` filled in."""
        graph = self.graph
        components = tuple(replace(c, replicas=self.of(c)) for c in graph.components)
        return graph if components == graph.components else replace(graph, components=components)

    def of(self, component: Component) -> int:
        name = component.name
        if has_adapter(self.graph, component) and name in self.scaled:
            return self.scaled[name]
        # With no pod, a pool would give its autoscaler no signal.
        if before := self.predecessor(component):
            return max(self._size(before), 1)
        return component.replicas if states_replicas(component) else max(self._size(name), 1)

    def predecessor(self, component: Component) -> str | None:
        """Returns the removed component whose size a new one takes over, if there is any.

        A component that gets an earlier name back counts as new, even while its old pods remain.
        """
        adapter, stated = has_adapter(self.graph, component), states_replicas(component)
        own = self.revisions.get(component.name)
        is_new = own[-1].record.removed if own else not self._unread_sizes(component.name)
        if not is_new or (own and adapter and component.name in self.scaled):
            return None
        new, ranked = Blueprint(self.graph, component, {}, {}), []
        for name, old in self._unnamed().items():
            same_model = not old.models or new.model in old.models
            autoscaled = adapter and name in self.scaled
            fits = old.role == new.role and (autoscaled or (same_model and not stated))
            if fits and not (own and old.removed):
                rank = same_model, not old.removed, old.card == new.card, self._size(name)
                ranked.append((*rank, name))
        return max(ranked)[-1] if ranked else None

    def _unnamed(self) -> dict[str, _Former]:
        """Returns the components that have Deployments, but that the DGD does not name."""
        labels = (each["metadata"]["labels"] for each in self.unreadable.values())
        found = {each.get(DYNAMO_COMPONENT_LABEL): _Former(each.get(ROLE_LABEL)) for each in labels}
        for name, revisions in self.revisions.items():
            record, models = revisions[-1].record, {each.record.model for each in revisions} - {""}
            found[name] = _Former(record.role, models, record.card, record.removed)
        named = {component.name for component in self.graph.components}
        return {name: each for name, each in found.items() if name and name not in named}

    def _size(self, name: str) -> int:
        """Returns the replicas that a component was last meant to have, or 0 for a new one."""
        own = self.revisions.get(name, ())
        if name in self.scaled and (not own or own[-1].record.adapted):
            return self.scaled[name]
        return max([_recorded_size(own), *self._unread_sizes(name)])

    def _unread_sizes(self, name: str) -> list[int]:
        return [
            deployment["spec"]["replicas"]
            for deployment in self.unreadable.values()
            if deployment["metadata"]["labels"].get(DYNAMO_COMPONENT_LABEL) == name
        ]


def _recorded_size(revisions: Sequence[Revision]) -> int:
    """During a rollout no single Deployment has the pool's size, and their sum is too high."""
    if revisions and (size := revisions[-1].record.pool_size) is not None:
        return size
    return max((revision.replicas for revision in revisions), default=0)
