"""A DGD and its policies from the cluster, read as the operator reads them."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from operator import methodcaller

from dgd_admission.admission.choose import Ranked, rank_policies, retains, targets
from dgd_admission.api.meta import key_of
from dgd_admission.api.names import Json
from dgd_admission.api.parse import PolicyError, parse_policy
from dgd_admission.api.policy import Policy, PolicyRef
from dgd_admission.cli.errors import CommandError
from dgd_admission.clients.kube.api import Api, ApiError
from dgd_admission.clients.kube.config_maps import read_config_maps
from dgd_admission.clients.kube.kinds import CLUSTER_POLICY, NAMESPACE, POLICY
from dgd_admission.graph.model import Graph, GraphError
from dgd_admission.injection.stored import read_stored


@contextmanager
def optional_read(what: str = "the cluster's policies") -> Iterator[None]:
    """Skips a read of objects that are not installed, or that this user may not read."""
    try:
        yield
    except ApiError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            print(f"note: you may not read {what}, so they are left out", file=sys.stderr)
        elif not error.not_found:
            raise


async def stored_graph(api: Api, dgd: Json) -> Graph:
    try:
        return read_stored(dgd, await read_config_maps(api, dgd)).graph
    except GraphError as error:
        raise CommandError(f"DGD {dgd['metadata']['name']} cannot be read: {error}") from None


async def stored_policies(
    api: Api, namespace: str, graph: Graph | None = None
) -> dict[PolicyRef, Json]:
    """Returns a namespace's policies, and the cluster policies that cover it or retain `graph`."""
    found = await api.list(POLICY, namespace)
    with optional_read():
        if wide := await api.list(CLUSTER_POLICY, None):
            metadata = (await api.get(NAMESPACE, None, namespace) or {}).get("metadata", {})
            labels = metadata.get("labels") or {}
            covers = methodcaller("covers", namespace, labels)
            found += (p for p in wide if _may_match(p, covers) or _retains(p, graph))
    return {PolicyRef(*key_of(policy)): policy for policy in found}


def policies_of(graph: Graph, stored: Iterable[Json]) -> Ranked:
    """Ranks a graph's policies. An unreadable policy is an error, unless it targets another DGD."""
    policies = []
    for each in stored:
        try:
            policies.append(parse_policy(each))
        except PolicyError as error:
            if _may_match(each, lambda policy: targets(policy, graph)):
                name = PolicyRef(*key_of(each))
                raise CommandError(f"policy {name} cannot be read: {error}") from None
    return rank_policies(graph, policies)


def _may_match(policy: Json, matches: Callable[[Policy], bool]) -> bool:
    """Tests a policy's target alone. A target that cannot be read may match anything."""
    target = (policy.get("spec") or {}).get("target")
    try:
        return matches(parse_policy(policy | {"spec": {"target": target}}))
    except PolicyError:
        return True


def _retains(policy: Json, graph: Graph | None) -> bool:
    with suppress(PolicyError):
        return graph is not None and retains(parse_policy(policy), graph)
    return False
