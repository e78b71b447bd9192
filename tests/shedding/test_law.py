from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dgd_admission.api.live_status import Learned, LiveModel, Thresholds
from dgd_admission.shedding import law, memory
from dgd_admission.shedding.law import Objective, State
from dgd_admission.shedding.sample import Bookings, Latencies, Pool, Sample
from e2e.rig.score import fates, on_time, score
from e2e.rig.traffic import Traffic
from e2e.rig.workloads import AGGREGATED_DAY, DISAGGREGATED_DAY, Phase
from tests.support.shedding_world import World, by_batch_size, hold

OBJECTIVE = Objective(ttft=1, itl=0.1)
CALM, BURST, *_ = AGGREGATED_DAY.phases
POOL = Pool(ranks=1, prefill_ranks=0, kv_tokens=20480, sequences=64)


def day(*phases):
    return replace(AGGREGATED_DAY, phases=phases)


def simulate(workload, objective=OBJECTIVE, state=None, slowness=1, **options):
    """With `slowness`, all but the law's tick takes that many times as long."""
    world = World(workload.rig, slowness=slowness, **options)
    world.offer(replace(arrival, at=arrival.at * slowness) for arrival in workload.arrivals(0))
    objective = Objective(*(half and half * slowness for half in (objective.ttft, objective.itl)))
    state = hold(world, objective, workload.seconds * slowness, state)
    world.run_until(1e6)
    requests = [
        {key: getattr(job, key) / slowness for key in ("at", "ttft", "itl")}
        | {"outcome": job.outcome}
        for job in world.jobs
    ]
    return state, requests


def outcome(workload, **options):
    return score(workload, simulate(workload, **options)[1])


@pytest.mark.parametrize(("workload", "least"), [(AGGREGATED_DAY, 980), (DISAGGREGATED_DAY, 1600)])
def test_a_changing_day_is_served_on_time(workload, least):
    result = outcome(workload)
    assert result["met"] >= least
    assert result["on_time"] >= 0.97
    assert result["calm_refused"] <= 0.02 * result["calm_sent"]


@pytest.mark.parametrize(
    ("options", "least"),
    [
        pytest.param({"slowness": 10}, 930, id="ten times slower"),
        pytest.param({"step": by_batch_size}, 760, id="steps follow the batch"),
        pytest.param({"router": "round-robin"}, 950, id="no bookings"),
        pytest.param({"reports_kv": False}, 920, id="a silent engine"),
    ],
)
def test_it_suits_other_engines_and_routers(options, least):
    result = outcome(AGGREGATED_DAY, **options)
    assert result["met"] >= least
    assert result["on_time"] >= 0.92


def test_it_suits_an_engine_that_is_ten_times_faster():
    longer = day(*(replace(phase, seconds=4 * phase.seconds) for phase in AGGREGATED_DAY.phases))
    result = outcome(longer, slowness=0.1)
    assert result["met"] >= 4 * 950
    assert result["on_time"] >= 0.95


def test_long_answers_are_counted_before_they_fill_the_cache():
    thinking = Traffic(0.07, 100, 1200, 0.5)
    result = outcome(day(Phase("calm", 300, thinking), Phase("", 600, replace(thinking, rate=0.6))))
    assert result["met"] >= 60
    assert result["on_time"] >= 0.85


def test_the_first_burst_meets_thresholds_that_were_learned_in_the_calm():
    workload = day(CALM, replace(BURST, seconds=10))
    first = [fate for fate in fates(workload, simulate(workload)[1]) if fate.at >= CALM.seconds]
    assert sum(fate.admitted for fate in first) >= 35
    assert on_time(first) >= 0.9


def test_what_was_learned_protects_from_the_first_second_of_the_next_leader():
    state, _ = simulate(day(CALM, BURST))
    stored = memory.report("m", state).model_dump_json(by_alias=True)
    recalled = memory.recall(LiveModel.model_validate_json(stored))
    assert recalled.thresholds.kv_share == pytest.approx(state.thresholds.kv_share, rel=0.01)
    storm = day(Phase("", 10, Traffic(40, 256, 48, 0.5)))
    assert outcome(storm, state=recalled)["on_time"] >= 0.9
    assert outcome(storm)["on_time"] < 0.8


