"""A DGD from the cluster, parsed once for all the code that needs it."""

from typing import NamedTuple

from dgd_admission.admission.neighbours import NO_NEIGHBOURS, VisibleNeighbours
from dgd_admission.api.names import Json
from dgd_admission.graph.model import ConfigMaps, Graph
from dgd_admission.graph.read import read_graph
from dgd_admission.injection.edit import as_written


class StoredDgd(NamedTuple):
    stored: Json
    """As the API server stores it, or is about to."""
    written: Json
    """As its author wrote it: without what we injected."""
    graph: Graph
    """Parsed from `written`."""


def read_stored(
    dgd: Json, config_maps: ConfigMaps | None = None, found: VisibleNeighbours = NO_NEIGHBOURS
) -> StoredDgd:
    """Raises `GraphError`."""
    written = as_written(dgd)
    return StoredDgd(dgd, written, found.beside(read_graph(written, config_maps)))
