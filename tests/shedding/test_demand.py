"""The replicas that `Live` asks for, with a simulated autoscaler that obeys at once."""

from dataclasses import replace
from itertools import groupby

import pytest

from dgd_admission.admission.demand import desired_replicas
from dgd_admission.shedding.demand import WINDOW_SECONDS
from dgd_admission.shedding.law import Objective, State
from e2e.rig.traffic import Traffic
from e2e.rig.workloads import AGGREGATED_DAY, DISAGGREGATED_DAY, Phase
from tests.support.shedding_world import World, by_batch_size, by_kv_use, hold

OBJECTIVE = Objective(ttft=1, itl=0.1)
PERIOD = 30


def autoscaled(day, rates, objective=OBJECTIVE, **options):
    """For each period, the replicas by role and the share that was refused."""
    sizes, state, log = {pool.role: 1 for pool in day.rig.pools}, State(), []
    for number, rate in enumerate(rates):
        pools = tuple(replace(pool, replicas=sizes[pool.role]) for pool in day.rig.pools)
        world = World(replace(day.rig, pools=pools), **options)
        world.now = start = number * PERIOD
        period = replace(day, phases=(Phase("", PERIOD, Traffic(rate, 256, 48, 0.5)),))
        world.offer(replace(each, at=each.at + start) for each in period.arrivals(number))
        state = hold(world, objective, start + PERIOD, state)
        refused = sum(job.outcome == "rejected" for job in world.jobs)
        log.append((dict(sizes), refused / max(len(world.jobs), 1)))
        for role, size in sizes.items():
            if (busy := state.demand.ranks(role == "prefill")) is not None:
                sizes[role] = desired_replicas(busy, size, state.demand.refusing)
    return log


@pytest.mark.parametrize("step", [by_kv_use, by_batch_size])
@pytest.mark.parametrize(("day", "storm"), [(AGGREGATED_DAY, 12), (DISAGGREGATED_DAY, 20)])
def test_a_pool_grows_until_shedding_ends_and_shrinks_afterwards_without_flapping(day, storm, step):
    log = autoscaled(day, [1] * 2 + [storm] * 10 + [1] * 5, step=step)

    assert log[2][1] > 0.3
    assert max(refused for _, refused in log[6:12]) <= 0.02
    assert set(log[-1][0].values()) == {1}
    for role in log[0][0]:
        sizes = [size for size, _ in groupby(each[role] for each, _ in log)]
        peak = sizes.index(max(sizes))
        assert sizes == sorted(sizes[:peak]) + sorted(sizes[peak:], reverse=True), sizes
        assert max(sizes) <= 8


def test_no_replica_is_added_while_every_request_is_served():
    assert {sizes["aggregated"] for sizes, _ in autoscaled(AGGREGATED_DAY, [2] * 8)} == {1}


def test_nothing_is_said_until_the_load_has_been_watched_and_then_an_idle_pool_needs_one():
    world = World(AGGREGATED_DAY.rig)
    state = hold(world, OBJECTIVE, WINDOW_SECONDS - 1)
    assert state.demand.ranks(prefill=False) is None
    busy = hold(world, OBJECTIVE, 2 * WINDOW_SECONDS, state).demand.ranks(prefill=False)
    assert desired_replicas(busy, 5, refusing=False) == 1


def test_a_prefill_pool_is_unknown_without_a_ttft_to_hold():
    world = World(DISAGGREGATED_DAY.rig)
    world.offer(DISAGGREGATED_DAY.arrivals(0))
    demand = hold(world, Objective(None, 0.1), 60).demand
    assert (demand.ranks(prefill=True), demand.ranks(prefill=False) > 1) == (None, True)
