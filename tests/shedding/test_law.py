"""What the control law serves under overload, against the best fixed limit on the same requests."""

import math
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dgd_admission.admission.objectives import Objective
from dgd_admission.api.live_status import Learned, LiveModel
from dgd_admission.shedding import law, memory
from dgd_admission.shedding.figures import model_of
from dgd_admission.shedding.health import ModelHealth
from dgd_admission.shedding.law import ControlState
from dgd_admission.shedding.sample import Latencies, Pool, RouterLoad, Sample
from e2e.rig.traffic import Traffic
from tests.support.shedding.engine import LARGE_DENSE, MOCKER, ON_A_CPU, SMALL_DENSE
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
from tests.support.shedding.world import World, steer

LONG, SHORT = Traffic(3.6, 768, 48, 0.5), Traffic(14, 64, 48, 0.5)
DAY = (40, LOW_LOAD), (60, BURST), (60, LONG), (60, SHORT)
LIMITS = (12, 15, 18, 21)


def test_live_beats_every_fixed_limit_on_a_day_of_changing_traffic():
    world = one_rank()
    play(world, *DAY)
    assert tally(world)["met"] >= 1.15 * best_fixed(world, LIMITS)
    assert on_time(tally(world)) >= 0.97


@pytest.mark.parametrize(
    "world",
    [
        pytest.param(lambda: one_rank(router="round-robin"), id="no router load"),
        pytest.param(lambda: one_rank(replace(MOCKER, reported_share=0)), id="a silent engine"),
        pytest.param(lambda: one_rank(limits={"aggregated": 40}), id="a gate as the backstop"),
    ],
)
def test_the_control_law_suits_other_engines_and_routers(world):
    play(world := world(), *DAY)
    assert tally(world)["met"] >= 1.1 * best_fixed(world, LIMITS)
    assert on_time(tally(world)) >= 0.92


@pytest.mark.parametrize("pace", [0.1, 10])
def test_the_control_law_suits_an_engine_that_is_ten_times_faster_or_slower(pace):
    world = one_rank(replace(MOCKER, slowness=MOCKER.slowness * pace))
    objective = Objective(pace * OBJECTIVE.ttft, pace * OBJECTIVE.itl)
    phases = [(s * max(pace, 0.4), replace(each, rate=each.rate / pace)) for s, each in DAY]
    play(world, *phases, objective=objective)
    counts = tally(world, objective=objective)
    assert counts["met"] >= 1.1 * best_fixed(world, LIMITS, objective=objective)
    assert on_time(counts) >= 0.9


@pytest.mark.parametrize("reported_share", [1, 0])
def test_long_answers_are_counted_before_they_fill_the_cache(reported_share):
    world, thinking = (
        one_rank(replace(MOCKER, reported_share=reported_share)),
        Traffic(0.07, 100, 1200, 0.5),
    )
    play(world, (300, thinking), (900, replace(thinking, rate=0.6)))
    assert tally(world)["met"] >= 0.8 * best_fixed(world, (6, 8, 10))
    assert on_time(tally(world)) >= 0.85


@pytest.mark.parametrize("seed", range(4))
def test_the_first_burst_after_low_load_settles_within_ten_seconds(seed):
    world = one_rank()
    play(world, (40, LOW_LOAD), (30, BURST), seed=seed)
    assert on_time(tally(world, 50)) >= 0.95
    assert on_time(tally(world, 40, 50)) >= 0.5


def test_a_burst_after_a_few_seconds_of_low_load_is_mostly_on_time():
    worlds = [one_rank() for _ in range(12)]
    for seed, world in enumerate(worlds):
        play(world, (8, LOW_LOAD), (12, BURST), seed=seed)
    counts = [tally(world, 8) for world in worlds]
    assert min(map(on_time, counts)) > 0.5
    assert on_time(sum(counts, Counter())) >= 0.85


