"""The control law steers the share on time to the percentile."""

from dataclasses import replace

import pytest

from dgd_admission.admission.objectives import Objective
from e2e.rig.traffic import Traffic
from tests.support.shedding.accounting import Accounting
from tests.support.shedding.engine import LARGE_DENSE
from tests.support.shedding.scenes import (
    BURST,
    LOW_LOAD,
    OBJECTIVE,
    on_time,
    one_rank,
    refused,
    tally,
    warmed_up,
)

DENSE = Objective(2, 0.05)
CHAT, MIXED = Traffic(8, 1150, 250, sigma=0.7), Traffic(8, 1500, 80, sigma=0.9)
CODE = Traffic(8, 2500, 15, sigma=0.7)


def outcomes(traffic, percentile, seed):
    """From half a minute into an overload on. The benchmark also counts its start."""
    world = warmed_up(
        one_rank(LARGE_DENSE), (30, replace(traffic, rate=1.5)), (300, traffic), seed=seed
    )
    Accounting(world, DENSE, percentile).run(330)
    return tally(world, 60, objective=DENSE)


@pytest.mark.parametrize("seed", [21, 22])
def test_each_percentile_is_met_within_a_point_and_a_lower_one_serves_more(seed):
    counts = {percentile: outcomes(CHAT, percentile, seed) for percentile in (90, 95, 99)}

    for percentile, each in counts.items():
        assert 100 * on_time(each) >= percentile - 1
    assert counts[90]["met"] > counts[99]["met"]


@pytest.mark.parametrize("seed", [21, 22])
def test_where_prefills_stall_short_answers_a_higher_percentile_has_more_on_time(seed):
    """Not 99%, since one long prompt can make a short answer late at any load."""
    shares = [100 * on_time(outcomes(MIXED, percentile, seed)) for percentile in (50, 90, 95, 99)]

    assert shares == sorted(shares)
    assert shares[0] < 89 <= shares[1]
    assert shares[2] >= 94


def test_late_requests_at_the_start_of_an_overload_cause_no_later_refusals():
    """Fewer requests afterwards would not make those on time, and would only lower the share."""

    def served(percentile):
        world = warmed_up(one_rank(), (60, replace(BURST, rate=14)))
        Accounting(world, OBJECTIVE, percentile).run(60)
        assert tally(world, 0, 10)["late"] > 20
        return tally(world, 20)["met"]

    assert served(95) > 0.9 * served(50)


def test_caution_from_short_answers_does_not_refuse_later_chat_at_low_load():
    world = warmed_up(one_rank(LARGE_DENSE), (60, CODE), (70, replace(CHAT, rate=1.5)))
    accounting = Accounting(world, DENSE)

    assert accounting.run(60).state.estimate.caution.itl < 0.6

    accounting.run(130)
    assert refused(tally(world, 90, objective=DENSE)) < 0.05


def test_requests_that_are_late_with_a_rank_to_themselves_add_no_caution():
    world = warmed_up(one_rank(), (300, Traffic(0.05, 9000, 4, sigma=0.6)))
    caution = Accounting(world, OBJECTIVE, 90).run(300).state.estimate.caution

    assert on_time(tally(world)) < 0.8
    assert caution.ttft == 1


def test_a_hiccup_of_the_engine_adds_no_caution():
    world = warmed_up(one_rank(), (60, LOW_LOAD))
    world.stutter(40, 43, pause=1)
    caution = Accounting(world, OBJECTIVE, 90).run(60).state.estimate.caution

    assert tally(world, 30)["late"] > 10
    assert (caution.ttft, caution.itl) == (1, 1)
