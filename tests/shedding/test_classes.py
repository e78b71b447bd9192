"""The control law for classes. Loads are shares of what the best fixed limit serves on time."""

from dataclasses import replace
from statistics import fmean

import pytest

from dgd_admission.admission.objectives import GraphClass, Objective
from dgd_admission.admission.sizes import sizes_of
from dgd_admission.api.live_status import Thresholds
from dgd_admission.shedding import law, sizing
from dgd_admission.shedding.traffic import Mean
from e2e.rig.traffic import Arrival, Traffic
from tests.support.shedding.classes import BATCH, CHAT, DENSE, REPLICAS, SMALL, SPLIT, Scene
from tests.support.shedding.engine import LARGE_DENSE
from tests.support.shedding.scenes import arrivals

RIGS = {"dense": DENSE, "replicas": REPLICAS, "split": SPLIT}
SEEDS = (101, 102)
A, B = GraphClass("a", ()), GraphClass("b", ())


def flooded(rig, batch, seed=SEEDS[0], classes=(CHAT, BATCH)):
    scene = Scene(rig, *classes, seed=seed).send("chat", rig.chat, 0.6, 0, 150)
    return scene.send("batch", batch, 2, 20, 150)


@pytest.mark.parametrize("name", RIGS)
def test_chat_stays_on_time_beside_a_flood_that_takes_what_is_left(name):
    rig = RIGS[name]
    scenes = [flooded(rig, rig.short, seed).run(150) for seed in SEEDS]
    assert fmean(scene.on_time("chat", 20, 140) for scene in scenes) >= 0.97
    assert fmean(s.used("batch", 50, 150) / (1 - s.used("chat", 50, 150)) for s in scenes) >= 0.8


@pytest.mark.parametrize("name", RIGS)
def test_long_answers_leave_room_for_the_peaks_of_chat(name):
    rig = RIGS[name]
    scenes = [flooded(rig, rig.long, seed).run(150) for seed in SEEDS]
    assert fmean(scene.on_time("chat", 20, 140) for scene in scenes) >= 0.97
    assert fmean(s.used("batch", 50, 150) / (1 - s.used("chat", 50, 150)) for s in scenes) >= 0.5


def test_a_small_pool_leaves_more_room_since_its_load_varies_more():
    scenes = [flooded(SMALL, SMALL.short, seed).run(150) for seed in SEEDS]
    assert fmean(scene.on_time("chat", 20, 140) for scene in scenes) >= 0.97
    assert fmean(s.used("batch", 50, 150) / (1 - s.used("chat", 50, 150)) for s in scenes) >= 0.6


def test_a_burst_of_batch_leaves_chat_on_time():
    scene = flooded(DENSE, DENSE.short)
    scene.world.sizes = sizes_of(2, 10_000)
    scene.world.offer([Arrival(20, 2000, 50)] * 100, class_name="batch")
    assert scene.run(60).on_time("chat", 15, 50) >= 0.97


@pytest.mark.parametrize("name", RIGS)
def test_batch_has_the_whole_pool_until_chat_returns(name):
    rig = RIGS[name]
    scene = Scene(rig, CHAT, BATCH, seed=SEEDS[0]).send("chat", rig.chat, 0.6, 80, 150)
    scene.send("batch", rig.short, 2, 0, 150).run(150)
    assert scene.used("batch", 20, 80) >= 0.9
    assert scene.on_time("chat", 90, 140) >= 0.97


def test_a_flood_of_chat_shuts_batch_out_and_is_itself_limited():
    scene = Scene(SMALL, CHAT, BATCH).send("batch", SMALL.short, 2, 0, 100)
    scene.send("chat", SMALL.chat, 2, 30, 100).run(100)
    outcomes = scene.outcomes("chat", 45, 100)
    assert scene.used("batch", 45, 100) < 0.03
    assert scene.used("chat", 45, 100) >= 0.9
    assert outcomes["late"] <= 0.1 * outcomes["met"]


