"""Finds Flux Kustomizations whose `dependsOn` form a cycle, so that none is ever applied."""

from collections.abc import Hashable, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

from dgd_admission.manifests.gitops.model import Delivery, DeliveryKind, Remark
from dgd_admission.manifests.paths import list_at, text_at


def waiting_in_a_loop(placed: Iterable[tuple[Delivery, Hashable]]) -> Iterator[Remark]:
    """Reports one cycle. `placed` pairs each delivery with the cluster that contains its object."""
    by_key = {
        (cluster, each.manifest.metadata("namespace"), each.name): each
        for each, cluster in placed
        if each.kind == DeliveryKind.FLUX
    }
    waits = {
        (cluster, namespace, name): [
            (cluster, text_at(other, "namespace") or namespace, text_at(other, "name"))
            for other in list_at(each.settings, "dependsOn")
        ]
        for (cluster, namespace, name), each in by_key.items()
    }
    try:
        TopologicalSorter(waits).prepare()
    except CycleError as error:
        loop = [by_key[key] for key in reversed(error.args[1])]
        message = (
            f"Flux Kustomizations wait for each other in a loop, so none is applied: "
            f"{' -> '.join(each.name for each in loop)}; remove one `dependsOn`"
        )
        yield Remark(loop[0].manifest.place(("spec", "dependsOn")), message)
