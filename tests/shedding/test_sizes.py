"""The control law beside the router's sizes and a small token budget."""

from dataclasses import replace
from itertools import pairwise
from statistics import fmean

import pytest

from dgd_admission.admission.objectives import Objective
from dgd_admission.admission.sizes import min_tokens_of, sizes_of
from dgd_admission.shedding import choice
from e2e.rig.traffic import Arrival, Traffic
from tests.support.shedding.accounting import Accounting
from tests.support.shedding.engine import LARGE_DENSE, SMALL_DENSE
from tests.support.shedding.scenes import (
    arrivals,
    best_fixed,
    on_time,
    one_rank,
    play,
    refused,
    rerun,
    tally,
    two_pools,
)
from tests.support.shedding.world import steer

OBJECTIVE = Objective(ttft=2, itl=0.05)
CHUNKED = replace(SMALL_DENSE, batch_tokens=1024)
RATE = 30_000
LOW_LOAD, OVERLOAD = (Traffic(rate, 6000, 150, sigma=1) for rate in (1.2, 10))
FULL_OF_ANSWERS = replace(LARGE_DENSE, decode=lambda requests, tokens: 0.015 + 0.0005 * requests)
LONG_ANSWERS = Traffic(0.5, 600, 500, sigma=0.7)


def by_size(world, rate=RATE):
    world.sizes = sizes_of(OBJECTIVE.ttft, rate)
    return world


def run(world, *phases):
    return play(world, *phases, objective=OBJECTIVE)


def outcomes(world, start=0, **options):
    return tally(world, start, objective=OBJECTIVE, **options)


@pytest.mark.parametrize(("ttft", "rate"), [(2, 30_000), (0.3, 900), (60, 2e5), (0.01, 50)])
def test_a_backlog_and_a_prompt_of_its_size_fit_the_objective(ttft, rate):
    """To within a tenth, since part of a backlog has been prefilled already."""
    sizes = sizes_of(ttft, rate)

    assert sizes[0].min_tokens == sizes[-1].backlog == 0
    assert [min_tokens_of(size.name) for size in sizes] == [size.min_tokens for size in sizes]
    for size, longer in pairwise(sizes):
        assert size.min_tokens < longer.min_tokens
        assert size.backlog >= longer.backlog
        assert size.backlog + longer.min_tokens <= 1.1 * ttft * rate + 1


def test_sizes_and_a_budget_serve_far_more_than_any_fixed_limit():
    world = by_size(one_rank(CHUNKED))
    run(world, (30, LOW_LOAD), (90, OVERLOAD))

    counts = outcomes(world, 30)

    assert on_time(counts) >= 0.97
    assert counts["met"] >= 1.55 * best_fixed(world, (8, 12, 16, 24), start=30, objective=OBJECTIVE)


def test_the_sizes_refuse_almost_nothing_at_low_load():
    world = by_size(one_rank(CHUNKED))
    run(world, (400, LOW_LOAD))

    assert outcomes(world)["met"] >= 0.97 * outcomes(rerun(world))["met"]


def test_a_long_prompt_that_fits_behind_another_is_served():
    world = by_size(one_rank(CHUNKED))
    world.offer([Arrival(1, 22_000, 8), Arrival(1.3, 22_000, 8)])
    steer(world, OBJECTIVE, 10)

    assert outcomes(world) == {"met": 2}


def test_no_threshold_refuses_the_short_prompts_that_the_sizes_keep_room_for():
    world = by_size(one_rank(CHUNKED))
    run(
        world, (30, LOW_LOAD), (90, replace(OVERLOAD, rate=25, input_tokens=3000, output_tokens=40))
    )

    assert refused(outcomes(world, jobs=[job for job in world.jobs if job.prompt < 750])) < 0.05


def test_a_burst_does_not_make_the_steady_traffic_late():
    world = by_size(one_rank(CHUNKED))
    low_load = world.offer(arrivals(replace(LOW_LOAD, rate=3, input_tokens=2000), 0, 55))
    burst = world.offer([Arrival(30, 6000, 150)] * 100)
    steer(world, OBJECTIVE, 55)

    counts = outcomes(world, 30, jobs=low_load)

    assert counts["met"] >= 0.95 * counts.total()
    assert refused(outcomes(world, jobs=burst)) > 0.9


