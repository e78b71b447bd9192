"""Gathers the operator's reports on DGDs from the statuses of the DGDs and of their policies."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from dgd_admission.admission.choose import rank_policies
from dgd_admission.admission.objectives import DEFAULT_PERCENTILE
from dgd_admission.admission.plan import make_plan
from dgd_admission.admission.protection import is_effectively_protected
from dgd_admission.api.enforced import enforced_in
from dgd_admission.api.limits import Limits
from dgd_admission.api.meta import Key, condition_of, key_of
from dgd_admission.api.names import Json
from dgd_admission.api.parse import PolicyError, parse_policy
from dgd_admission.api.policy import Policy, PolicyRef, TuningMode
from dgd_admission.api.reasons import ReadyReason
from dgd_admission.api.status import GraphStatus
from dgd_admission.api.tuning_status import GraphAdvice
from dgd_admission.cli.live.presence import Presence, lease_of
from dgd_admission.controller.reconcile.stored_status import report_of, reports_in
from dgd_admission.graph.model import GraphError
from dgd_admission.graph.read import read_graph


@dataclass(frozen=True)
class GraphEntry:
    key: Key
    status: GraphStatus | None
    current: bool
    """Whether the status describes the latest edits of the DGD and of its policy."""
    protected: Mapping[str, bool]
    """By pool."""
    live: GraphAdvice | None = None
    percentile: float | None = None
    """The percentile of the objective that `live` reports on."""
    operator: Presence | None = None
    """The presence of the operator that wrote the status."""

    @property
    def abandoned(self) -> bool:
        """Whether no operator runs, so that the status tells only how things were."""
        return bool(self.operator and self.operator.running is False)

    def live_json(self, now: datetime | None) -> Json:
        if not self.live:
            return {}
        found = self.live.to_json() | {"percentile": self.percentile}
        if now and (measured := self.live.measured_at):
            found["ageSeconds"] = max(round((now - measured).total_seconds()), 0)
        return {"live": found}

    @property
    def unprotected(self) -> list[str]:
        return [name for name, protected in self.protected.items() if not protected]


class FleetTotals(NamedTuple):
    graphs: int
    namespaces: int
    ready: int
    waiting: int
    stalled: int
    unreported: int
    pools: int
    unprotected: int


@dataclass(frozen=True)
class Overview:
    graphs: list[GraphEntry]
    policies: dict[Key, Json]
    """The `Ready` condition of each policy whose trouble no graph above shows."""
    totals: FleetTotals

    def unprotected(self) -> "Overview":
        """Returns an overview of the unprotected pools. Its totals still cover all pools."""

        def narrowed(entry: GraphEntry) -> GraphEntry:
            if not (status := entry.status):
                return entry
            pools = tuple(pool for pool in status.pools if pool.component in entry.unprotected)
            return replace(entry, status=status.model_copy(update={"pools": pools}))

        return Overview(
            [narrowed(each) for each in self.graphs if each.unprotected], {}, self.totals
        )

    def to_json(self, now: datetime | None = None) -> Json:
        return {
            "graphs": [
                entry.key._asdict()
                | (entry.status.to_json() if entry.status else {})
                | {"current": entry.current and not entry.abandoned}
                | ({"unprotected": entry.unprotected} if entry.unprotected else {})
                | entry.live_json(now)
                | ({"operator": entry.operator.to_json()} if entry.operator else {})
                for entry in self.graphs
            ],
            "policies": [key._asdict() | ready for key, ready in self.policies.items()],
            "summary": self.totals._asdict(),
        }


def gather(
    dgds: Iterable[Json],
    policies: Mapping[Key, Json],
    namespaces: Iterable[Json] = (),
    name: str | None = None,
    operators: Mapping[Key | None, Presence] = {},
) -> Overview:
    """`name` picks one DGD and the policies that name it. `operators` is keyed by `lease_of`."""
    reports, live = reports_in(policies.values()), dict(_live_reports(policies))
    labels = {key_of(each).name: each["metadata"].get("labels") or {} for each in namespaces}
    readable = list(_readable(policies.values()))
    entries, any_lease = [], next(iter(operators), None)
    for dgd in sorted((each for each in dgds if name in (None, key_of(each).name)), key=key_of):
        key = key_of(dgd)
        status = report_of(dgd) or reports.get(key)
        if status:
            protected = {p.component: p.protected for p in status.pools if p.protected is not None}
        else:
            in_scope = [
                p for p in readable if p.covers(key.namespace, labels.get(key.namespace, {}))
            ]
            protected = _protected(dgd, in_scope, policies)
        current = bool(status and _is_current(status, dgd, policies))
        ref = PolicyRef.parse((status and status.policy) or "", key.namespace)
        operator = operators.get(lease_of([dgd, policies.get(Key(*ref))]) or any_lease)
        advice, percentile = live.get(key, (None, None))
        if advice and (tuning := enforced_in(dgd).tuning) and (objective := tuning.live):
            percentile = objective.percentile or DEFAULT_PERCENTILE
        entries.append(GraphEntry(key, status, current, protected, advice, percentile, operator))
    shown = {
        (*PolicyRef.parse(e.status.policy or "", e.key.namespace), e.status.reason)
        for e in entries
        if e.status
    }
    troubled = {
        key: ready
        for key, policy in sorted(policies.items())
        if name in (None, policy["spec"].get("target", {}).get("name"))
        and (ready := _unless_ready(policy))
        and (*key, ready["reason"]) not in shown
    }
    return Overview(entries, troubled, _totals(entries))


def _readable(policies: Iterable[Json]) -> Iterator[Policy]:
    for policy in policies:
        with suppress(PolicyError):
            yield parse_policy(policy)


def _protected(
    dgd: Json, policies: Sequence[Policy], stored: Mapping[Key, Json]
) -> dict[str, bool]:
    """Returns, by pool, whether a DGD with no report is protected by the limits that it has."""
    try:
        graph = read_graph(dgd)
    except GraphError:
        return {}
    current: dict[str, Limits] = {component.name: {} for component in graph.components}
    plan = make_plan(graph, rank_policies(graph, policies), pinned=current)
    return {
        pool.component.name: is_effectively_protected(pool, plan, stored)
        for pool in plan.pools
        if pool.component.worker and pool.component.worker.serves_model
    }


def _is_current(status: GraphStatus, dgd: Json, policies: Mapping[Key, Json]) -> bool:
    ref = PolicyRef.parse(status.policy or "", key_of(dgd).namespace)
    # The user may not be allowed to read a cluster policy.
    unseen = {} if ref.namespace else {"generation": status.policy_generation}
    policy = policies.get(Key(*ref), {}).get("metadata", unseen)
    latest = (dgd["metadata"]["generation"], policy.get("generation"))
    return (status.observed_generation, status.policy_generation) == latest


def _totals(entries: Sequence[GraphEntry]) -> FleetTotals:
    words = [entry.status.reason for entry in entries if entry.status]
    reasons = [ReadyReason(word) for word in words if word in tuple(ReadyReason)]
    ready, stalled = sum(each.ready for each in reasons), sum(each.stalled for each in reasons)
    return FleetTotals(
        graphs=len(entries),
        namespaces=len({entry.key.namespace for entry in entries}),
        ready=ready,
        waiting=len(words) - ready - stalled,
        stalled=stalled,
        unreported=len(entries) - len(words),
        pools=sum(len(entry.protected) for entry in entries),
        unprotected=sum(len(entry.unprotected) for entry in entries),
    )


def _live_reports(policies: Mapping[Key, Json]) -> Iterator[tuple[Key, tuple[GraphAdvice, float]]]:
    """Yields each graph's `Live` report, with the percentile of its objective."""
    for key, policy in policies.items():
        tuning, status = (policy.get(part, {}).get("tuning") or {} for part in ("spec", "status"))
        # Live also runs for a ceiling's objective, and for one set before a switch to `Audit`.
        if tuning.get("mode") == TuningMode.LIVE or status.get("live"):
            percentile = tuning.get("percentile", DEFAULT_PERCENTILE)
            for report in status.get("graphs", ()):
                if advice := GraphAdvice.or_none(report):
                    yield advice.key(PolicyRef(*key)), (advice, percentile)


def _unless_ready(policy: Json) -> Json | None:
    ready = condition_of(policy, "Ready")
    if not ready:
        return {"reason": "NotReported", "message": "the operator has not reconciled it yet"}
    if ready["status"] == "True":
        return None
    return {"reason": ready["reason"], "message": ready.get("message", "")}
