"""The prefill rate, and when it is worth replacing the frontends."""

import math
from dataclasses import replace

import pytest

from dgd_admission.admission.objectives import Objective
from dgd_admission.admission.sizes import sizes_of
from dgd_admission.shedding import law, sizing
from dgd_admission.shedding.choice import capacity_of
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.rate import RateEstimate, Sums
from dgd_admission.shedding.sample import Pool, Sample, SizeCount
from dgd_admission.shedding.sizing import Measurement
from e2e.rig.traffic import Arrival, Traffic
from tests.support.shedding.engine import LARGE_DENSE, SMALL_DENSE
from tests.support.shedding.scenes import arrivals, one_rank, play, two_pools
from tests.support.shedding.world import World, steer

OBJECTIVE = Objective(ttft=2, itl=0.05)
CHAT = Traffic(2, 1150, 40, sigma=0.8)
RATE = 10_000
"""Of `LARGE_DENSE`: a prompt of 2,000 tokens takes 0.21 s."""


def measured(world, *phases, state=None):
    return play(world, *phases, objective=OBJECTIVE, state=state)


def rate_of(state):
    return state.estimate.rate.latest(sizing.REQUESTS)


def due(state, stored=None, by_header=False):
    return sizing.due(stored, {"m": state}, state.at, by_header)


def rollouts(world, until, stored=None, state=None):
    """The time and the rate of each measurement that is stored, and given to the router."""
    found = []
    while world.now < until:
        state = steer(world, OBJECTIVE, world.now + 1, state)
        if new := due(state, stored):
            stored, world.sizes = new, sizes_of(OBJECTIVE.ttft, new.prefill_rate)
            found.append((world.now, new.prefill_rate))
    return found


@pytest.mark.parametrize(
    ("world", "traffic"),
    [
        (lambda: one_rank(LARGE_DENSE), CHAT),
        (lambda: two_pools(LARGE_DENSE, LARGE_DENSE), CHAT),
        (lambda: World({"aggregated": [LARGE_DENSE] * 4}), replace(CHAT, rate=14)),
        (lambda: one_rank(LARGE_DENSE), replace(CHAT, rate=0.1)),
    ],
    ids=["one rank", "a prefill pool", "four ranks", "a quiet pool"],
)
def test_the_rate_is_that_of_one_rank(world, traffic):
    state = measured(world(), (max(400 / traffic.rate, 60), traffic))

    assert rate_of(state) == pytest.approx(RATE, rel=0.2)


def test_requests_that_wait_behind_each_other_do_not_lower_the_rate():
    world = one_rank(LARGE_DENSE)
    world.offer(arrivals(replace(CHAT, input_tokens=800), 0, 300, burst_size=8))
    world.offer([Arrival(at, 50, 4) for at in range(0, 300, 20)])

    assert rate_of(steer(world, OBJECTIVE, 300)) == pytest.approx(RATE, rel=0.35)


def test_cached_tokens_do_not_raise_the_rate():
    world, prefix = one_rank(LARGE_DENSE), tuple(range(8))
    world.offer(
        replace(a, input_tokens=a.input_tokens + 4096, blocks=prefix)
        for a in arrivals(CHAT, 0, 200)
    )

    assert rate_of(steer(world, OBJECTIVE, 200)) == pytest.approx(RATE, rel=0.25)


def test_short_prompts_of_one_length_show_no_rate():
    """Their tokens over their time would be a fifth of it, and make the router refuse long ones."""
    assert rate_of(measured(one_rank(SMALL_DENSE), (300, Traffic(3, 50, 20)))) is None


def test_a_slow_start_and_a_stall_do_not_lower_the_rate():
    steady, troubled = one_rank(LARGE_DENSE), one_rank(LARGE_DENSE)
    troubled.slow_down(0, 1.5, 8)
    troubled.stutter(90, 100, 5)

    first, second = (rate_of(measured(world, (150, CHAT))) for world in (steady, troubled))

    assert second == pytest.approx(first, rel=0.15)


def test_first_requests_that_are_slow_but_on_time_do_not_lower_the_first_rate():
    def first_rate(slowness):
        world = one_rank(LARGE_DENSE)
        world.slow_down(0, 9, slowness)
        world.offer([*(Arrival(at, 500, 2) for at in (1, 4, 7)), *arrivals(CHAT, 10, 30)])
        return steer(world, OBJECTIVE, 30).estimate.rate.latest()

    assert first_rate(20) == pytest.approx(first_rate(1), rel=0.05)


def test_the_measurement_starts_again_once_all_of_its_workers_have_gone():
    world = one_rank(LARGE_DENSE)
    world.offer(arrivals(CHAT, 0, 200))
    state, rates = law.ControlState(), []
    for until, workers in ((150, "ab"), (160, "bc"), (170, "cd")):
        while world.now < until:
            sample = replace(world.sample(), prefillers=frozenset(workers))
            state = law.step(state, sample, OBJECTIVE, world.now)
            world.run_until(world.now + 1)
        rates.append(rate_of(state))

    assert [rate is None for rate in rates] == [False, False, True]


def test_a_rate_is_stored_only_with_enough_requests_behind_it():
    world = one_rank(LARGE_DENSE)
    early = measured(world, (60, CHAT))
    assert early.estimate.rate.latest()
    assert due(early) is None

    assert due(measured(world, (90, CHAT), state=early)) is not None


@pytest.mark.parametrize(
    "overload", [Traffic(12, 1150, 250, sigma=0.8), Traffic(8, 4000, 2, sigma=0.8)]
)
def test_no_frontend_is_replaced_under_overload(overload):
    world = one_rank(LARGE_DENSE)
    world.offer([*arrivals(CHAT, 0, 30), *arrivals(overload, 30, 200), *arrivals(CHAT, 200, 300)])

    ((at, _),) = rollouts(world, 300)

    assert 200 < at < 260