def test_the_third_class_gets_only_what_the_second_leaves():
    classes = replace(CHAT, priority=2), replace(A, priority=1), BATCH
    scene = Scene(DENSE, *classes).send("chat", DENSE.chat, 0.3, 0, 160)
    scene.send("a", DENSE.chat, 0.3, 0, 80).send("a", DENSE.chat, 2, 80, 160)
    scene.send("batch", DENSE.short, 2, 10, 160).run(160)
    assert scene.on_time("chat", 10, 150) >= 0.97
    assert scene.on_time("a", 10, 70) >= 0.9
    assert scene.used("batch", 30, 80) > 0.2
    assert scene.used("batch", 100, 160) < 0.05


@pytest.mark.parametrize("weight", [1, 3])
@pytest.mark.parametrize("name", RIGS)
def test_tenants_that_both_flood_share_the_pools_time_by_weight(name, weight):
    rig = RIGS[name]
    scene = Scene(rig, replace(A, weight=weight), B, seed=SEEDS[0])
    scene.send("a", rig.chat, 2, 0, 160).send("b", rig.short, 2, 0, 160).run(160)
    a, b = (scene.used(tenant, 40, 160) for tenant in "ab")
    assert a / (a + b) == pytest.approx(weight / (weight + 1), rel=0.1)
    assert a + b >= 0.85


@pytest.mark.parametrize(("quiet", "loud"), ["ab", "ba"])
@pytest.mark.parametrize("name", RIGS)
def test_a_quiet_tenant_is_on_time_and_the_other_takes_the_rest(name, quiet, loud):
    """At a high percentile the other takes less, since its own short answers must be on time."""
    rig = RIGS[name]
    for percentile in (95, 50):
        scene = Scene(rig, A, B, seed=SEEDS[0]).send(quiet, rig.chat, 0.25, 0, 150)
        scene.send(loud, rig.short, 2, 20, 150).run(150, percentile)
        assert scene.on_time(quiet, 20, 140) >= 0.97
    assert scene.used(loud, 50, 150) > 0.55


def test_swapped_priorities_take_effect_within_seconds():
    scene = Scene(SMALL, replace(A, priority=1), B)
    scene.send("a", SMALL.chat, 2, 0, 90).send("b", SMALL.chat, 2, 0, 90).run(45)
    scene.classes = replace(B, priority=1), A
    scene.run(90)
    assert scene.used("b", 15, 45) < 0.05
    assert scene.used("a", 48, 90) < 0.05


def test_a_stricter_itl_governs_only_while_its_class_has_traffic():
    lax = replace(BATCH, objective=Objective(30, 0.2))
    scene = Scene(SMALL, CHAT, lax).send("chat", SMALL.chat, 0.3, 0, 40)
    scene.send("batch", SMALL.chat, 2, 0, 160).run(160).world.run_until(1e9)

    def itl(start, end):
        return fmean(j.itl for j in scene.world.jobs if j.outcome == "done" and start < j.at < end)

    assert itl(15, 40) < 0.1 < 0.12 < itl(120, 150) < 0.2


def test_a_lax_ttft_builds_no_queue_that_would_make_a_rare_chat_request_late():
    scene = Scene(SPLIT, CHAT, BATCH).send("batch", SPLIT.short, 2, 0, 300)
    scene.world.offer([Arrival(at, 1150, 250) for at in (90, 180, 270)], class_name="chat")
    assert scene.run(300).on_time("chat", 0, 300) == 1


def test_a_class_of_one_token_answers_leaves_room_for_a_lower_one():
    scene = Scene(DENSE, CHAT, BATCH).send("batch", DENSE.chat, 2, 0, 120)
    scene.world.offer([Arrival(at, 1000, 1) for at in range(120)], class_name="chat")
    assert scene.run(120).on_time("chat", 20, 120) >= 0.97
    assert scene.used("batch", 30, 120) > 0.5