@pytest.mark.parametrize("cost", [(), (1, 2), (0, 0, 0, 0, 0), (1, -1, 1, 1, 1)])
def test_a_report_that_cannot_be_used_is_a_fresh_start(cost):
    learned = Learned(step_cost=cost)
    report = LiveModel(name="m", kv_threshold=0, offered=0, shed_share=0, learned=learned)
    assert memory.recall(report) == State()


def test_with_no_signal_the_thresholds_hold():
    state, _ = simulate(day(CALM, BURST))
    later = state
    for second in range(600):
        later = law.step(later, Sample(POOL), OBJECTIVE, 1000 + second)
    assert later.thresholds == state.thresholds != Thresholds()


def test_refusals_beside_idle_workers_lift_the_thresholds_until_one_is_served():
    state, _ = simulate(day(CALM, BURST))
    refusing = Sample(POOL, bookings=Bookings(0, 0), offered=4, refused=4)
    for second in range(3):
        assert not state.stuck
        state = law.step(state, refusing, OBJECTIVE, 1000 + second)
    assert (state.stuck, state.thresholds) == (True, Thresholds())
    serving = Sample(POOL, active=4, bookings=Bookings(0.05, 0), offered=4)
    state = law.step(state, serving, OBJECTIVE, 1003)
    assert not state.stuck
    assert 0.1 < state.thresholds.kv_share < 0.6


@pytest.mark.parametrize(
    ("objective", "lost"),
    [
        (Objective(1, 0.001), (False, True)),
        (Objective(1, 0.02), (False, True)),
        (Objective(0.03, 0.1), (True, False)),
    ],
)
def test_an_objective_that_an_idle_pool_misses_does_not_close_the_door(objective, lost):
    state, requests = simulate(day(replace(CALM, seconds=90)), objective)
    assert (state.ttft_reach.misses(objective.ttft), state.itl_reach.misses(objective.itl)) == lost
    later = [request["outcome"] for request in requests if request["at"] > 20]
    assert later.count("rejected") <= 0.05 * len(later)


def test_a_storm_from_the_first_second_is_not_taken_for_an_objective_out_of_reach():
    storm = day(Phase("", 60, Traffic(60, 256, 48, 0.5)))
    state, requests = simulate(storm)
    assert not state.itl_reach.misses(0.1)
    assert not state.ttft_reach.misses(1)
    assert on_time([fate for fate in fates(storm, requests) if fate.at > 25]) >= 0.95


def test_thresholds_that_are_not_enforced_are_not_wound_down():
    world, state = World(AGGREGATED_DAY.rig), State()
    world.offer(day(CALM, BURST).arrivals(0))
    for second in range(100):
        world.run_until(second)
        state = law.step(state, replace(world.sample(), enforced=False), OBJECTIVE, second)
    assert 0.1 < state.thresholds.kv_share < 0.4
    assert state.thresholds.prefill_tokens > 100


counts = st.sampled_from([0, 1, 3, 50, 1e6])
latencies = st.builds(
    lambda count, mean: Latencies(count, count * mean), counts, st.sampled_from([1e-6, 0.1, 1e3])
)
samples = st.builds(
    Sample,
    st.builds(
        Pool,
        st.sampled_from([1, 2.5, 1000]),
        st.sampled_from([0, 1]),
        st.sampled_from([16, 1e6, float("inf")]),
        st.sampled_from([1, 64, float("inf")]),
    ),
    bookings=st.none() | st.builds(Bookings, st.sampled_from([0, 0.3, 9]), counts),
    ttft=latencies,
    itl=latencies,
    last_gap=st.sampled_from([0, 5]),
    **dict.fromkeys(("active", "waiting", "offered", "refused"), counts),
    **dict.fromkeys(("prompt_tokens", "finished", "output_tokens"), counts),
)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(st.lists(samples, min_size=4, max_size=12))
def test_any_samples_give_thresholds_that_can_be_posted_and_stored(sequence):
    state = State()
    for second, sample in enumerate(sequence):
        state = law.step(state, sample, OBJECTIVE, second)
        report = memory.report("m", state)
        assert 0 <= report.kv_threshold <= 1
        assert memory.recall(report).thresholds.kv_share <= 1
