"""What is reported of the simulated world, against what its clients saw."""

import math
from dataclasses import replace

import pytest

from dgd_admission.admission.demand import desired_replicas
from dgd_admission.admission.objectives import Objective
from dgd_admission.shedding.late_answers import Gaps
from dgd_admission.shedding.late_first_tokens import late_first_tokens
from dgd_admission.shedding.sample import Pool, Sample
from e2e.rig.traffic import Arrival, Traffic
from tests.support.shedding.accounting import Accounting
from tests.support.shedding.engine import LARGE_DENSE
from tests.support.shedding.scenes import (
    BURST,
    LOW_LOAD,
    OBJECTIVE,
    arrivals,
    on_time,
    one_rank,
    refused,
    tally,
    two_pools,
    warmed_up,
)
from tests.support.shedding.world import ITL_EDGES, LENGTH_EDGES, TTFT_EDGES, histogram

CHAT = Traffic(8, 1150, 250, sigma=0.7)
CODE = Traffic(6, 2000, 25, sigma=0.7)
DENSE = Objective(2, 0.05)
CAPACITY = 3.9


@pytest.mark.parametrize("audits", [False, True])
@pytest.mark.parametrize(
    ("world", "objective", "traffic"),
    [
        (one_rank, OBJECTIVE, replace(LOW_LOAD, rate=4.5)),
        (two_pools, OBJECTIVE, replace(LOW_LOAD, rate=6)),
        (lambda: one_rank(LARGE_DENSE), DENSE, replace(CHAT, rate=4)),
        (lambda: one_rank(LARGE_DENSE), DENSE, replace(CODE, rate=3)),
    ],
)
def test_the_share_on_time_is_close_to_the_clients(world, objective, traffic, audits):
    """Within two points, or a sixth of the late share where that is more."""
    accounting = Accounting(warmed_up(world(), (150, traffic)), objective, audits=audits).run(260)

    counts = tally(accounting.world, -4, objective=objective)

    late = pytest.approx(1 - on_time(counts), abs=0.02, rel=1 / 6)
    assert 1 - accounting.total.on_time_share == late
    assert (accounting.total.offered, accounting.total.refused) == (
        counts.total(),
        counts["refused"],
    )
    assert accounting.total.on_time + accounting.total.late == pytest.approx(
        counts["met"] + counts["late"]
    )


@pytest.mark.parametrize(
    ("latencies", "late"),
    [([1.49], 0), ([1.51], 1), ([1.05, 1.1], 0), ([2.1, 2.15], 2), ([0.2, 2.3, 900], 2)],
)
def test_the_sum_of_a_ticks_first_tokens_locates_them_in_their_bucket(latencies, late):
    seen = histogram(latencies, TTFT_EDGES)
    assert late_first_tokens(seen, 1.5) == pytest.approx(late, abs=0.05)


def test_a_first_token_at_the_objective_is_on_time():
    assert late_first_tokens(histogram([0.2, 1, 1, 1.001], TTFT_EDGES), 1) == 1


@pytest.mark.parametrize(
    ("answers", "late"),
    [
        ([[0.049] * 30], 0),
        ([[0.051] * 30], 1),
        ([[0.025] * 9 + [0.5]], 1),
        ([[0.025] * 59 + [0.5]], 0),
        ([[]], 0),
    ],
)
def test_an_answer_is_late_by_the_mean_of_its_gaps(answers, late):
    lengths = histogram([len(gaps) + 1 for gaps in answers], LENGTH_EDGES)
    sample = Sample(
        Pool(1, 0, 1, 1),
        itl=histogram([gap for gaps in answers for gap in gaps], ITL_EDGES),
        finished=lengths.count,
        output_tokens=lengths.seconds,
        lengths=lengths.buckets,
    )
    assert Gaps().add(sample, 0).late_answers(sample, 0.05, 1) == late


def test_a_request_whose_client_gives_up_after_the_objective_is_late():
    world = warmed_up(one_rank())
    world.stutter(0, 100, pause=50)
    world.offer(arrivals(LOW_LOAD, 0, 20), patience=5)

    total = Accounting(world, OBJECTIVE, audits=True).run(40).total

    assert total.late == pytest.approx(len(world.jobs) - 1, rel=0.05)


