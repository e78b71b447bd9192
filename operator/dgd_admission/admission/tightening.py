"""Warns when a change makes an objective stricter than what its graph last achieved."""

from collections.abc import Iterator, Sequence

from dgd_admission.admission.objectives import Objective, Objectives
from dgd_admission.api.live_status import LiveModel, LiveTraffic


def tightening_warnings(old: Objectives, new: Objectives, models: Sequence[LiveModel]) -> list[str]:
    """Returns warnings that compare the new and the achieved value, by model or by class."""
    found = []
    for model in models:
        for subject, was, now, traffic in _subjects(old, new, model):
            texts = list(_latencies(was, now, model, traffic))
            texts = texts or list(_share(was, now, old.percentile, new.percentile, traffic))
            found += [f"{subject}: {text}" for text in texts]
    return found


def _subjects(
    old: Objectives, new: Objectives, model: LiveModel
) -> Iterator[tuple[str, Objective, Objective, LiveTraffic]]:
    """Pairs old and new classes by their frontends, so a new or renamed class has figures too."""
    name, before = model.name, old.classes_for(model.name)
    if not new.classes:
        yield name, old.strictest_for(name), new.strictest_for(name), model
    for each in new.classes_for(name):
        earlier = [c for c in before if not set(c.frontends).isdisjoint(each.frontends)]
        was = min(earlier, key=lambda c: c.name != each.name, default=None)
        traffic = next((c for c in model.classes or () if was and c.name == was.name), model)
        objective = was.objective if was else old.strictest_for(name)
        yield f"{name}, class {each.name}", objective, each.objective, traffic


def _latencies(
    was: Objective, now: Objective, model: LiveModel, traffic: LiveTraffic
) -> Iterator[str]:
    for latency, before, after, idle, mean in (
        ("ttft", was.ttft, now.ttft, model.idle_ttft_seconds, traffic.mean_ttft_seconds),
        ("itl", was.itl, now.itl, model.idle_itl_seconds, traffic.mean_itl_seconds),
    ):
        if not (after and _is_below(after, before)):
            continue
        if idle and _is_below(after, idle):
            yield (
                f"`{latency}` {_ms(after)} is below the {_ms(idle)} that an idle pool takes, so it "
                "is infeasible however many requests are refused"
            )
        elif mean and _is_below(after, mean):
            yield (
                f"`{latency}` {_ms(after)} is below the last minute's mean of {_ms(mean)}, so more "
                "requests will be refused"
            )


def _share(
    was: Objective, now: Objective, before: float, after: float, traffic: LiveTraffic
) -> Iterator[str]:
    """Compares the percentile with the share on time, unless either latency was loosened."""
    pairs = (was.ttft, now.ttft), (was.itl, now.itl)
    if traffic.on_time_share is None or any(_is_below(old, new) for old, new in pairs):
        return
    on_time = round(100 * traffic.on_time_share, 1)
    stricter = any(_is_below(new, old) for old, new in pairs)
    if on_time < after and (stricter or after > before):
        looser = " under the looser objective" if stricter else ""
        yield (
            f"`percentile` {after:g} is above the {on_time:g}% that were on time in the last "
            f"minute{looser}, so more requests will be refused"
        )


def _is_below(seconds: float | None, other: float | None) -> bool:
    """Compares durations, ignoring rounding in the last bit. None means no bound."""
    return seconds is not None and (other is None or round(other - seconds, 9) > 0)


def _ms(seconds: float) -> str:
    return f"{round(1000 * seconds, 1):g} ms"
