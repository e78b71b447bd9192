"""Decides when `Live`'s figures are worth a write of the status, and sums them up for a policy."""

import re
from collections.abc import Iterator, Sequence

from dgd_admission.api.live_status import LiveClass, LiveModel
from dgd_admission.api.tuning_status import GraphAdvice, LiveSummary

COMPARE_SECONDS = 3
"""How often the figures are compared with those in the status."""
REFRESH_SECONDS = 60
"""How long a small change, or a newly learned value, waits before it is written."""
_GRAPHS_A_SECOND = 5
"""For how many graphs a second the operator writes figures, if all of them keep changing."""
_RATE_CHANGE = 0.15
_LEAST_RATE_CHANGE = 0.3
_SHED_CHANGE = 0.05
_ON_TIME_CHANGE = 0.02
_NUMBER = re.compile(r"[0-9.]+")


def pause_seconds(graphs: int) -> float:
    """Returns the time between two writes for one policy, with that many graphs under `Live`."""
    return min(max(graphs / _GRAPHS_A_SECOND, COMPARE_SECONDS), REFRESH_SECONDS)


def differs_significantly(old: GraphAdvice | None, new: GraphAdvice) -> bool:
    """Whether `new` differs so much that a reader of `old` would be misled."""
    if old is None or _headline(old) != _headline(new):
        return True
    return any(map(_figures_differ, _parts(old), _parts(new)))


def reuse_if_unchanged(old: GraphAdvice | None, new: GraphAdvice) -> GraphAdvice:
    """Returns `old` if only the timestamp differs, so that an idle graph causes no write."""
    if old and old.measured_at and old == new.model_copy(update={"measured_at": old.measured_at}):
        return old
    return new


def summary_of(graphs: Sequence[GraphAdvice]) -> LiveSummary | None:
    models = [model for graph in graphs for model in graph.models]
    times = [graph.measured_at for graph in graphs if graph.measured_at]
    if not (models and times):
        return None
    offered = sum(model.offered for model in models)
    refused = sum(model.offered * model.shed_share for model in models)
    # A model can have a share on time but no offered rate, since that has the shorter window.
    weighted = [
        (max(model.offered * (1 - model.shed_share), 1e-6), model.on_time_share)
        for model in models
        if model.on_time_share is not None
    ]
    admitted = sum(rate for rate, _ in weighted)
    return LiveSummary(
        offered=f"{offered:.1f}/s",
        shed=f"{refused / (offered or 1):.0%}",
        on_time=f"{sum(r * share for r, share in weighted) / admitted:.1%}" if weighted else None,
        measured_at=max(times),
    )


def _parts(graph: GraphAdvice) -> Iterator[LiveModel | LiveClass]:
    for model in graph.models:
        yield model
        yield from model.classes or ()


def _headline(graph: GraphAdvice) -> object:
    """Returns what must be written on any change. Numbers in a message change with every tick."""
    words, names = _NUMBER.sub("", graph.message), [part.name for part in _parts(graph)]
    return graph.reason, words, graph.desired_replicas, names


def _figures_differ(old: LiveModel | LiveClass, new: LiveModel | LiveClass) -> bool:
    rate = max(_RATE_CHANGE * max(old.offered, new.offered), _LEAST_RATE_CHANGE)
    return (
        _differs(old.offered, new.offered, rate)
        or _differs(old.shed_share, new.shed_share, _SHED_CHANGE)
        or _differs(old.on_time_share, new.on_time_share, _ON_TIME_CHANGE)
        or _differs(_would_shed(old), _would_shed(new), _SHED_CHANGE)
        or _main_cause(old) != _main_cause(new)
    )


def _differs(old: float | None, new: float | None, margin: float) -> bool:
    """Whether two figures are `margin` apart. A change to or from zero or None always counts."""
    return abs(old - new) >= margin if old and new else old != new


def _would_shed(part: LiveModel | LiveClass) -> float | None:
    return part.would_shed_share if isinstance(part, LiveModel) else None


def _main_cause(part: LiveModel | LiveClass) -> str | None:
    causes = part.refused_by or {}
    return max(causes, key=causes.__getitem__, default=None)
