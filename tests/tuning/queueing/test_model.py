"""The curves and the chain, against results that are known in closed form."""

import dataclasses
import math

import pytest

from dgd_admission.tuning.observation import PoolSample
from dgd_admission.tuning.queueing.curve import STEP_GROWTH, Curve
from dgd_admission.tuning.queueing.model import fit
from dgd_admission.tuning.queueing.points import Point, merged, points_of
from dgd_admission.tuning.queueing.station import Engine, flow
from dgd_admission.tuning.subject import GateLimits, TunerObjective
from tests.support.tuning_world import World

NO_OBJECTIVE = TunerObjective(math.inf, math.inf)


def engine(seconds, ranks=1):
    """One whose requests take this long however many run."""
    made = Engine([Point(1, seconds, 0)], ranks, 1, NO_OBJECTIVE)
    made.first = lambda running: seconds
    return made


def blocking(load, servers, queue):
    """Of M/M/c/K."""
    terms = [load**k / math.factorial(k) for k in range(servers + 1)]
    terms += [terms[servers] * (load / servers) ** k for k in range(1, queue + 1)]
    return terms[-1] / sum(terms)


@pytest.fixture(scope="module")
def seen():
    return World(rate=5).run(GateLimits(64, 0))[1]


@pytest.mark.parametrize(("load", "servers", "queue"), [(1, 1, 0), (8, 10, 0), (30, 16, 5)])
def test_with_a_constant_service_time_the_chain_is_erlangs(load, servers, queue):
    rejected = 1 - flow(engine(2), GateLimits(servers, queue), load / 2).accepted
    assert rejected == pytest.approx(blocking(load, servers, queue))


def test_limits_count_per_rank():
    assert flow(engine(1, ranks=4), GateLimits(2, 1), 9).accepted == pytest.approx(
        1 - blocking(9, 8, 4)
    )


def test_a_routers_back_off_idles_the_pod_after_each_rejection():
    # A cycle is the pause, then the wait for one arrival that is accepted and one that is not.
    assert flow(engine(0.2), GateLimits(1, 0), 1000, pause=1).accepted * 1000 == pytest.approx(
        1, 0.01
    )
    assert flow(engine(0.2), GateLimits(1, 0), 1000).accepted * 1000 == pytest.approx(5, 0.01)


@pytest.mark.parametrize("arrivals", [1e-6, 1e6])
def test_extreme_loads_on_a_large_pod_stay_finite(arrivals):
    result = flow(engine(1), GateLimits(2048, 4096), arrivals)
    assert result.accepted == pytest.approx(min(1, 2048 / arrivals))
    assert sum(delay.share for delay in result.delays) == pytest.approx(1, abs=0.01)


def test_retries_on_other_replicas_fill_the_pods_and_absorb_the_bursts(seen):
    subject = World().subject()
    subject = dataclasses.replace(
        subject, generating=dataclasses.replace(subject.generating, gate_count=3)
    )
    points = {"worker": [Point(10, 0.2, 0.02)]}
    alone, pooled = (
        fit(dataclasses.replace(subject, migration_limit=limit), seen, points) for limit in (0, 3)
    )
    gates = {"worker": GateLimits(10, 0)}
    assert pooled.predict(gates, 12).rejected < alone.predict(gates, 12).rejected / 10
    capacity = 3 * 10 / pooled.engines["worker"].service(10)
    assert alone.predict(gates, 45).goodput < pooled.predict(gates, 45).goodput < capacity


def test_a_curve_passes_through_its_measurements():
    curve = Curve((16, 0.08), [(4, 0.04), (64, 0.32)], STEP_GROWTH, math.inf)
    assert [curve(x) for x in (4, 16, 32, 64)] == pytest.approx([0.04, 0.08, 0.16, 0.32])
    assert 0.04 + 0.04 * 4 / 12 < curve(8) < 0.04 * math.sqrt(2)


def test_a_curve_rises_though_an_older_measurement_contradicts_the_newest():
    curve = Curve((16, 0.08), [(8, 0.2), (32, 0.01)], STEP_GROWTH, math.inf)
    assert curve(8) < curve(16) == pytest.approx(0.08)
    assert curve(32) > curve(16)


def test_one_measurement_under_overload_does_not_make_the_objective_infeasible():
    assert Curve((36, 10.0), [], STEP_GROWTH, objective=1.0)(1) < 1.0


def test_points_that_agree_are_averaged_and_a_contradicted_one_gives_way():
    newest = Point(20, 0.2, 0.100)
    assert merged(newest, [Point(20, 0.2, 0.104)])[0].itl == pytest.approx(0.102)
    assert merged(newest, [Point(20, 0.2, 0.2)]) == (newest,)


def test_the_room_in_an_engine_is_remembered_once_the_gate_hides_it():
    assert merged(Point(22, 0.3, 0.1), [Point(23, 0.5, 0.1, room=23)])[0].room == 23


def test_requests_that_wait_inside_the_engine_do_not_count_as_its_load(seen):
    pool = PoolSample(running=256, running_variance=0, queued=500, admitted=4, in_pod=756)
    sample = dataclasses.replace(seen.current, ttft=180, streams=22, pools={"worker": pool})
    point = points_of(sample, World().subject())["worker"]
    assert (point.load, point.room) == (23, 23)
    assert point.first < 1


def test_the_use_of_the_kv_cache_shows_the_room_before_it_runs_out(seen):
    pool = dataclasses.replace(seen.current.pools["worker"], running=20, kv_usage=0.8)
    sample = dataclasses.replace(seen.current, pools={"worker": pool})
    assert points_of(sample, World().subject())["worker"].room == 25


@pytest.mark.parametrize(
    ("limit", "least", "most"),
    [(1, 0.9, 0.9), (1.5, 0.98, 0.995), (0.7, 0.5, 0.7), (99, 1, 1), (math.inf, 1, 1)],
)
def test_the_share_in_time_needs_no_bucket_edge_at_the_objective(seen, limit, least, most):
    buckets = {0: 0, 0.47: 2, 1: 9, 2.2: 10, 4.7: 10, math.inf: 10}
    assert least <= dataclasses.replace(seen, ttft_buckets=buckets).ttft_share(limit) <= most
