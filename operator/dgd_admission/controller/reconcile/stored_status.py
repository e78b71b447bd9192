"""Finds a graph's report in the stored statuses, for a new leader and for the command line."""

from collections.abc import Iterable

from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import Json
from dgd_admission.api.policy import PolicyRef
from dgd_admission.api.status import GraphStatus


def report_of(dgd: Json, policies: Iterable[Json] = ()) -> GraphStatus | None:
    """Returns the report in the DGD's status. In companion mode only its policies have one."""
    own, key = GraphStatus.or_none((dgd.get("status") or {}).get("admission")), key_of(dgd)
    return own or reports_in(policies, only=key).get(key)


def reports_in(policies: Iterable[Json], only: Key | None = None) -> dict[Key, GraphStatus]:
    """Returns each graph's report, preferring that of the policy that gives the graph limits."""
    found = [
        (graph, report)
        for policy in policies
        for entry in (policy.get("status") or {}).get("graphs") or ()
        for graph in [Key(entry.get("namespace") or key_of(policy).namespace, entry.get("name"))]
        if only in (None, graph) and (report := GraphStatus.or_none(entry))
        if report.policy == str(PolicyRef(*key_of(policy)))
    ]
    return dict(sorted(found, key=lambda x: any(p.policy == x[1].policy for p in x[1].pools)))