def test_a_request_whose_client_leaves_before_the_objective_is_neither_late_nor_on_time():
    world = one_rank()
    world.stutter(0, 100, pause=50)
    world.offer(arrivals(LOW_LOAD, 1, 20), patience=0.5)
    assert Accounting(world, OBJECTIVE, audits=True).run(40).total.on_time_share is None


def test_the_figures_follow_a_step_in_load_within_their_window():
    world = warmed_up(one_rank(), (30, LOW_LOAD), (60, replace(LOW_LOAD, rate=7)))

    status = Accounting(world, OBJECTIVE).run(51).status

    counts = tally(world, 35, 50)
    assert status.offered == pytest.approx(counts.total() / 15, abs=0.01)
    assert status.shed_share == pytest.approx(refused(counts), abs=0.001)


def test_no_figure_outlasts_the_requests_that_it_was_made_of():
    accounting = Accounting(warmed_up(one_rank(), (30, LOW_LOAD), (30, BURST)), OBJECTIVE)
    assert accounting.run(60).status.shed_share > 0.5

    status = accounting.run(77).status
    assert (status.offered, status.shed_share, status.refused_by) == (0, 0, None)
    assert status.on_time_share > 0.5

    status = accounting.run(130).status
    assert {status.on_time_share, status.mean_ttft_seconds, status.mean_itl_seconds} == {None}
    assert status.idle_itl_seconds < 0.04
    assert status.capacity == pytest.approx(CAPACITY, rel=0.2)


@pytest.mark.parametrize(("limit", "cause"), [(6, "limit"), (math.inf, "objective")])
def test_refusals_are_attributed_to_their_cause(limit, cause):
    world = warmed_up(one_rank(limits={"aggregated": limit}), (60, BURST))
    assert Accounting(world, OBJECTIVE).run(60).status.refused_by[cause] > 0.9


def test_a_gates_refusals_do_not_loosen_the_thresholds():
    world = warmed_up(one_rank(limits={"aggregated": 8}), (60, BURST))
    assert Accounting(world, OBJECTIVE).run(60).state.choice.scale == 1


@pytest.mark.parametrize(("load", "shed", "replicas"), [(0.5, 0, 1), (1.8, 0.44, 3), (3, 0.67, 4)])
def test_an_audit_reports_what_would_be_refused_and_the_replicas_needed(load, shed, replicas):
    world = warmed_up(one_rank(), (60, replace(LOW_LOAD, rate=load * CAPACITY)))

    accounting = Accounting(world, OBJECTIVE, audits=True).run(60)

    demand = accounting.state.demand
    assert (accounting.status.shed_share, refused(tally(world))) == (0, 0)
    assert accounting.status.would_shed_share == pytest.approx(shed, abs=0.15)
    assert desired_replicas(demand.ranks(False), 1, demand.refusing(False)) == replicas


def test_clients_that_retry_raise_the_demand_at_most_by_their_attempts():
    """Each refused call is tried twice more, as the `openai` client does."""

    def busy(attempts):
        world = warmed_up(one_rank(), (90, replace(LOW_LOAD, rate=9)))
        accounting, tries = Accounting(world, OBJECTIVE), {}
        for second in range(90):
            accounting.run(second)
            for job in [j for j in world.jobs if j.outcome == "rejected" and second - 1 <= j.at]:
                if tries.get(job, 1) < attempts:
                    (again,) = world.offer([Arrival(job.at + 1, job.prompt, job.output)])
                    tries[again] = tries.get(job, 1) + 1
        return accounting.state.demand.ranks(False)

    assert 1.5 < busy(3) / busy(1) < 3


def test_an_audit_sees_that_a_load_does_not_fit_although_its_mean_is_on_time():
    mixed = Traffic(4, 1500, 80, sigma=0.9)
    accounting = Accounting(
        warmed_up(one_rank(LARGE_DENSE), (180, mixed), seed=21), DENSE, audits=True
    )

    status = accounting.run(180).status

    assert status.on_time_share < 0.8
    assert status.would_shed_share == pytest.approx(0.3, abs=0.1)
    assert accounting.state.estimate.caution.itl == 1


def test_requests_that_ran_alone_give_no_capacity():
    world = warmed_up(one_rank(), (60, replace(LOW_LOAD, rate=0.05)))
    assert Accounting(world, OBJECTIVE).run(60).status.capacity is None
