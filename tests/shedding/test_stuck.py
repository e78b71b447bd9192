from dataclasses import replace
from functools import reduce

import pytest

from dgd_admission.shedding import stuck
from dgd_admission.shedding.sample import Latencies, Pool, Sample
from dgd_admission.shedding.sampling import ModelObservation, WorkerActivity
from dgd_admission.shedding.stuck import Stuck

IDLE, BUSY = WorkerActivity(False, False, False), WorkerActivity(False, True, True)


def tick(refused=2, served=0, **workers):
    pool, ttft = Pool(len(workers), 0, 16000, 64), Latencies(served, served / 10)
    sample = Sample(pool, active=served, offered=refused + served, refused=refused, ttft=ttft)
    return ModelObservation(replace(sample, answered=served), workers, False)


def after(*periods):
    return reduce(stuck.step, [seen for ticks, seen in periods for _ in range(ticks)], Stuck())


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
        tick(served=4, a=BUSY, b=WorkerActivity(False, loaded=False, answered=True)),
        tick(served=4, a=BUSY, b=WorkerActivity(True, False, False)),
        tick(served=0.1, a=BUSY, b=IDLE),
    ],
    ids=[
        "nothing is refused",
        "short requests",
        "an idle prefill pool",
        "too few requests for its peers",
    ],
)
def test_an_idle_worker_with_another_explanation_is_not_stuck(seen):
    assert after((100, seen)).workers == []


def test_no_worker_counts_as_stuck_after_one_leaves():
    assert not after((5, tick(a=IDLE, b=IDLE)), (1, tick(0, a=IDLE))).whole_pool


def test_leftover_router_load_is_told_from_a_worker_marked_as_busy():
    assert after((5, tick(a=WorkerActivity(False, True, False)))).leftover_load
    assert not after((5, tick(a=IDLE))).leftover_load
