"""What the operator has reported about DGDs, gathered from their status and their policies'."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from dgd_admission.api.limits import ENGINE_LIMITS, GATE_LIMITS, Limit
from dgd_admission.api.meta import Key, condition_of, key_of
from dgd_admission.api.names import Json
from dgd_admission.api.policy import TuningMode
from dgd_admission.api.reasons import ReadyReason
from dgd_admission.api.status import MAX_GRAPHS, GraphStatus, LimitStatus, PoolStatus
from dgd_admission.api.tuning_status import GraphAdvice
from dgd_admission.cli.live.thresholds import models_table
from dgd_admission.cli.terminal import TextStyle, paint, printable, table

_HEADINGS = {
    Limit.REQUEST_LIMIT: "REQUEST",
    Limit.WAITING_LIMIT: "WAITING",
    Limit.QUEUE_LIMIT: "QUEUE",
    Limit.MAX_NUM_SEQS: "MAX SEQS",
    Limit.MAX_NUM_ACTIVE_SEQS: "ACTIVE CAP",
    Limit.MAX_NUM_QUEUED_REQS: "QUEUED CAP",
}
_IN_FORCE: dict[str, tuple[str, TextStyle]] = {
    "True": ("yes", "green"),
    "False": ("no", "red"),
    "Unknown": ("unknown", "yellow"),
}
_NO_REPORT = (
    "no report. Either no policy targets it, the operator does not serve this namespace, or its "
    f"policy has more than the {MAX_GRAPHS} graphs that a status lists"
)


@dataclass(frozen=True)
class GraphEntry:
    key: Key
    status: GraphStatus | None
    current: bool
    """Whether the status describes the latest edits of the DGD and of its policy."""
    live: GraphAdvice | None = None


@dataclass(frozen=True)
class Overview:
    graphs: list[GraphEntry]
    policies: dict[Key, Json]
    """The `Ready` condition of each policy whose trouble no graph above shows."""

    def to_json(self) -> Json:
        return {
            "graphs": [
                entry.key._asdict()
                | (entry.status.to_json() if entry.status else {})
                | {"current": entry.current}
                | ({"live": entry.live.to_json()} if entry.live else {})
                for entry in self.graphs
            ],
            "policies": [key._asdict() | ready for key, ready in self.policies.items()],
        }

    def to_text(self) -> str:
        blocks = ["\n".join(_graph_lines(entry)) for entry in self.graphs]
        for key, ready in self.policies.items():
            heading = f"{paint(f'policy {key}', 'bold')}: {_reason(ready['reason'])}"
            blocks.append("\n".join([heading, *_notes(ready["message"])]))
        return "\n\n".join(blocks)


def gather(dgds: Iterable[Json], policies: Iterable[Json], name: str | None = None) -> Overview:
    """With `name`, only that DGD and the policies that name it."""
    by_key = {key_of(policy): policy for policy in policies}
    # Beside NVIDIA's operator a DGD's status is not ours, so only its policy has the report.
    reports = {
        Key(key.namespace, report["name"]): report
        for key, policy in by_key.items()
        for report in policy.get("status", {}).get("graphs", ())
        if report.get("policy") == key.name
    }
    entries = [
        _entry(dgd, dgd.get("status", {}).get("admission") or reports.get(key_of(dgd)), by_key)
        for dgd in sorted(dgds, key=key_of)
        if name in (None, key_of(dgd).name)
    ]
    live = dict(_live_reports(by_key))
    entries = [replace(entry, live=live.get(entry.key)) for entry in entries]
    shown = {(e.key.namespace, e.status.policy, e.status.reason) for e in entries if e.status}
    troubled = {
        key: ready
        for key, policy in sorted(by_key.items())
        if name in (None, policy["spec"]["target"].get("name"))
        and (ready := _unless_ready(policy))
        and (*key, ready["reason"]) not in shown
    }
    return Overview(entries, troubled)


def _entry(dgd: Json, report: Json | None, policies: Mapping[Key, Json]) -> GraphEntry:
    key = key_of(dgd)
    if not report:
        return GraphEntry(key, None, current=False)
    status = GraphStatus.model_validate(report)
    policy = policies.get(Key(key.namespace, status.policy or ""), {})
    latest = (dgd["metadata"]["generation"], policy.get("metadata", {}).get("generation"))
    return GraphEntry(key, status, (status.observed_generation, status.policy_generation) == latest)


def _live_reports(policies: Mapping[Key, Json]) -> Iterator[tuple[Key, GraphAdvice]]:
    for key, policy in policies.items():
        if (policy["spec"].get("tuning") or {}).get("mode") == TuningMode.LIVE:
            for report in policy.get("status", {}).get("tuning", {}).get("graphs", ()):
                if advice := GraphAdvice.or_none(report):
                    yield Key(key.namespace, advice.name), advice


def _unless_ready(policy: Json) -> Json | None:
    ready = condition_of(policy, "Ready")
    if not ready:
        return {"reason": "NotReported", "message": "the operator has not looked at it yet"}
    if ready["status"] == "True":
        return None
    return {"reason": ready["reason"], "message": ready.get("message", "")}


def _graph_lines(entry: GraphEntry) -> Iterator[str]:
    name, status = paint(str(entry.key), "bold"), entry.status
    if status is None:
        yield f"{name}: {_NO_REPORT}"
        return
    policy = f"policy {status.policy}" if status.policy else "no policy"
    yield f"{name}: {_reason(status.reason)} ({policy})"
    if status.pools:
        yield from (f"  {line}" for line in _pool_table(status.pools).splitlines())
    if not entry.current:
        yield "  the operator has not reported on the latest change yet"
    rollouts = [
        f"{pool.component}: {pool.rollout.message}"
        for pool in status.pools
        if pool.rollout and pool.rollout.message and pool.rollout.message not in status.message
    ]
    doubts = [
        f"{pool.component}: {pool.in_force.message}"
        for pool in status.pools
        if pool.in_force.status != "True" and pool.in_force.message
    ]
    message = "" if status.reason == ReadyReason.SERVING else status.message
    yield from _notes(message, *rollouts, *doubts, *status.findings)
    if live := entry.live:
        style: TextStyle = "red" if live.reason.needs_attention else "green"
        yield f"  Live: {paint(live.reason, style)}: {printable(live.message)}"
        if live.models:
            yield from (f"  {line}" for line in models_table(live.models).splitlines())


def _notes(*messages: str) -> Iterator[str]:
    """A message may quote a container's output, which must not drive the terminal."""
    return (f"  {printable(line)}" for message in messages for line in message.splitlines())