def test_very_long_answers_of_batch_do_not_shut_chat_out_when_they_end():
    scene = Scene(SPLIT, CHAT, BATCH).send("chat", SPLIT.chat, 0.5, 0, 500)
    scene.world.offer(arrivals(Traffic(0.5, 300, 8000, sigma=0.3), 60, 500), class_name="batch")
    outcomes = scene.run(500).outcomes("chat", 60, 500)
    assert outcomes["refused"] < 0.03 * outcomes.total()


def test_a_lower_class_is_served_where_the_engine_reports_more_than_its_tokens_explain():
    engine = replace(LARGE_DENSE, sequences=64, reported_share=4)
    scene = Scene(replace(DENSE, pools=(("aggregated", (engine,)),)), CHAT, BATCH)
    scene.world.offer(arrivals(replace(DENSE.chat, rate=0.3), 0, 150), class_name="chat")
    scene.world.offer(arrivals(replace(DENSE.chat, rate=2), 0, 150), class_name="batch")
    assert scene.run(150).on_time("batch", 50, 150) >= 0.85


def test_refusals_that_are_counted_after_their_requests_raise_no_exception():
    scene = flooded(SPLIT, SPLIT.short).run(60)
    classes = scene.state.sharing.classes
    classes["batch"] = replace(classes["batch"], admitted=Mean(-50, 30))
    assert scene.run(70).state.by_class["chat"].kv_share > 0


def test_a_class_asks_for_nothing_once_its_frontends_have_gone():
    scene = flooded(SMALL, SMALL.short).run(60)
    state, sample = scene.state, scene.world.sample(["chat"])
    for now in range(61, 400):
        state = law.step(state, sample, SMALL.objective, now, scene.classes)
    batch = state.sharing.classes["batch"]
    assert (batch.requested, batch.use) == pytest.approx((0, 0), abs=0.001)


def test_classes_with_no_objective_are_never_refused():
    scene = Scene(SMALL, CHAT, replace(BATCH, objective=Objective()))
    scene.send("chat", SMALL.chat, 1, 0, 30).send("batch", SMALL.short, 2, 0, 30)
    scene.rig = replace(SMALL, objective=Objective())
    assert scene.run(30).state.by_class == {"chat": Thresholds(), "batch": Thresholds()}


@pytest.mark.parametrize("name", RIGS)
def test_demand_counts_a_lower_class_only_if_the_policy_says_so(name):
    def ranks(counts):
        rig = RIGS[name]
        classes = CHAT, replace(BATCH, counts_as_demand=counts)
        state = flooded(rig, rig.short, classes=classes).run(100).state
        busy = max(state.demand.ranks(prefill) or 0 for prefill in (False, True))
        return busy / len(rig.pools[0][1]), any(map(state.demand.refusing, (False, True)))

    (without, refusing), (counted, short) = ranks(False), ranks(True)
    assert 0.35 < without < 0.85
    assert 1.8 < counted < 3.6
    assert (refusing, short) == (False, True)


def test_each_pools_demand_is_that_of_chat_alone():
    def ranks(load):
        scene = Scene(SPLIT, CHAT, BATCH).send("chat", SPLIT.long, 0.4, 0, 150)
        demand = scene.send("batch", SPLIT.short, load, 0, 150).run(150).state.demand
        return [demand.ranks(prefill) for prefill in (False, True)]

    (decode, prefill), alone = ranks(2), ranks(0.001)
    assert decode == pytest.approx(alone[0], rel=0.2)
    assert prefill == pytest.approx(alone[1], rel=0.5)


def test_a_flood_of_batch_does_not_block_storing_the_prefill_rate():
    scene = flooded(DENSE, DENSE.short)
    due = [sizing.due(None, {"m": scene.run(at).state}, at, False) for at in range(100, 120)]
    assert any(due)


def test_demand_forgets_a_flood_that_no_longer_counts():
    scene = flooded(SMALL, SMALL.short, classes=(CHAT, replace(BATCH, counts_as_demand=True)))
    assert scene.run(60).state.demand.refusing(prefill=False)
    scene.classes = CHAT, BATCH
    assert not scene.run(62).state.demand.refusing(prefill=False)
