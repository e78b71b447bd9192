"""An overview as text for people."""

from collections.abc import Iterator
from datetime import UTC, datetime

from dgd_admission.api.limits import ENGINE_LIMITS, GATE_LIMITS, Limit
from dgd_admission.api.policy import PolicyRef
from dgd_admission.api.reasons import ReadyReason
from dgd_admission.api.status import MAX_GRAPHS, LimitStatus, PoolStatus
from dgd_admission.cli.live.overview import FleetTotals, GraphEntry, Overview
from dgd_admission.cli.live.presence import Presence
from dgd_admission.cli.live.thresholds import models_table
from dgd_admission.cli.terminal import TextStyle, counted, paint, printable, table

_HEADINGS = {
    Limit.REQUEST_LIMIT: "REQUEST",
    Limit.WAITING_LIMIT: "WAITING",
    Limit.QUEUE_LIMIT: "QUEUE",
    Limit.MAX_NUM_SEQS: "MAX SEQS",
    Limit.MAX_NUM_ACTIVE_SEQS: "ACTIVE CAP",
    Limit.MAX_NUM_QUEUED_REQS: "QUEUED CAP",
    Limit.MAX_NUM_BATCHED_TOKENS: "TOKEN BUDGET",
}
_IN_FORCE: dict[str, tuple[str, TextStyle]] = {
    "True": ("yes", "green"),
    "False": ("no", "red"),
    "Unknown": ("unknown", "yellow"),
}
_UNITS = ((86400, "days"), (3600, "h"), (60, "min"))
_NO_REPORT = (
    "no report. Either no policy targets it, the operator does not serve this namespace, or its "
    f"policy has more than the {MAX_GRAPHS} graphs that a status lists"
)


def to_text(overview: Overview, with_totals: bool = False, now: datetime | None = None) -> str:
    """Formats an overview. With `now`, each time is followed by its age."""
    gone = dict.fromkeys(e.operator for e in overview.graphs if e.operator and e.abandoned)
    blocks = [_absence(operator, now) for operator in gone]
    blocks += ["\n".join(_graph_lines(entry, now)) for entry in overview.graphs]
    for key, ready in overview.policies.items():
        name = key if key.namespace else PolicyRef(*key)
        heading = f"{paint(f'policy {name}', 'bold')}: {_reason(ready['reason'])}"
        blocks.append("\n".join([heading, *_notes(ready["message"])]))
    totals = ("As last reported, " if gone else "") + _totals(overview.totals)
    return "\n\n".join([*blocks, totals] if with_totals else blocks)


def _absence(operator: Presence, now: datetime | None) -> str:
    lease, seen = printable(str(operator.lease)), operator.last_seen
    evidence = f"was last renewed at {_time(seen, now)}" if seen else "has no holder"
    return (
        f"{paint('No operator is running', 'red')}: its Lease {lease} {evidence}.\n"
        "What follows is its last report. Running frontends keep their thresholds, and a frontend "
        "that has started since then has no thresholds from Live."
    )


def _time(moment: datetime, now: datetime | None) -> str:
    text = f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
    if now is None:
        return text
    age = max((now - moment).total_seconds(), 0)
    seconds, unit = next((each for each in _UNITS if age >= 2 * each[0]), (1, "s"))
    return f"{text}, {age // seconds:.0f} {unit} ago"


def _totals(totals: FleetTotals) -> str:
    states = {"ready": totals.ready, "waiting": totals.waiting, "stalled": totals.stalled}
    states |= {"with no report": totals.unreported} if totals.unreported else {}
    unprotected = f"{totals.unprotected} unprotected"
    return (
        f"{counted(totals.graphs, 'DGD')} in {counted(totals.namespaces, 'namespace')}: "
        f"{', '.join(f'{count} {state}' for state, count in states.items())}. "
        f"{counted(totals.pools, 'pool')}: {totals.pools - totals.unprotected} protected, "
        f"{paint(unprotected, 'red') if totals.unprotected else unprotected}."
    )