def test_frontends_with_no_recent_scrape_are_not_taken_to_have_low_load():
    state = measured(one_rank(LARGE_DENSE), (150, CHAT))

    assert due(state) is not None
    assert sizing.due(None, {"m": state}, state.at + 60, False) is None


def test_several_models_get_the_file_of_the_fastest_once_each_has_a_rate():
    slow, fast = (measured(one_rank(e), (200, CHAT)) for e in (LARGE_DENSE, SMALL_DENSE))
    unused = measured(one_rank(LARGE_DENSE), (200, replace(CHAT, rate=0.01)))

    assert sizing.due(None, {"a": slow, "b": fast}, 200, False) == due(fast) != due(slow)
    assert sizing.due(None, {"a": fast, "b": unused}, 200, False) is None


def test_sizes_by_header_wait_for_the_bytes_per_token():
    world = one_rank(LARGE_DENSE)
    state = measured(world, (150, CHAT))
    assert due(state, by_header=True) is None

    world.bytes_per_token = 4.2
    state = measured(world, (400, CHAT), state=state)

    found = due(state, by_header=True)
    assert found.bytes_per_token == 4.2
    assert due(state, found._replace(bytes_per_token=3.5), by_header=True) is None
    assert due(state, found._replace(bytes_per_token=2), by_header=True) == found
    assert due(state, found._replace(bytes_per_token=None), by_header=True) == found


def test_the_first_requests_behind_a_new_guard_do_not_give_the_bytes_of_a_token():
    world = one_rank(LARGE_DENSE)
    state = measured(world, (150, CHAT))
    stored = due(state)

    world.bytes_per_token = 40
    state = measured(world, (5, CHAT), state=state)

    assert state.estimate.rate.bytes_per_token
    assert due(state, stored, by_header=True) is None


def test_a_body_may_be_counted_before_any_of_its_tokens():
    assert RateEstimate(lasting=Sums(requests=300, body_bytes=4000)).bytes_per_token is None


def test_a_pool_with_a_rate_and_no_gap_between_tokens_has_a_capacity():
    """Where every answer is one token, both estimates of the capacity are infinite."""
    sums = Sums(requests=100, tokens=100_000, seconds=10)
    estimate = Estimate(rate=RateEstimate(recent=sums, quickest=(0.01, 50), requests=100))
    pool = Pool(1, 0, 100_000, 256, batch_tokens=256)

    assert capacity_of(estimate, pool, 0.1).requests == math.inf


def test_demand_stays_finite_after_a_day_of_cached_prompts():
    state = law.ControlState(Estimate(rate=RateEstimate(recent=Sums(requests=300, tokens=1e-310))))
    sample = Sample(Pool(1, 0, 100_000, 256), offered=1, sizes=(SizeCount(500, 1, 0),))

    for now in (1, 2):
        state = law.step(state, sample, OBJECTIVE, now)

    assert state.demand.decode.surplus.value == 0


@pytest.mark.parametrize("seed", range(2))
def test_an_hour_of_changing_traffic_replaces_the_frontends_once(seed):
    day = (
        CHAT,
        Traffic(9, 1150, 100, sigma=0.8),
        Traffic(0.5, 8000, 60, sigma=0.6),
        replace(CHAT, rate=0.2),
        Traffic(6, 150, 30, sigma=0.8),
        Traffic(5, 4000, 15, sigma=1),
    )
    world = one_rank(LARGE_DENSE)
    for number, traffic in enumerate(day * 2):
        world.offer(arrivals(traffic, 300 * number, 300 * (number + 1), seed))
    world.slow_down(1850, 1910, 3)

    ((at, rate),) = rollouts(world, 3600)

    assert at < 150
    assert rate == pytest.approx(RATE, rel=0.25)


@pytest.mark.parametrize("factor", [0.4, 2.2])
def test_a_lasting_change_of_speed_replaces_them_once_more(factor):
    world = one_rank(LARGE_DENSE)
    world.offer(arrivals(replace(CHAT, rate=2, output_tokens=4), 0, 2400))
    world.slow_down(300, 2400, factor)

    _, (_, second) = rollouts(world, 2400)

    assert 2 / 3 < second / (RATE / factor) < 3 / 2


def test_too_strict_a_file_does_not_keep_itself_in_force_by_its_refusals():
    world = one_rank(SMALL_DENSE)
    world.sizes = sizes_of(OBJECTIVE.ttft, 1000)
    world.offer(arrivals(Traffic(40, 1150, 4, sigma=0.8), 0, 30))

    ((_, rate),) = rollouts(world, 30)

    assert sum(job.outcome == "rejected" for job in world.jobs if job.at < 5) > 40
    assert rate > 20_000


def test_refusals_by_size_are_not_low_load_while_the_ranks_are_full_of_prefills():
    world = one_rank(LARGE_DENSE)
    world.sizes = sizes_of(OBJECTIVE.ttft, RATE)
    world.offer(arrivals(Traffic(25, 1150, 2, sigma=0.8), 0, 60))

    state = steer(world, Objective(OBJECTIVE.ttft, None), 60)

    assert rate_of(state)
    assert due(state) is None


def test_a_new_leader_watches_for_minutes_before_it_replaces_the_stored_rate():
    world = one_rank(LARGE_DENSE)
    world.offer(arrivals(CHAT, 0, 600))

    ((at, _),) = rollouts(world, 600, Measurement(3 * RATE, None))

    assert at >= 300
