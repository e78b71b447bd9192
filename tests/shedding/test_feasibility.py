"""Live keeps its thresholds under overload, whether or not the objective is feasible."""

from dataclasses import replace

import pytest

from dgd_admission.admission.objectives import Objective
from e2e.rig.traffic import Arrival, Traffic
from tests.support.shedding.engine import MOCKER
from tests.support.shedding.scenes import (
    BURST,
    LOW_LOAD,
    OBJECTIVE,
    arrivals,
    best_fixed,
    on_time,
    one_rank,
    play,
    refused,
    tally,
    two_pools,
)
from tests.support.shedding.world import steer

SEVEN = replace(LOW_LOAD, rate=7)


def is_infeasible(state, objective):
    floors = state.estimate.prefill.floor, state.estimate.decode.floor
    return floors[0].misses(objective.ttft), floors[1].misses(objective.itl)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("slowness", [2, 3, 6, 1000])
def test_the_objective_is_met_again_soon_after_a_slow_period(slowness, seed):
    world, objective = one_rank(), Objective(1, 0.06)
    world.slow_down(30, 70, min(slowness, 300))
    state = play(world, (140, SEVEN), objective=objective, seed=seed)
    assert is_infeasible(state, objective) == (False, False)
    assert tally(world, 70, 80)["refused"] > 0
    after = tally(world, 90, objective=objective)
    assert after["met"] >= 0.7 * best_fixed(world, (6, 7, 8), start=90, objective=objective)
    assert on_time(after) >= 0.9


@pytest.mark.parametrize("end", range(60, 72, 2))
def test_a_recovery_that_does_not_show_at_full_use_is_found_by_a_probe(end):
    world, objective = one_rank(), Objective(1, 0.06)
    world.stutter(20, end, 0.13)
    state = play(world, (45, SEVEN), objective=objective, seed=end)
    assert is_infeasible(state, objective) == (False, True)
    play(world, (90, SEVEN), objective=objective, state=state, seed=end)
    assert tally(world, end, end + 10)["refused"] > 0
    assert on_time(tally(world, end + 15, objective=objective)) >= 0.95


@pytest.mark.parametrize(
    ("objective", "lost"),
    [
        (Objective(1, 0.001), (False, True)),
        (Objective(1, 0.024), (False, True)),
        (Objective(None, 0.024), (False, True)),
        (Objective(0.01, 0.1), (True, False)),
        (Objective(0.01, None), (True, False)),
    ],
)
def test_an_infeasible_objective_leaves_the_pool_at_full_use_with_a_short_queue(objective, lost):
    world = one_rank()
    state = play(world, (200, BURST), objective=objective)
    assert is_infeasible(state, objective) == lost
    served = tally(world, 60)
    assert served.total() - served["refused"] >= 0.8 * 3.9 * 140
    assert max(job.ttft for job in world.jobs if job.at > 60 and job.outcome == "done") < 5


@pytest.mark.parametrize("objective", [Objective(1, 0.001), Objective(1, 0.02), Objective(0.03, 1)])
def test_an_infeasible_objective_refuses_little_at_low_load(objective):
    world = one_rank()
    play(world, (200, replace(LOW_LOAD, rate=2)), objective=objective)
    assert refused(tally(world, 40)) <= 0.1


def test_the_goal_that_replaces_an_infeasible_objective_is_met():
    objective = Objective(None, 0.02)
    state = play(one_rank(), (60, BURST), objective=objective)
    feasible = Objective(None, state.estimate.decode.floor.span(objective.itl)[1])
    world = one_rank()
    play(world, (20, LOW_LOAD), (60, BURST), objective=feasible)
    assert on_time(tally(world, objective=feasible)) >= 0.95


def test_an_engine_that_becomes_only_a_little_faster_is_found_by_a_probe():
    world, objective = one_rank(), Objective(None, 0.035)
    world.slow_down(0, 60, 1.55)
    state = play(world, (60, BURST), objective=objective)
    assert is_infeasible(state, objective) == (False, True)
    state = play(world, (120, BURST), objective=objective, state=state)
    assert is_infeasible(state, objective) == (False, False)


@pytest.mark.parametrize("seed", range(3))
def test_shedding_goes_on_after_prompts_that_were_too_long_to_be_on_time(seed):
    world, objective = two_pools(), Objective(1, None)
    long, shorter = Traffic(0.3, 6000, 48), Traffic(2.5, 3600, 48)
    phases = (60, LOW_LOAD), (60, long), (10, replace(long, rate=2.5)), (300, shorter)
    play(world, *phases, objective=objective, seed=seed)
    alone = two_pools()
    play(alone, (130, LOW_LOAD), (300, shorter), objective=objective, seed=seed)
    met, usual = (tally(each, 130, objective=objective)["met"] for each in (world, alone))
    assert met >= 0.85 * usual > 100


def test_a_raised_objective_is_feasible_at_once():
    state = play(one_rank(), (60, BURST), objective=Objective(1, 0.02))
    assert is_infeasible(state, Objective(1, 0.02)) == (False, True)
    assert is_infeasible(state, OBJECTIVE) == (False, False)


def test_a_few_slow_answers_do_not_make_an_objective_infeasible():
    world = one_rank()
    world.slow_down(0, 20, 8)
    world.offer(Arrival(5 * n, 100, 6) for n in range(2))
    assert is_infeasible(steer(world, OBJECTIVE, 20), OBJECTIVE) == (False, False)


@pytest.mark.parametrize("objective", [OBJECTIVE, Objective(None, 0.1)])
def test_an_overload_from_the_first_second_is_not_taken_for_an_infeasible_objective(objective):
    world = one_rank()
    state = play(world, (70, Traffic(30, 256, 48, 0.5)), objective=objective)
    assert is_infeasible(state, objective) == (False, False)
    assert on_time(tally(world, 40, objective=objective)) >= 0.95


def test_an_overload_stops_growing_before_its_first_tokens_are_counted():
    world = one_rank(replace(MOCKER, slowness=12))
    play(world, (20, Traffic(10, 256, 400, 0.2)), objective=Objective(None, 0.1))
    assert refused(tally(world, 8)) >= 0.95


def test_a_frozen_engine_gets_no_growing_queue():
    world = one_rank()
    world.slow_down(20, 200, 10_000)
    world.offer(arrivals(SEVEN, 0, 60))
    steer(world, OBJECTIVE, 60)
    assert refused(tally(world, 25)) == 1
