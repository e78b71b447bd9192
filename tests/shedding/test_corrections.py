"""Single corrections of the control law, on samples that are made up to show each of them."""

import math
from dataclasses import replace

import pytest

from dgd_admission.admission.objectives import Objective
from dgd_admission.shedding import law
from dgd_admission.shedding.choice import capacity_of
from dgd_admission.shedding.floor import Floor
from dgd_admission.shedding.law import ControlState
from dgd_admission.shedding.sample import Latencies, Pool, RouterLoad, Sample

OBJECTIVE = Objective(ttft=1, itl=0.1)
POOL = Pool(ranks=1, prefill_ranks=0, kv_tokens=100_000, sequences=256)
PROMPT, ANSWER = 1000, 50


def second(requests, itl, refused=0, waiting=0, ttft=0.1, pool=POOL, answer=ANSWER):
    """One second of a steady pool, with that many requests on each rank."""
    tokens = requests * pool.ranks / itl
    served = tokens / answer
    return Sample(
        pool,
        active=requests * pool.ranks + waiting * bool(pool.prefill_ranks),
        waiting=waiting,
        router_load=RouterLoad(requests * PROMPT / pool.kv_tokens, waiting * PROMPT),
        offered=served + refused,
        refused=refused,
        ttft=Latencies(served, served * ttft),
        prompt_tokens=served * PROMPT,
        itl=Latencies(tokens, tokens * itl),
        last_gap=itl,
        finished=served,
        output_tokens=tokens + served,
    )


def after(*samples, state=None, objective=OBJECTIVE):
    state = state or ControlState(at=0)
    for sample in samples:
        state = law.step(state, sample, objective, state.at + 1)
    return state


def idle(**options):
    return [second(1, 0.02, **options)] * 3


def overloaded(**options):
    return after(*idle(**options), *[second(20, 0.095, refused=10, **options)] * 40)


def test_no_bound_disappears_at_once_while_requests_are_refused():
    before = after(*[second(20, 0.095, 10, waiting=4, ttft=0.6)] * 20, state=overloaded())
    # The estimate now shows that load costs nothing.
    forgetful = replace(before, estimate=ControlState().estimate)
    now = after(second(20, 0.095, refused=10), state=forgetful).choice
    assert now.allowed < 2 * before.choice.allowed
    assert now.timely < 2 * (before.choice.timely + PROMPT) < math.inf


def test_a_bound_that_a_slow_gap_confirmed_stays_while_the_overload_lasts():
    low_load = after(*idle(), *[second(1.5, 0.024)] * 20)
    overload = replace(second(12, 0.2), offered=20, itl=Latencies(), finished=0, output_tokens=0)
    confirmed = after(overload, overload, state=low_load)
    assert (low_load.choice.allowed, confirmed.choice.allowed < 1) == (math.inf, True)
    assert after(replace(overload, last_gap=0.03), state=confirmed).choice.allowed < 1


def test_the_pause_between_two_bursts_is_not_taken_for_low_load():
    overload, pause = overloaded(), replace(second(20, 0.095), offered=0)
    assert after(*[pause] * 4, state=overload).choice.allowed < 1.1 * overload.choice.allowed
    assert after(*[pause] * 15, state=overload).choice.allowed > 2 * overload.choice.allowed


def test_a_short_wait_gives_no_token_threshold():
    state = after(*idle(), *[second(20, 0.03, waiting=2, ttft=0.2)] * 20)
    assert state.thresholds.token_limit is None


def test_a_kv_scale_that_a_gate_inflated_falls_once_too_much_is_admitted():
    wound = after(*[second(8, 0.05, refused=10)] * 15, state=overloaded())
    assert wound.choice.scale > 3
    assert after(*[second(40, 0.18, refused=1)] * 8, state=wound).choice.scale == 1


def test_refusals_by_a_rank_whose_load_has_not_changed_do_not_raise_the_kv_scale():
    marked_busy = replace(second(8, 0.05, refused=10), offered=10, finished=0)
    assert after(*[marked_busy] * 5, state=overloaded()).choice.scale == 1


def test_a_prefill_pool_keeps_a_short_queue_while_the_only_objective_is_infeasible():
    pool, objective = replace(POOL, prefill_ranks=1), Objective(None, 0.01)
    state = after(*idle(pool=pool) * 2, objective=objective)
    queue = second(2, 0.021, waiting=30, ttft=3, pool=pool)
    assert after(queue, queue, state=state, objective=objective).thresholds.token_limit < 5 * PROMPT


def test_where_no_prefill_stalls_the_answers_the_mean_stays_closer_to_the_objective():
    def aim(pool):
        wavering = [second(20, itl, pool=pool) for itl in (0.091, 0.093)] * 60
        return capacity_of(after(*idle(pool=pool), *wavering).estimate, pool, 0.1).itl

    assert 0.0995 > aim(replace(POOL, prefill_ranks=1)) > 0.097 > 0.096 > aim(POOL)


