"""The replicas that `Live` asks for, with a simulated autoscaler that obeys at once."""

from dataclasses import replace
from itertools import groupby

import pytest

from dgd_admission.admission.demand import desired_replicas
from dgd_admission.admission.objectives import Objective
from dgd_admission.shedding.demand import WINDOW_SECONDS, Demand, Work
from dgd_admission.shedding.law import ControlState
from dgd_admission.shedding.traffic import Mean
from e2e.rig.traffic import Traffic
from tests.support.shedding.engine import LARGE_DENSE, MOCKER
from tests.support.shedding.scenes import (
    BURST,
    LOW_LOAD,
    OBJECTIVE,
    SLOW_PREFILL,
    one_rank,
    play,
    two_pools,
)
from tests.support.shedding.world import World, steer

PERIOD = 30
BY_BATCH = replace(MOCKER, decode=lambda n, kv: (5 + kv / 5120 + 0.6 * n + 0.004 * n**2) / 1000)


def wanted(state, role, size=1):
    prefill = role == "prefill"
    busy = state.demand.ranks(prefill)
    return None if busy is None else desired_replicas(busy, size, state.demand.refusing(prefill))


def autoscaled(engines, rates, **options):
    """For each period, the replicas by role and the share that was refused."""
    sizes, state, log = dict.fromkeys(engines, 1), ControlState(), []
    for number, rate in enumerate(rates):
        world = World({role: [engines[role]] * size for role, size in sizes.items()}, **options)
        world.now = number * PERIOD
        state = play(world, (PERIOD, replace(LOW_LOAD, rate=rate)), state=state)
        refused = sum(job.outcome == "rejected" for job in world.jobs)
        log.append((dict(sizes), refused / max(len(world.jobs), 1)))
        sizes = {role: wanted(state, role, size) or size for role, size in sizes.items()}
    return log


@pytest.mark.parametrize(
    ("engines", "overload", "limits"),
    [
        ({"aggregated": MOCKER}, 12, {}),
        ({"aggregated": BY_BATCH}, 12, {}),
        ({"aggregated": MOCKER}, 6, {"aggregated": 6}),
        ({"prefill": SLOW_PREFILL, "decode": MOCKER}, 20, {}),
        ({"prefill": SLOW_PREFILL, "decode": BY_BATCH}, 20, {}),
    ],
)
def test_a_pool_grows_until_shedding_ends_and_shrinks_afterwards_without_flapping(
    engines, overload, limits
):
    low_load = 0.5 if limits else 1
    log = autoscaled(engines, [low_load] * 2 + [overload] * 10 + [low_load] * 5, limits=limits)

    assert log[2][1] > 0.3
    assert max(refused for _, refused in log[6:12]) <= 0.02
    assert set(log[-1][0].values()) == {1}
    for role in log[0][0]:
        sizes = [size for size, _ in groupby(each[role] for each, _ in log)]
        peak = sizes.index(max(sizes))
        assert sizes == sorted(sizes[:peak]) + sorted(sizes[peak:], reverse=True), sizes
        assert max(sizes) <= 8


def test_no_replica_is_added_while_every_request_is_served():
    log = autoscaled({"aggregated": MOCKER}, [2] * 8)
    assert {sizes["aggregated"] for sizes, _ in log} == {1}


def test_demand_is_unknown_at_first_and_then_an_idle_pool_needs_one_replica():
    world = one_rank()
    state = steer(world, OBJECTIVE, WINDOW_SECONDS - 1)
    assert wanted(state, "aggregated") is None
    assert wanted(steer(world, OBJECTIVE, 2 * WINDOW_SECONDS, state), "aggregated", 5) == 1


def test_a_prefill_pools_demand_is_unknown_without_a_ttft():
    state = play(two_pools(), (60, BURST), objective=Objective(None, 0.1))
    assert (wanted(state, "prefill"), wanted(state, "decode") > 1) == (None, True)


@pytest.mark.parametrize("seed", range(3))
def test_only_decode_grows_where_decode_is_short(seed):
    state = play(two_pools(), (20, LOW_LOAD), (60, BURST), seed=seed)
    assert (wanted(state, "prefill"), 2 <= wanted(state, "decode") <= 4) == (1, True)


def test_a_pool_that_causes_the_lesser_part_of_the_refusals_is_not_short():
    decode, prefill = (Work(refused=Mean(rate, 20)) for rate in (2.4, 1.8))
    demand = Demand(Mean(11.5, 20), decode, prefill)
    assert (demand.refusing(prefill=False), demand.refusing(prefill=True)) == (True, False)


def test_only_prefill_grows_where_prefill_is_short():
    world, code = two_pools(LARGE_DENSE, LARGE_DENSE), Traffic(12, 2000, 25, sigma=0.5)
    state = play(world, (80, code), objective=Objective(2, 0.05))
    assert (3 <= wanted(state, "prefill") <= 5, wanted(state, "decode")) == (True, 1)


def test_a_slow_period_asks_for_no_replicas_and_leaves_no_trace():
    world, objective, asked = one_rank(), Objective(1, 0.06), {}
    world.slow_down(0, 100, 2.5)
    state = None
    for second in range(1, 191):
        state = play(world, (1, replace(LOW_LOAD, rate=8)), objective=objective, state=state)
        asked[second] = wanted(state, "aggregated")
    usual = wanted(
        play(one_rank(), (90, replace(LOW_LOAD, rate=8)), objective=objective), "aggregated"
    )
    assert {asked[second] for second in range(1, 100)} == {None}
    assert abs(asked[190] - usual) <= 1
