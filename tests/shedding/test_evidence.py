"""No refusal without evidence: a pool that is far from its objective refuses nothing."""

from dataclasses import replace

import pytest

from dgd_admission.admission.objectives import Objective
from dgd_admission.api.live_status import Thresholds
from dgd_admission.shedding.sample import RouterLoad
from e2e.rig.traffic import Arrival, Traffic
from tests.support.shedding.engine import LARGE_DENSE, MIXTURE_OF_EXPERTS, MOCKER, SMALL_DENSE
from tests.support.shedding.scenes import (
    BURST,
    LOW_LOAD,
    arrivals,
    on_time,
    one_rank,
    play,
    refused,
    rerun,
    tally,
    two_pools,
)
from tests.support.shedding.world import World, steer

ON_A_GPU = Objective(ttft=3, itl=0.05)
LONG = Traffic(0.8, 7000, 300, sigma=0.7)
QUIET = replace(LOW_LOAD, rate=2)


@pytest.mark.parametrize("slow_requests", [1, 2])
def test_a_slow_start_sets_no_threshold(slow_requests):
    world = one_rank(SMALL_DENSE)
    world.slow_down(0, 3, 20)
    world.offer(Arrival(1, 32, 8) for _ in range(slow_requests))
    state = steer(world, ON_A_GPU, 5)
    assert state.thresholds == Thresholds()

    world.offer(arrivals(LONG, 5, 55, burst_size=3))
    steer(world, ON_A_GPU, 55, state)
    assert tally(world)["refused"] == 0


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("probes", [2, 5])
def test_probes_cause_almost_no_refusals_at_low_load(probes, seed):
    """Each probe takes a step of 66 ms here, so five a second bring the pool near its objective."""
    world = one_rank()
    ordinary = world.offer(arrivals(QUIET, 0, 60, seed))
    play(world, (60, Traffic(probes, 8, 1)), seed=seed)
    assert refused(tally(world, jobs=ordinary)) <= 0.03


@pytest.mark.parametrize("seed", range(3))
def test_clients_that_disconnect_early_cause_no_refusals_at_low_load(seed):
    world = one_rank()
    ordinary = world.offer(arrivals(replace(LOW_LOAD, rate=1.5), 0, 60, seed))
    world.offer(arrivals(replace(LOW_LOAD, rate=2), 20, 40, seed), patience=0.3)
    play(world, (60, Traffic(1e-9, 1, 1)))
    assert tally(world, jobs=ordinary)["refused"] == 0


def test_an_estimate_from_small_prompts_does_not_refuse_large_ones():
    world = one_rank(SMALL_DENSE)
    play(world, (60, Traffic(8, 20, 40, 0.5)), (40, LONG), objective=ON_A_GPU)
    assert tally(world)["refused"] == 0


def test_an_estimate_from_a_few_requests_does_not_refuse_many():
    """A mixture of experts pays most for its first requests, so a line through those is steep."""
    world, chat = one_rank(MIXTURE_OF_EXPERTS), Traffic(1, 300, 200, 0.5)
    world.offer(arrivals(chat, 0, 40) + arrivals(replace(chat, rate=4000), 40, 40.03))
    world.offer(arrivals(chat, 40.03, 50))
    steer(world, Objective(None, 0.06), 50)
    counts = tally(world, objective=Objective(None, 0.06))
    assert counts["met"] == counts.total() > 150


def test_a_peak_at_low_load_may_exceed_the_capacity():
    worlds = [one_rank() for _ in range(4)]
    for seed, world in enumerate(worlds):
        play(world, (120, LOW_LOAD), seed=seed)
    unprotected = sum(tally(rerun(world))["met"] for world in worlds)
    assert sum(tally(world)["met"] for world in worlds) >= 0.98 * unprotected


def test_a_burst_at_low_load_is_refused_only_where_it_would_be_late():
    world = one_rank(SMALL_DENSE)
    world.offer(Arrival(9.0 * n, 8000, 300) for n in range(1, 12) for _ in range(12))
    steer(world, ON_A_GPU, 110)
    most = tally(rerun(world), objective=ON_A_GPU)["met"]
    assert tally(world, objective=ON_A_GPU)["met"] >= 0.97 * most


def test_a_prefill_pool_at_low_load_refuses_almost_nothing():
    world = two_pools()
    play(world, (200, replace(LOW_LOAD, rate=3.5)))
    assert refused(tally(world)) <= 0.01


def test_cold_prompts_after_a_long_period_of_cached_ones_are_served():
    world, shared = two_pools(LARGE_DENSE, LARGE_DENSE), tuple(range(8))
    cached = arrivals(Traffic(5, 4400, 50), 0, 300)
    world.offer(replace(each, blocks=(*shared, 100 + n)) for n, each in enumerate(cached))
    objective = Objective(2, 0.05)
    state = steer(world, objective, 300)
    play(world, (100, Traffic(0.8, 4400, 50, 0.3)), objective=objective, state=state)
    assert refused(tally(world, 300)) <= 0.02


def test_low_load_after_an_overload_of_costly_requests_is_served():
    world, objective = one_rank(LARGE_DENSE), Objective(2, 0.05)
    code, chat = Traffic(9, 2000, 25, sigma=0.5), Traffic(1.5, 1000, 250, sigma=0.5)
    play(world, (60, code), (60, chat), objective=objective)
    assert refused(tally(world, 70)) <= 0.02


def test_a_light_load_is_served_where_the_engine_counts_six_times_the_blocks():
    world = one_rank(replace(MOCKER, kv_tokens=200_000, reported_share=6, decode=_by_batch))
    play(world, (30, QUIET), (60, BURST), (60, QUIET))
    assert refused(tally(world, 100)) <= 0.01
    assert tally(world, 45, 90)["met"] >= 0.75 * tally(rerun(world, aggregated=17), 45, 90)["met"]


def _by_batch(batch, kv_tokens):
    return (6 + batch * 0.8) / 1000


def test_a_small_cache_at_prefill_does_not_refuse_what_decode_has_room_for():
    decode = replace(MOCKER, kv_tokens=400_000, decode=_by_batch)
    world = two_pools(replace(MOCKER, kv_tokens=4000), decode)
    play(world, (30, LOW_LOAD), (90, BURST))
    assert tally(world, 50)["met"] >= 0.75 * tally(rerun(world, decode=22), 50)["met"]


@pytest.mark.parametrize("left", [RouterLoad(0.3, 0), RouterLoad(0, 3000), RouterLoad(0.25, 3000)])
def test_the_router_load_of_a_dead_frontend_soon_stops_causing_refusals(left):
    world = one_rank()
    state = play(world, (20, LOW_LOAD), (30, BURST))
    world.phantom = left
    play(world, (60, BURST), (60, QUIET), state=state)
    overload = tally(world, 65, 110)
    assert overload["met"] >= 0.8 * tally(rerun(world, aggregated=18), 65, 110)["met"]
    assert on_time(overload) >= 0.9
    assert refused(tally(world, 120)) <= 0.02


def test_several_ranks_at_low_load_refuse_nothing():
    world = World({"aggregated": [MOCKER] * 4})
    play(world, (100, replace(LOW_LOAD, rate=9)))
    assert tally(world)["refused"] == 0
