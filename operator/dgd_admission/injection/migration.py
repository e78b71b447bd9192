"""The frontend's migration limit: where we set one, and which one is in force.

Migration retries the requests that a deleted pod had queued, and also those that a gate rejected.
The operator keeps a draining pod in discovery instead, so only `render` still sets a limit.
"""

from collections.abc import Iterable

from dgd_admission.admission.plan import Plan
from dgd_admission.admission.routing import router_of
from dgd_admission.api.limits import Limit
from dgd_admission.api.names import Json
from dgd_admission.engines.dynamo import KV
from dgd_admission.engines.values import Value
from dgd_admission.graph.model import Graph

VARIABLE = "DYN_MIGRATION_LIMIT"
_LEAST = 3
_GATE_LIMITS = {Limit.REQUEST_LIMIT, Limit.WAITING_LIMIT}


def is_free(plan: Plan) -> bool:
    """Whether migration does no harm.

    Under the kv router a retried rejection ends as 503, and a rejection by decode repeats prefill.
    """
    disaggregated = any(pool.role == "prefill" for pool in plan.pools)
    return not plan.routed and not any(
        router_of(plan.graph, pool.component) == KV
        or (disaggregated and pool.role != "prefill" and _GATE_LIMITS & pool.stated.keys())
        for pool in plan.pools
    )


def enough_for(largest_pool: int) -> int:
    """Returns a limit that lets a request try every old pod: a power of two, to change seldom."""
    return _LEAST if largest_pool <= _LEAST else 1 << (largest_pool - 1).bit_length()


def in_force(graph: Graph, pods: Iterable[Json]) -> int:
    """Returns the DGD's limit, or else its pods'. The gauge `model_migration_limit` is always 0."""
    for component in graph.components:
        if component.is_frontend and component.containers:
            variable = component.containers[0].env.get(VARIABLE, ())
            # The variable is only the flag's default.
            if value := component.migration_flag or next(iter(variable), None):
                return max(value.integer or 0, 0)
    values = (str(entry.get("value")) for pod in pods for entry in variables_in(pod))
    return max([0, *(Value(text, ()).integer or 0 for text in values)])


def variables_in(pod: Json) -> list[Json]:
    containers = pod.get("spec", {}).get("containers", ())
    return [e for each in containers for e in each.get("env") or () if e["name"] == VARIABLE]
