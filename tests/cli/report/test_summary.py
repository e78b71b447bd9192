"""From a record to figures, words and plots. e2e reads records from a real Prometheus."""

import re
from dataclasses import replace

import pytest

from dgd_admission.cli.report.command import as_text
from dgd_admission.cli.report.plots import plots
from dgd_admission.cli.report.record import DAY, HOUR, MINUTE, FlowId, Record, Window
from dgd_admission.cli.report.summary import summarise

WINDOW = Window(0, 2 * HOUR, MINUTE)
FLOW = FlowId("m", "")


def steady(value, steps=WINDOW.steps):
    return dict.fromkeys(steps, value)


def record(on_time=99, late=1, steps=WINDOW.steps, **changes):
    usual = Record(
        "prod",
        "chat",
        WINDOW,
        observed=steady(MINUTE, steps),
        percentile=steady(95, steps),
        offered={FLOW: steady(100, steps)},
        on_time={FLOW: steady(on_time, steps)},
        late={FLOW: steady(late, steps)},
        refused={},
    )
    return replace(usual, **changes)


def text(*args, **changes):
    return as_text(WINDOW, [summarise(record(*args, **changes))])


@pytest.mark.parametrize(
    ("seconds", "step"),
    [(MINUTE, 60), (36 * HOUR, 60), (7 * DAY, 300), (22 * DAY, 900), (366 * DAY, 3600)],
)
def test_a_window_has_whole_steps_and_no_more_than_prometheus_allows(seconds, step):
    window = Window.ending(1000 * DAY + 59, seconds)
    assert window == (1000 * DAY - seconds, 1000 * DAY, step)
    assert len(window.steps) < 11_000


def test_exactly_the_percentile_is_met_and_a_near_miss_is_not_rounded_up():
    assert re.search(r"95\.0% +met", text(95, 5))
    assert re.search(r"99\.9% +met", text(99.9, 0.1, percentile=steady(99.9)))
    assert re.search(r"94\.9% +missed", text(94.99, 5.01))


def test_late_requests_within_the_budget_make_no_worst_hour():
    assert summarise(record(96, 4)).worst_hours == []
    assert [hour.met for hour in summarise(record(90, 10)).worst_hours] == [False, False]


def test_a_graph_that_refused_everything_has_not_met_its_objective():
    shown = text(0, 0, refused={FLOW: {"objective": steady(100)}})
    assert "nothing to compare with the objective" in shown
    assert "12,000 (100.0%)" in shown


def test_demand_counts_only_while_requests_are_refused_and_may_be_unknown():
    refusing = record(
        refused={FLOW: {"objective": {60: 5, 120: 5}}},
        replicas={"decode": steady(2) | {120: 3}, "prefill": steady(1)},
        desired={"decode": {60: 4, 120: 4, HOUR: 9}},
    )
    needs = [tuple(dict(need).values()) for need in summarise(refusing).pools]
    assert needs == [("decode", 2, 4, 1), ("prefill", 1, None, 0)]
    assert re.search(r"prefill +1 +unknown +unknown", as_text(WINDOW, [summarise(refusing)]))


def test_refusals_with_enough_replicas_point_to_their_cause():
    pools = {"decode": steady(2)}
    shown = text(refused={FLOW: {"limit": steady(1)}}, replicas=pools, desired=pools)
    assert "No pool was short" in shown


def test_a_changed_objective_is_named_and_the_last_one_is_shown():
    earlier = {"ttft": steady(0.3, WINDOW.steps[:9])}
    shown = text(objectives={FLOW: earlier, FlowId("", ""): {"ttft": steady(1) | {0: 2}}})
    assert "The objective changed." in shown
    assert "TTFT 1 s" in shown
    assert "changed" not in text()


def test_of_many_gaps_the_longest_are_listed():
    missing = {*range(0, HOUR, 10 * MINUTE), *range(HOUR, HOUR + 9 * MINUTE, MINUTE)}
    shown = text(steps=[step for step in WINDOW.steps if step not in missing])
    assert "no data for 15 min of 2 h" in shown
    assert "9 min between 1970-01-01 01:00 and 1970-01-01 01:09" in shown
    assert "2 more gaps" in shown


def test_a_line_breaks_at_a_gap_and_does_not_dip_at_its_edge():
    steps = [step for step in WINDOW.steps if not 1800 <= step < HOUR]
    broken = record(steps=steps, offered={FLOW: steady(100, steps) | {1740: 0, HOUR: 0}})
    _, requests = plots(broken, summarise(broken))
    offered = re.search(r'<path class="first" d="(.*?)"', requests)[1]
    assert offered.count("M") == 2
    assert len(set(re.findall(r"[V ]([\d.]+)", offered))) == 1
    assert requests.count('class="gap"') == 1