def test_the_token_threshold_backs_up_a_file_for_much_faster_workers():
    world = by_size(one_rank(CHUNKED), 10 * RATE)
    run(world, (30, LOW_LOAD), (90, OVERLOAD))
    world.run_until(1e9)

    waits = sorted(job.ttft for job in world.jobs if job.at > 60 and job.outcome == "done")

    assert waits[len(waits) // 2] < OBJECTIVE.ttft


def test_a_small_budget_still_leaves_a_limit_on_the_answers():
    """Long answers fill the steps, and a small budget is no help against that."""
    world = one_rank(replace(FULL_OF_ANSWERS, batch_tokens=192))
    run(world, (120, LONG_ANSWERS), (200, replace(LONG_ANSWERS, rate=6)))

    counts = outcomes(world, 120)

    assert on_time(counts) >= 0.93
    assert refused(counts) > 0.4


@pytest.mark.parametrize(("full_step", "paced"), [(0.04, False), (None, True)])
def test_prefills_are_paced_only_where_they_stall_the_answers(monkeypatch, full_step, paced):
    monkeypatch.setattr(choice, "capacity_of", lambda *_: choice.Capacity(12, 0.05, full_step))

    chosen = run(by_size(one_rank(CHUNKED)), (30, LOW_LOAD), (30, OVERLOAD)).choice

    assert chosen.pressure >= 1
    assert (chosen.tokens < chosen.timely) == paced


@pytest.mark.parametrize(("itl", "short"), [(0.05, True), (None, False)])
def test_the_backlog_stays_short_where_it_would_stall_the_answers_unseen(itl, short):
    """A stalled answer is counted late, and one of a single token never is."""
    world = by_size(one_rank(SMALL_DENSE), 1.3 * RATE)
    world.offer(replace(each, output_tokens=1) for each in arrivals(OVERLOAD, 0, 90))
    steer(world, Objective(OBJECTIVE.ttft, itl), 90)

    waits = [job.ttft for job in world.jobs if job.at > 30 and job.outcome == "done"]

    assert (fmean(waits) < OBJECTIVE.ttft / 2) == short


def test_the_status_gives_the_refused_share_of_each_size():
    world = by_size(one_rank(CHUNKED))
    world.offer([*arrivals(LOW_LOAD, 0, 30), *arrivals(OVERLOAD, 30, 120)])
    accounting = Accounting(world, OBJECTIVE).run(120)
    model = accounting.status

    shares = {size.min_tokens: size.refused_share for size in model.sizes}

    assert list(shares) == [size.min_tokens for size in world.sizes]
    assert shares[750] < 0.02 < 0.3 < shares[7500] < shares[21_000]
    assert model.prefill_rate == pytest.approx(RATE, rel=0.25)
    assert {size.refused_share for size in accounting.run(190).status.sizes} == {None}
    assert Accounting(one_rank(CHUNKED), OBJECTIVE).run(5).status.sizes is None


def test_refusals_by_size_are_not_attributed_to_the_kv_threshold():
    world = by_size(one_rank(SMALL_DENSE), RATE / 10)

    assert run(world, (30, LOW_LOAD), (90, replace(OVERLOAD, output_tokens=600))).choice.scale == 1


@pytest.mark.parametrize("prefill_pool", [False, True])
def test_demand_counts_a_refused_prompt_by_its_length(prefill_pool):
    world = by_size(two_pools(CHUNKED, CHUNKED) if prefill_pool else one_rank(CHUNKED))
    demand = run(world, (30, LOW_LOAD), (120, OVERLOAD)).demand

    assert demand.refusing(prefill_pool)
    assert not demand.refusing(not prefill_pool)
    offered_tokens = OVERLOAD.rate * OVERLOAD.input_tokens
    assert demand.ranks(prefill_pool) == pytest.approx(offered_tokens / RATE, rel=0.25)


def advice(engine, *phases, lowest=256, world=one_rank):
    return run(world(engine), *phases).estimate.advised_budget(OBJECTIVE.itl, lowest)


def test_the_advised_budget_ends_the_stalls_at_the_stated_cost():
    phases = (30, LOW_LOAD), (90, replace(OVERLOAD, output_tokens=40))
    before = one_rank(SMALL_DENSE)
    estimate = run(before, *phases).estimate
    tokens, cost = estimate.advised_budget(OBJECTIVE.itl, 256)

    after = one_rank(replace(SMALL_DENSE, batch_tokens=tokens))
    later = run(after, *phases).estimate

    def stalled(world):
        return sum(job.outcome == "done" and job.itl > OBJECTIVE.itl for job in world.jobs)

    assert tokens == 1024
    assert stalled(after) <= stalled(before) / 10
    assert 1 - later.rate.latest() / estimate.rate.latest() == pytest.approx(cost, abs=0.12)
    assert later.advised_budget(OBJECTIVE.itl, 256) is None


def test_no_budget_is_advised_where_none_would_help():
    stalling = (30, LOW_LOAD), (90, replace(OVERLOAD, output_tokens=40))
    assert advice(SMALL_DENSE, *stalling)

    assert advice(SMALL_DENSE, *stalling, lowest=2048) is None
    assert advice(SMALL_DENSE, (300, replace(LOW_LOAD, input_tokens=1000))) is None
    assert advice(SMALL_DENSE, *stalling, world=lambda engine: two_pools(engine, engine)) is None
    slow_steps = replace(SMALL_DENSE, decode=lambda requests, tokens: 0.04)
    assert advice(slow_steps, *stalling, lowest=1) is None