def summed(make, objective, phases, seeds=range(4), burst_size=1, **options):
    """The counts of several runs, and their worlds."""
    worlds = []
    for seed in seeds:
        worlds.append(world := make())
        end = 0
        for seconds, traffic in phases:
            world.offer(arrivals(traffic, end, end := end + seconds, seed, burst_size))
        steer(world, objective, end, **options)
    counts = [tally(world, objective=objective) for world in worlds]
    return sum(counts[1:], counts[0]), worlds


@pytest.mark.parametrize(("percentile", "ratio", "share"), [(50, 0.95, 0.85), (95, 0.9, 0.9)])
def test_prefills_are_paced_so_that_they_stall_few_answers(percentile, ratio, share):
    """A higher percentile gives up requests for a higher share on time."""
    objective, heavy = Objective(2, 0.05), Traffic(8, 7000, 180, sigma=1)
    phases = (30, replace(heavy, rate=1)), (120, heavy)
    counts, worlds = summed(lambda: one_rank(SMALL_DENSE), objective, phases, percentile=percentile)
    assert counts["met"] >= ratio * sum(best_fixed(w, (16,), objective=objective) for w in worlds)
    assert on_time(counts) >= share


def test_a_slow_engine_is_protected_before_its_first_answers_of_a_burst_end():
    objective, small = Objective(3, 0.3), Traffic(4, 96, 24, sigma=0.5)
    phases = (50, replace(small, rate=0.4)), (60, small)
    counts, _ = summed(lambda: one_rank(ON_A_CPU), objective, phases, range(8))
    assert on_time(counts) >= 0.88


def test_an_overloaded_prefill_pool_meets_the_time_to_first_token():
    objective, code = Objective(2, 0.05), Traffic(12, 2000, 25, sigma=0.5)
    phases = (20, replace(code, rate=2)), (100, code)
    counts, _ = summed(lambda: two_pools(LARGE_DENSE, LARGE_DENSE), objective, phases)
    assert counts["met"] >= 4 * 0.85 * (40 + 100 * 4.6)
    assert on_time(counts) >= 0.93


@pytest.mark.parametrize("seed", range(3))
def test_what_decode_has_no_room_for_is_refused_before_its_prefill(seed):
    world, objective = two_pools(), Objective(5, 0.1)
    state = play(world, (20, LOW_LOAD), (20, BURST), objective=objective, seed=seed)
    before = world.refused_after_prefill
    play(world, (100, BURST), objective=objective, state=state, seed=seed)
    counts = tally(world, 40, objective=objective)
    assert world.refused_after_prefill - before <= 0.25 * counts["refused"]
    assert counts["met"] >= 0.8 * best_fixed(world, (28, 32), start=40, objective=objective)


def test_no_request_waits_for_a_place_in_a_decode_batch():
    world = two_pools(decode=replace(MOCKER, sequences=12))
    play(world, (20, LOW_LOAD), (100, BURST), objective=Objective(1, None))
    assert on_time(tally(world, 35, objective=Objective(1, None))) >= 0.9


def test_several_ranks_share_an_overload():
    world = World({"aggregated": [MOCKER] * 4})
    play(world, (20, replace(LOW_LOAD, rate=10)), (60, replace(BURST, rate=45)))
    assert tally(world)["met"] >= 0.85 * best_fixed(world, LIMITS)
    assert on_time(tally(world)) >= 0.97


def test_thresholds_that_are_not_enforced_are_not_wound_up():
    world, state = one_rank(limits={"aggregated": 8}), ControlState()
    world.offer(arrivals(BURST, 0, 100))
    for second in range(100):
        world.run_until(second)
        state = law.step(state, replace(world.sample(), enforced=False), OBJECTIVE, second)
    assert state.choice.scale == 1
    assert 0.1 < state.thresholds.kv_share < 0.6


def test_with_no_traffic_a_threshold_stays_for_the_next_burst():
    world = one_rank()
    state = play(world, (20, LOW_LOAD), (20, BURST))
    state = steer(world, OBJECTIVE, 600, state)
    assert state.thresholds.kv_share < 0.8
    play(world, (10, replace(BURST, rate=100)), state=state)
    assert refused(tally(world, 600)) >= 0.9


