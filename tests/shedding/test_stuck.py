from dataclasses import replace
from functools import reduce

import pytest

from dgd_admission.shedding import stuck
from dgd_admission.shedding.sample import Latencies, Pool, Sample
from dgd_admission.shedding.sampling import Observation, Worker
from dgd_admission.shedding.stuck import Stuck

IDLE, BUSY = Worker(False, False, False), Worker(False, True, True)


def tick(refused=2, served=0, **workers):
    pool, ttft = Pool(len(workers), 0, 16000, 64), Latencies(served, served / 10)
    sample = Sample(pool, active=served, offered=refused + served, refused=refused, ttft=ttft)
    return Observation(replace(sample, answered=served), workers, False)


def after(*spells):
    return reduce(stuck.step, [seen for ticks, seen in spells for _ in range(ticks)], Stuck())


def test_a_pool_that_refuses_while_nothing_runs_is_stuck_until_it_serves():
    refusing = tick(a=IDLE, b=IDLE)
    assert after((4, refusing)).workers == []
    assert after((5, refusing), (60, tick(0, a=IDLE, b=IDLE))).workers == ["a", "b"]
    assert after((5, refusing), (1, tick(served=1, a=BUSY, b=IDLE))).workers == []


def test_one_worker_among_several_is_named_until_it_works():
    one = tick(served=4, a=BUSY, b=IDLE, c=BUSY)
    assert after((14, one)).workers == []
    assert (after((15, one)).workers, after((15, one)).whole_pool) == (["b"], False)
    assert after((15, one), (1, tick(served=4, a=BUSY, b=BUSY, c=BUSY))).workers == []


@pytest.mark.parametrize(
    "seen",
    [
        tick(refused=0, served=4, a=BUSY, b=IDLE),
        tick(served=4, a=BUSY, b=Worker(False, booked=False, answered=True)),
        tick(served=4, a=BUSY, b=Worker(True, False, False)),
        tick(served=0.1, a=BUSY, b=IDLE),
    ],
    ids=["nothing is refused", "short requests", "an idle prefill pool", "too few turns"],
)
def test_an_idle_worker_with_another_explanation_is_not_stuck(seen):
    assert after((100, seen)).workers == []


def test_a_worker_that_leaves_ends_every_suspicion():
    assert not after((5, tick(a=IDLE, b=IDLE)), (1, tick(0, a=IDLE))).whole_pool


def test_bookings_without_requests_are_told_from_a_workers_mark():
    assert after((5, tick(a=Worker(False, True, False)))).leftover_bookings
    assert not after((5, tick(a=IDLE))).leftover_bookings