def _pool_table(pools: tuple[PoolStatus, ...]) -> str:
    limits = [
        *GATE_LIMITS,
        *(limit for limit in ENGINE_LIMITS if any(_cell(pool, limit) != "-" for pool in pools)),
    ]
    rows = [
        [
            printable(pool.component),
            *(_cell(pool, limit) for limit in limits),
            *_progress(pool),
            paint(*_IN_FORCE[pool.in_force.status]),
        ]
        for pool in pools
    ]
    header = ["POOL", *(_HEADINGS[limit] for limit in limits), "SERVING", "UPDATED", "IN FORCE"]
    return table(header, rows)


def _progress(pool: PoolStatus) -> tuple[str, str]:
    if (pods := pool.rollout) is None:
        return "-", "-"
    return f"{pods.serving}/{pods.replicas}", f"{pods.updated}/{pods.replicas}"


def _cell(pool: PoolStatus, limit: Limit) -> str:
    given, wanted = (
        _value(x.get(limit)) for x in (pool.limits, pool.pending_limits or pool.limits)
    )
    if limit == Limit.MAX_NUM_SEQS and given == wanted == "-" and pool.reported_capacity:
        return f"{pool.reported_capacity} (reported)"
    return given if given == wanted else f"{given} -> {wanted}"


def _value(limit: LimitStatus | None) -> str:
    return "-" if limit is None or limit.value is None else f"{limit.value} ({limit.origin})"


def _reason(word: str) -> str:
    try:
        reason = ReadyReason(word)
    except ValueError:  # From another release of the operator.
        return printable(word)
    return paint(word, "green" if reason.ready else "red" if reason.stalled else "yellow")