def test_the_floors_and_the_lengths_outlive_the_leader():
    state = play(one_rank(), (40, LOW_LOAD), (20, BURST))
    stored = model_of("m", state, ModelHealth()).model_dump_json(by_alias=True)
    recalled = memory.recall(LiveModel.model_validate_json(stored)).estimate
    for half in ("decode", "prefill"):
        floor = getattr(state.estimate, half).floor.seconds
        assert getattr(recalled, half).floor.seconds == pytest.approx(floor, rel=0.01)
    answer = state.estimate.traffic.answer_tokens
    assert recalled.traffic.answer_tokens == pytest.approx(answer, rel=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_the_cost_model_of_release_7f6e618_keeps_the_threshold_under_overload(seed):
    world, overload = World({"aggregated": [MOCKER, MOCKER]}), Traffic(20, 256, 48, 0)
    before = play(world, (20, LOW_LOAD), (30, overload), seed=seed).thresholds.kv_share
    values = {"promptTokens": 256, "outputTokens": 48, "prefillRate": 2460, "margin": 0.95}
    learned = Learned(step_cost=(0.02, 0.0006, 0.048, 0.014, 1.15), values=values)
    stored = LiveModel(name="m", kv_threshold=before, offered=20, shed_share=0.6, learned=learned)
    state = memory.recall(stored)
    world.offer(arrivals(overload, 50, 80, seed))
    for second in range(51, 80):
        state = law.step(state, world.sample(), OBJECTIVE, world.now)
        if second > 55:  # Until then a new leader posts the stored thresholds.
            world.kv_share = state.thresholds.kv_share
        assert world.kv_share < 1.4 * before
        world.run_until(second)


@pytest.mark.parametrize(
    "learned",
    [
        {"stepCost": [-1], "values": {"margin": 0.9, "kvTrim": 1.1, "prefillRate": 0}},
        {"values": {"itlFloor": -1, "ttftFloor": 0, "kvScale": 0.1}},
    ],
)
def test_unusable_stored_values_give_a_fresh_start(learned):
    learned = Learned.model_validate(learned)
    report = LiveModel(name="m", kv_threshold=0.2, offered=0, shed_share=0, learned=learned)
    assert memory.recall(report) == ControlState()


counts = st.sampled_from([0, 1, 3, 50, 1e6])
latencies = st.builds(
    lambda count, mean: Latencies(count, count * mean), counts, st.sampled_from([1e-6, 0.1, 1e3])
)
samples = st.builds(
    Sample,
    st.builds(
        Pool,
        st.sampled_from([1, 2.5, 1000]),
        st.sampled_from([0, 1]),
        st.sampled_from([16, 1e6, math.inf]),
        st.sampled_from([1, 64, math.inf]),
    ),
    router_load=st.none() | st.builds(RouterLoad, st.sampled_from([0, 0.3, 9]), counts),
    ttft=latencies,
    itl=latencies,
    last_gap=st.sampled_from([0, 5]),
    **dict.fromkeys(("active", "waiting", "offered", "refused"), counts),
    **dict.fromkeys(("prompt_tokens", "finished", "output_tokens"), counts),
)
objectives = st.sampled_from([OBJECTIVE, Objective(1, None), Objective(None, 0.1)])


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(samples, min_size=4, max_size=12), objectives)
def test_any_samples_give_thresholds_that_can_be_posted_and_stored(sequence, objective):
    state = ControlState()
    for second, sample in enumerate(sequence):
        state = law.step(state, sample, objective, second)
        stored = model_of("m", state, ModelHealth(state.thresholds)).model_dump_json(by_alias=True)
        assert LiveModel.model_validate_json(stored).kv_threshold == pytest.approx(
            state.thresholds.kv_share, rel=0.01
        )
        assert all(math.isfinite(state.demand.ranks(pool) or 0) for pool in (False, True))
