"""Puts a graph's summary into the sentences and tables that the terminal and the page show."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from dgd_admission.api.live_status import RefusalCause
from dgd_admission.cli.report.record import DAY, HOUR, MINUTE, Window
from dgd_admission.cli.report.summary import FlowTotals, GraphSummary, PoolNeed, Totals, moment
from dgd_admission.cli.terminal import counted

_LISTED_GAPS = 5
_RESULTS = {True: "met", False: "missed", None: "-"}
_CAUSES: dict[str, str] = {
    RefusalCause.OBJECTIVE: "Live's thresholds",
    RefusalCause.SIZE: "the router, for the prompt's size",
    RefusalCause.LIMIT: "a worker's limit",
    RefusalCause.FOREIGN: "thresholds that somebody else set",
    RefusalCause.OTHER: "something else",
}


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def period(window: Window) -> str:
    return f"From {_time(moment(window.start))} to {_time(moment(window.end))} UTC"


def flow_name(model: str, class_name: str) -> str:
    return f"{model} in the class {class_name}" if class_name else model


def verdict(summary: GraphSummary) -> str:
    evaluated = [each for each in summary.traffic if each.met is not None]
    if not evaluated:
        return "No admitted request ended, so there is nothing to compare with the objective."
    goal = f"The objective of {summary.percentile:g}% on time"
    scope = "Where there is data, t" + goal[1:] if summary.gaps else goal
    missed = [flow_name(each.model, each.class_name) for each in evaluated if not each.met]
    return f"{scope} was missed for {', '.join(missed)}." if missed else f"{scope} was met."


def caveats(summary: GraphSummary, window: Window) -> Iterator[str]:
    if summary.gaps:
        yield (
            f"There is no data for {span(window.seconds - summary.observed_seconds)} of "
            f"{span(window.seconds)}. Nothing is estimated for that time."
        )
    longest = sorted(summary.gaps, key=lambda gap: -gap.missing_seconds)[:_LISTED_GAPS]
    for gap in sorted(longest, key=lambda gap: gap.start):
        between = f"between {_time(gap.start)} and {_time(gap.end)}"
        yield f"Missing: {span(gap.missing_seconds)} {between}."
    if more := len(summary.gaps) - len(longest):
        yield f"Missing: {counted(more, 'more gap')}, which -o json lists."
    if summary.unreachable_seconds:
        yield (
            f"The operator could not reach a frontend for {span(summary.unreachable_seconds)}, "
            "so some of its requests may be missing."
        )
    if summary.objective_changed:
        yield (
            "The objective changed. Each request is measured against the objective of its time, "
            "and the on-time share is compared with the latest percentile."
        )


def tables(summary: GraphSummary) -> list[Table]:
    """Returns the report's tables, without those that would be empty."""
    classes = any(each.class_name for each in summary.traffic)
    keys = ["Model", "Class"] if classes else ["Model"]

    def names(each: FlowTotals) -> list[str]:
        return [each.model, each.class_name or "-"][: len(keys)]

    attainment = [
        [*names(each), _objective(each), *_requests(each), _RESULTS[each.met]]
        for each in summary.traffic
    ]
    causes = [
        [*names(each), cause, _part(count, each.refused), _CAUSES.get(cause, "-")]
        for each in summary.traffic
        for cause, count in each.refused_by.items()
    ]
    sizes = [
        [
            *names(each),
            f"{size.min_tokens:,}",
            f"{size.offered:,}" if size.offered else "unknown",
            _part(size.refused, size.offered or 0),
        ]
        for each in summary.traffic
        if any(size.refused for size in each.sizes)
        for size in each.sizes
    ]
    hours = [
        [_time(hour.start), *_requests(hour), ", ".join(map(_shortfall, hour.pools)) or "-"]
        for hour in summary.worst_hours
    ]
    pools = [
        [need.component, _known(need.replicas), _known(need.needed), _hours_short(need)]
        for need in summary.pools
    ]
    requests = ["Offered", "Refused", "Late", "On time"]
    lower = f"Lower classes are left out: {', '.join(summary.lower_classes)}."
    every = (
        Table("Attainment", [*keys, "Objective", *requests, "Result"], attainment),
        Table("Refusals by cause", [*keys, "Cause", "Refused", "Refused by"], causes),
        Table("Refusals by prompt size", [*keys, "From tokens", "Offered", "Refused"], sizes),
        Table(
            "Worst hours",
            ["Hour (UTC)", *requests, "Replicas"],
            hours,
            lower if summary.lower_classes else "",
        ),
        Table(
            "Replicas that would have avoided the refusals",
            ["Pool", "Had", "Needed", "Hours short"],
            pools,
            _about_replicas(summary),
        ),
    )
    return [table for table in every if table.rows]


def _about_replicas(summary: GraphSummary) -> str:
    sentences = ["The replicas are estimated at the peak of demand."]
    if summary.lower_classes:
        sentences.append("A lower class counts as demand only if it sets countsAsDemand.")
    if all(_hours_short(need) == "0" for need in summary.pools):
        sentences.append("No pool was short of replicas, so look at the causes of the refusals.")
    return " ".join(sentences)


def span(seconds: int) -> str:
    parts = {"d": seconds // DAY, "h": seconds % DAY // HOUR, "min": seconds % HOUR // MINUTE}
    return " ".join(f"{count} {unit}" for unit, count in parts.items() if count)


def _time(when: datetime) -> str:
    return f"{when:%Y-%m-%d %H:%M}"


def _objective(traffic: FlowTotals) -> str:
    halves = sorted(traffic.objective_seconds.items(), reverse=True)
    return ", ".join(f"{name.upper()} {_latency(value)}" for name, value in halves) or "unknown"


def _latency(seconds: float) -> str:
    return f"{seconds:g} s" if seconds >= 1 else f"{seconds * 1000:g} ms"


def _requests(seen: Totals) -> list[str]:
    share = seen.on_time_share
    # Rounded down, so that a near miss never reads as the percentile itself.
    on_time = "-" if share is None else f"{math.floor(round(share * 1000, 6)) / 10:.1f}%"
    return [f"{seen.offered:,}", _part(seen.refused, seen.offered), f"{seen.late:,}", on_time]


def _part(count: int, whole: int) -> str:
    return f"{count:,} ({count / whole:.1%})" if count and whole else f"{count:,}"


def _shortfall(need: PoolNeed) -> str:
    return f"{need.component} had {_known(need.replicas)} and needed {_known(need.needed)}"


def _hours_short(need: PoolNeed) -> str:
    return _known(None if need.needed is None or need.replicas is None else need.hours_short)


def _known(count: int | None) -> str:
    return "unknown" if count is None else str(count)
