"""A DGD and its policies from the cluster, read as the operator reads them."""

from collections.abc import Iterable

from dgd_admission.admission.choose import Ranked, rank_policies, targets
from dgd_admission.api.names import Json
from dgd_admission.api.parse import PolicyError, parse_policy
from dgd_admission.cli.errors import CommandError
from dgd_admission.clients.kube.api import Api
from dgd_admission.clients.kube.config_maps import read_config_maps
from dgd_admission.graph.model import Graph, GraphError
from dgd_admission.injection.stored import read_stored


async def stored_graph(api: Api, dgd: Json) -> Graph:
    try:
        return read_stored(dgd, await read_config_maps(api, dgd)).graph
    except GraphError as error:
        raise CommandError(f"DGD {dgd['metadata']['name']} cannot be read: {error}") from None


def policies_of(graph: Graph, stored: Iterable[Json]) -> Ranked:
    """One that cannot be read is an error, unless it is plainly for another DGD."""
    policies = []
    for each in stored:
        try:
            policies.append(parse_policy(each))
        except PolicyError as error:
            if _may_target(each, graph):
                name = each["metadata"]["name"]
                raise CommandError(f"policy {name} cannot be read: {error}") from None
    return rank_policies(graph, policies)


def _may_target(policy: Json, graph: Graph) -> bool:
    target = {"target": (policy.get("spec") or {}).get("target")}
    try:
        return targets(parse_policy(policy | {"spec": target}), graph)
    except PolicyError:
        return True