def _graph_lines(entry: GraphEntry, now: datetime | None) -> Iterator[str]:
    name, status = paint(str(entry.key), "bold"), entry.status
    if status is None:
        yield f"{name}: {_NO_REPORT}"
        yield from _unprotected(entry)
        return
    policy = f"policy {status.policy}" if status.policy else "no policy"
    state = _was(status.reason) if entry.abandoned else _reason(status.reason)
    yield f"{name}: {state} ({policy})"
    if status.pools:
        yield from (f"  {line}" for line in _pool_table(status.pools, entry.abandoned).splitlines())
    yield from _unprotected(entry)
    if not entry.current:
        yield "  the operator has not reported on the latest change yet"
    rollouts = [
        f"{pool.component}: {pool.rollout.message}"
        for pool in status.pools
        if pool.rollout and pool.rollout.message and pool.rollout.message not in status.message
    ]
    unconfirmed = [
        f"{pool.component}: {pool.in_force.message}"
        for pool in status.pools
        if pool.in_force.status != "True" and pool.in_force.message
    ]
    message = "" if status.reason == ReadyReason.SERVING else status.message
    yield from _notes(message, *rollouts, *unconfirmed, *status.findings)
    yield from (f"  {line}" for line in _live_lines(entry, now))


def _live_lines(entry: GraphEntry, now: datetime | None) -> Iterator[str]:
    if not (live := entry.live):
        return
    style: TextStyle = "red" if live.reason.needs_attention else "green"
    if entry.abandoned:
        yield f"Live: {_was(live.reason)}"
    else:
        yield f"Live: {paint(live.reason, style)}: {printable(live.message)}"
    if live.models:
        yield from models_table(live.models, entry.percentile).splitlines()
    for pool, count in (live.desired_replicas or {}).items():
        load = "that load needed" if entry.abandoned else "this load needs"
        yield f"{printable(pool)}: {load} {counted(count, 'replica')}"
    # A running operator would have reported any request, so an idle report is still current.
    watched = entry.operator and entry.operator.running and not live.reason.needs_attention
    idle = not any(model.offered or model.on_time_share is not None for model in live.models)
    if live.measured_at and not (watched and idle):
        yield f"measured at {_time(live.measured_at, now)}"


def _was(reason: str) -> str:
    return f"{paint('unknown', 'yellow')}, was {printable(reason)}"


def _unprotected(entry: GraphEntry) -> Iterator[str]:
    if names := entry.unprotected:
        yield f"  {paint('unprotected', 'red')}: {printable(', '.join(names))}"


def _notes(*messages: str) -> Iterator[str]:
    """Indents messages and escapes them: they may quote a container's terminal control codes."""
    return (f"  {printable(line)}" for message in messages for line in message.splitlines())


def _pool_table(pools: tuple[PoolStatus, ...], abandoned: bool) -> str:
    limits = [
        *GATE_LIMITS,
        *(limit for limit in ENGINE_LIMITS if any(_cell(pool, limit) != "-" for pool in pools)),
    ]
    rows = [
        [
            printable(pool.component),
            *(_cell(pool, limit) for limit in limits),
            *(("?", "?") if abandoned else _progress(pool)),
            paint(*_IN_FORCE["Unknown" if abandoned else pool.in_force.status]),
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
    effective, wanted = (
        _value(x.get(limit)) for x in (pool.limits, pool.pending_limits or pool.limits)
    )
    if limit == Limit.MAX_NUM_SEQS and effective == wanted == "-" and pool.reported_capacity:
        return f"{pool.reported_capacity} (reported)"
    return effective if effective == wanted else f"{effective} -> {wanted}"


def _value(limit: LimitStatus | None) -> str:
    return "-" if limit is None or limit.value is None else f"{limit.value} ({limit.origin})"


def _reason(word: str) -> str:
    try:
        reason = ReadyReason(word)
    except ValueError:  # From another release of the operator.
        return printable(word)
    return paint(word, "green" if reason.ready else "red" if reason.stalled else "yellow")
