"""Finds, for each DGD of the input, the workers of other DGDs that its frontends will discover."""

from collections import defaultdict
from collections.abc import Hashable, Mapping

from dgd_admission.admission.neighbours import (
    Neighbourhood,
    VisibleNeighbours,
    as_neighbours,
    dynamo_namespace,
)
from dgd_admission.cli.offline.scopes import cluster_of
from dgd_admission.graph.model import Graph
from dgd_admission.manifests.documents import Manifest
from dgd_admission.standalone.naming import scope_prefix


def neighbours_in(
    graphs: Mapping[Manifest, Graph], standalone: bool
) -> dict[Manifest, VisibleNeighbours]:
    """Unless `standalone` is set, this assumes NVIDIA's namespace prefix, which matches more."""
    everywhere, by_cluster = Neighbourhood(), defaultdict[Hashable, Neighbourhood](Neighbourhood)
    for manifest, graph in graphs.items():
        for neighbour in as_neighbours(graph):
            everywhere.add(neighbour)
            by_cluster[cluster_of(manifest)].add(neighbour)

    def found_by(manifest: Manifest, graph: Graph) -> VisibleNeighbours:
        key, cluster = (graph.namespace, graph.name), cluster_of(manifest)
        prefix = scope_prefix(*key) if standalone else dynamo_namespace(*key)
        places = [everywhere] if cluster is None else [by_cluster[cluster], by_cluster[None]]
        return VisibleNeighbours(each for place in places for each in place.found_by(*key, prefix))

    return {manifest: found_by(manifest, graph) for manifest, graph in graphs.items()}
