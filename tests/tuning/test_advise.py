"""What the tuner concludes from one observation."""

import dataclasses
import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dgd_admission.api.tuning_status import TuningReason
from dgd_admission.cli.live.recommend import text_of
from dgd_admission.tuning.advise import advise
from dgd_admission.tuning.observation import PoolSample
from dgd_admission.tuning.queueing.points import Point
from dgd_admission.tuning.subject import GateLimits, TunedPool, TunerObjective
from tests.support.tuning_world import World

BASELINE = World(rate=5).run(GateLimits(64, 0))[1]


def advice_for(world, gate=None, known=(), **pool):
    subject = world.subject(gate, **pool)
    return advise(subject, world.run(subject.generating.gate)[1], {"worker": known})


def disaggregated(router_mode):
    """Twice the load that decode can take, with every limit wide open."""
    world = World(objective=TunerObjective(1.0, 0.1), capacity=64)
    prefill = TunedPool("prefill", ("pod",), 1, 1, GateLimits(64, 128), highest=64)
    subject = dataclasses.replace(
        world.subject(), prefill=prefill, router_mode=router_mode, migration_limit=3
    )
    pools = {"prefill": PoolSample(2, 2, 0, 12, 2), "worker": PoolSample(64, 0, 100, 9, 164)}
    sample = dataclasses.replace(
        BASELINE.current, offered=12, completed=9, ttft=11, itl=0.14, streams=63, pools=pools
    )
    late = {1: 0, 22: 9, math.inf: 9}
    return subject, dataclasses.replace(BASELINE, current=sample, ttft_buckets=late)


def test_overload_under_the_defaults_gets_limits_with_their_evidence():
    report = advice_for(World()).report
    (pool,) = report.pools
    assert report.reason == TuningReason.RECOMMENDED
    assert pool.waiting_limit == pool.request_limit < 64
    assert pool.queue_limit <= 4 * pool.request_limit
    assert "(extrapolated)" in pool.basis
    assert report.evidence.offered == pytest.approx(30, rel=0.05)
    assert report.observed.goodput == 0
    assert report.predicted is None
    assert "first estimate" in report.message
    assert "replicas of worker" in report.hints[0]
    assert f"worker: {{requestLimit: {pool.request_limit}, waitingLimit:" in text_of(report)


def test_near_a_measurement_the_prediction_comes_true():
    world = World()
    advice = advice_for(world, GateLimits(14, 2), known=[Point(34, 0.422, 0.0422)])
    goodput, seen = world.run(advice.gates["worker"])
    assert advice.report.predicted.goodput == pytest.approx(goodput, rel=0.1)
    rejected = seen.current.rejected / seen.current.offered
    assert advice.report.predicted.rejected_share == pytest.approx(rejected, abs=0.04)


def test_earlier_windows_give_the_slope_that_one_window_cannot():
    world = World()
    seen = world.run(GateLimits(256, 512))[1]
    earlier = tuple(World(rate=rate).run(GateLimits(256, 512))[1].current for rate in (6, 10, 13))
    advices = [
        advise(world.subject(), dataclasses.replace(seen, earlier=history), {})
        for history in ((), earlier)
    ]
    blind, informed = (world.run(advice.gates["worker"])[0] for advice in advices)
    assert informed > 1.1 * blind
    assert "extrapolated" not in advices[1].report.pools[0].basis


def test_an_earlier_window_that_blends_low_load_and_overload_is_no_measurement():
    world = World()
    seen = world.run(GateLimits(256, 512))[1]
    swinging = dataclasses.replace(
        BASELINE.current.pools["worker"], running=20, running_variance=900
    )
    blend = dataclasses.replace(BASELINE.current, pools={"worker": swinging})
    with_blend = dataclasses.replace(seen, earlier=(blend,))
    assert advise(world.subject(), with_blend, {}) == advise(world.subject(), seen, {})


def test_misses_that_the_load_does_not_explain_are_not_reported_as_nothing_to_gain():
    world = World(rate=5)
    backlog = dataclasses.replace(BASELINE, ttft_buckets={1: 0.35, 22: 5, math.inf: 5})
    report = advise(world.subject(GateLimits(16, 16)), backlog, {}).report
    assert report.reason == TuningReason.NOT_ENOUGH_DATA
    assert report.message.startswith("7% of the requests")


def test_a_graph_that_meets_its_objective_is_left_alone():
    advice = advice_for(World(rate=4))
    assert (advice.report.reason, advice.gates) == (TuningReason.NOTHING_TO_GAIN, {})