def spread(*samples):
    return after(*samples).estimate.traffic.spread


def test_the_mean_of_several_ranks_hides_how_far_their_answers_stray():
    def of(ranks):
        pool = replace(POOL, ranks=ranks)
        return spread(*[second(10, itl, pool=pool) for itl in (0.079, 0.081)] * 30)

    assert of(4) == pytest.approx(2 * of(1), rel=0.3)
    assert of(400) < 10 * of(1)


def test_a_change_of_level_is_no_spread():
    assert spread(*[second(2, 0.03)] * 60, *[second(2, 0.06)] * 15) < 0.15


def test_a_spread_is_forgotten():
    wavering = [second(10, itl) for itl in (0.05, 0.09)] * 10
    assert spread(*wavering, *[second(10, 0.07)] * 60) < spread(*wavering) / 10


def capacity(state):
    return state.estimate.decode.capacity(0.02, 0.1)


def test_one_slow_second_of_short_answers_does_not_decide_the_capacity():
    steady = after(*idle(answer=4), *[second(10, 0.05, answer=4)] * 60)
    assert capacity(after(second(10, 0.2, answer=4), state=steady)) > 0.6 * capacity(steady)


def test_the_capacity_follows_a_slower_engine_long_before_an_answer_ends():
    steady = after(*idle(answer=3000), *[second(10, 0.05, answer=3000)] * 900)
    slower = after(*[second(10, 0.1, answer=3000)] * 40, state=steady)
    assert capacity(slower) < 0.5 * capacity(steady)


def test_one_short_first_answer_does_not_decide_the_mean_length():
    first = Sample(POOL, offered=1, finished=1, output_tokens=2)
    assert after(first).estimate.traffic.answer_tokens > 40


def test_one_arrival_among_long_answers_is_no_overload():
    steady = after(*idle(answer=2000), *[second(10, 0.06, answer=2000)] * 900)
    one = replace(second(10, 0.06, answer=2000), offered=1)
    assert after(one, state=steady).choice.pressure < 1


def test_one_second_with_a_few_more_requests_is_no_overload():
    steady = after(*idle(), *[second(10, 0.06)] * 60)
    assert after(replace(second(10, 0.06), offered=6), state=steady).choice.pressure < 1


def test_the_estimate_from_a_slow_period_is_scaled_down_when_it_ends():
    slow = after(*[second(1, 0.2)] * 2, *[second(3, 0.4)] * 10)
    assert capacity(after(second(1, 0.02), state=slow)) > 3 * capacity(slow)


def test_the_floor_rises_to_what_lone_requests_take_now():
    state = after(*idle(), *[second(1, 0.06)] * 8)
    assert state.estimate.decode.floor.seconds == pytest.approx(0.06, rel=0.02)


def test_probes_get_rarer_the_longer_an_objective_has_been_infeasible():
    def lasts(age):
        floor = Floor().add(0.2, 1, 0.1, now=0, life=ANSWER)
        return floor.add(0.2, 1, 0.1, now=age, life=ANSWER).expires - age

    assert lasts(5) < lasts(200) < lasts(3000) == lasts(100_000)


def test_short_answers_do_not_bring_a_probe_every_other_second():
    assert Floor().add(0.2, 1, 0.1, now=0, life=5).expires >= 5


def test_a_slow_gap_in_a_surge_lowers_the_capacity_unless_one_long_prefill_explains_it():
    low_load = after(*idle(), *[second(6, 0.03)] * 20)

    def allowed(gap):
        surge = replace(second(16, 0.03), itl=Latencies(), last_gap=gap)
        return after(surge, state=low_load).choice.allowed

    assert allowed(0.2) < allowed(1) / 2


def test_the_waits_of_clients_that_gave_up_are_forgotten():
    frozen = Sample(POOL, active=100, waiting=100, router_load=RouterLoad(0.5, 100_000))
    low_load = second(20, 0.03, waiting=2, ttft=0.2)
    assert after(*idle(), *[frozen] * 40, *[low_load] * 60).thresholds.token_limit is None


def test_answers_of_one_token_cause_no_endless_probe():
    single = Sample(POOL, active=1, offered=20, refused=10, finished=10, output_tokens=10)
    slow = after(*[second(1, 0.2)] * 6)
    assert slow.estimate.decode.floor.misses(0.1)
    assert after(*[single] * 300, state=slow).thresholds.kv_share > 0


def test_demand_stays_a_number_where_tokens_are_counted_on_an_idle_pool():
    objective, stray = Objective(1, None), Sample(POOL, itl=Latencies(5, 0.1))
    samples = stray, Sample(POOL, active=1, offered=1), *[second(10, 0.05)] * 30
    assert math.isfinite(after(*samples, objective=objective).demand.ranks(prefill=False))