def test_at_the_best_limits_only_capacity_helps():
    report = advice_for(World(), GateLimits(30, 0), known=[Point(64, 0.66, 0.066)]).report
    assert report.reason == TuningReason.ADD_CAPACITY
    assert "at least 3 replicas of worker (now 1)" in report.message


def test_capacity_is_asked_for_in_replicas_and_not_in_gates():
    subject = World().subject(GateLimits(30, 0))
    pool = dataclasses.replace(subject.generating, gate_count=2, gates_per_replica=2)
    seen = World().run(GateLimits(30, 0))[1]
    rates = ("offered", "completed", "rejected", "streams")
    twice = dataclasses.replace(seen.current, **{r: 2 * getattr(seen.current, r) for r in rates})
    advice = advise(
        dataclasses.replace(subject, generating=pool),
        dataclasses.replace(seen, current=twice),
        {"worker": [Point(64, 0.66, 0.066)]},
    )
    assert "at least 3 replicas of worker (now 1)" in str(advice.report)


@pytest.mark.parametrize(
    ("objective", "field"),
    [(TunerObjective(1, 0.005), "tuning.itl"), (TunerObjective(0.02, 1), "tuning.ttft")],
)
def test_an_objective_that_a_lone_request_misses_is_infeasible(objective, field):
    advice = advice_for(World(rate=1, objective=objective))
    assert (advice.report.reason, advice.gates) == (TuningReason.OUT_OF_REACH, {})
    assert field in advice.report.message


def test_bounds_that_rule_out_every_good_limit_are_named():
    report = advice_for(World(), lowest=128).report
    assert report.reason == TuningReason.OUT_OF_REACH
    assert "minRequestLimit" in report.message


def test_the_request_limit_stays_within_the_bounds():
    assert advice_for(World(), GateLimits(4, 0), highest=6).gates["worker"].request == 6
    assert advice_for(World(), GateLimits(64, 64), lowest=28).gates["worker"].request == 28


def test_a_tuned_limit_moves_into_new_bounds_even_for_no_gain():
    advice = advice_for(World(rate=2), GateLimits(30, 0), highest=20, out_of_bounds=True)
    assert advice.gates["worker"].request <= 20


def test_a_legacy_gate_is_never_given_a_queue_that_it_cannot_have():
    assert advice_for(World(), shortest_queue=2).gates["worker"].queue >= 2


@pytest.mark.parametrize("objective", [TunerObjective(2, math.inf), TunerObjective(math.inf, 0.04)])
def test_either_ttft_or_itl_is_enough_for_advice(objective):
    world = World(objective=objective)
    assert world.run(advice_for(world).gates["worker"])[0] > 5


def test_with_migration_a_disaggregated_graph_sheds_at_prefill():
    gates = advise(*disaggregated("kv"), {}).gates
    assert gates["prefill"].request <= 4
    assert 20 < gates["worker"].request < 40


def test_the_kv_router_is_suggested_where_the_back_off_costs_goodput():
    def hints(router_mode):
        subject, seen = disaggregated(router_mode)
        subject = dataclasses.replace(subject, objective=TunerObjective(0.25, 0.1))
        return " ".join(advise(subject, seen, {}).report.hints)

    assert "--router-mode kv" in hints("round-robin")
    assert "--router-mode" not in hints("kv")


positive = st.floats(1e-3, 1e3)
gauge = st.just(0.0) | st.floats(0, 300)
pools = st.builds(PoolSample, gauge, gauge, gauge, positive, positive, st.floats(0, 1))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(pools, st.none() | pools, st.tuples(*[positive] * 5), gauge, st.floats(-5, 300))
def test_any_numbers_give_a_finite_report_within_the_bounds(worker, prefill, means, lost, streams):
    subject, seen = disaggregated("round-robin")
    subject = subject if prefill else dataclasses.replace(subject, prefill=None)
    fields = dict(zip(("offered", "completed", "ttft", "itl", "output_tokens"), means, strict=True))
    sample = dataclasses.replace(
        seen.current,
        **fields,
        rejected=lost,
        streams=streams,
        pools={"worker": worker, **({"prefill": prefill} if prefill else {})},
    )
    advice = advise(subject, dataclasses.replace(seen, current=sample), {})
    json.dumps(advice.report.model_dump(mode="json"), allow_nan=False)
    assert all(1 <= gate.request <= 64 and gate.queue >= 0 for gate in advice.gates.values())
