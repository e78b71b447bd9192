"""The loop under `Apply`. Each run starts from the stored state, as after a restart."""

import dataclasses
import json

import pytest

from dgd_admission.api.names import TUNED_ANNOTATION, TUNER_STATE_ANNOTATION
from dgd_admission.api.tuning_status import TuningReason
from dgd_admission.tuning.state import TunerState, tuned_text
from dgd_admission.tuning.steps import StepInputs, decide, require_settled
from dgd_admission.tuning.subject import GateLimits, SkipTuningError, TunerObjective
from tests.support.tuning_world import START, WINDOW, Tuner, World

WORLDS = {
    "chat": World(),
    "steep": World(rate=8, per_request=0.004, objective=TunerObjective(2, 0.06), capacity=128),
    "flat": World(rate=30, base=0.03, per_request=0.0001, tokens=200, capacity=512),
    "first token": World(rate=24, prefill=0.4, objective=TunerObjective(1, 0.2)),
}


def best_goodput(world):
    by_itl = (world.objective.itl - world.base) / world.per_request
    by_ttft = (world.objective.ttft / world.prefill - 1) * world.base / world.per_request
    gates = [GateLimits(round(min(by_itl, by_ttft) * share), 0) for share in (0.9, 0.95, 1, 1.05)]
    return max(world.run(gate)[0] for gate in gates)


def started_at(gate, world=None, **options):
    tuner = Tuner(world or World(), **options)
    tuner.annotations[TUNED_ANNOTATION] = tuned_text({"worker": gate})
    return tuner


# In the last two, latency hardly varies and the best limit lies on the very edge of the objective.
# The tuner keeps a margin from it.
@pytest.mark.parametrize(
    ("name", "share"), [("chat", 0.9), ("steep", 0.9), ("flat", 0.85), ("first token", 0.8)]
)
def test_from_the_defaults_the_tuner_nears_the_best_limits_in_three_steps_and_stops(name, share):
    world = WORLDS[name]
    tuner = Tuner(world)
    tuner.settle(looks=6)
    assert 1 <= tuner.steps <= 3
    assert tuner.goodput >= share * best_goodput(world)


def test_the_tuned_limits_reject_next_to_nothing_below_capacity():
    tuner = Tuner(World())
    tuner.settle()
    tuner.world, steps = World(rate=0.7 * tuner.goodput), tuner.steps
    assert tuner.look().observed.rejected_share <= 0.02
    assert tuner.steps == steps


def test_the_tuner_follows_a_change_in_the_shape_of_the_traffic():
    tuner = Tuner(World())
    tuner.settle()
    tuner.world = World(rate=10, per_request=0.0016, tokens=120)
    tuner.settle()
    assert tuner.goodput >= 0.9 * best_goodput(tuner.world)


@pytest.mark.parametrize("request_limit", [28, 29, 30])
def test_a_recommendation_that_swings_by_a_little_restarts_nothing(request_limit):
    tuner = started_at(GateLimits(request_limit, 0))
    tuner.settle(looks=4)
    assert tuner.steps == 0


def test_one_step_changes_a_limit_only_by_a_bounded_factor():
    low = started_at(GateLimits(4, 0), WORLDS["flat"])
    low.look()
    assert 4 < low.gate.request <= 12
    high = Tuner(World(objective=TunerObjective(1, 0.01)))
    high.look()
    assert high.gate.request >= 200 // 16


def test_the_cooldown_defers_a_step_that_is_due():
    tuner = started_at(GateLimits(4, 0), cooldown=3 * WINDOW)
    reasons = [tuner.look(window=3 * WINDOW).reason for _ in range(4)]
    assert reasons == [
        TuningReason.APPLIED,
        TuningReason.COOLING_DOWN,
        TuningReason.COOLING_DOWN,
        TuningReason.APPLIED,
    ]


def test_no_step_rests_on_a_short_window():
    tuner = Tuner(World())
    report = tuner.look(window=WINDOW // 2)
    assert (report.reason, tuner.annotations) == (TuningReason.COOLING_DOWN, {})
    assert report.pools


@pytest.mark.parametrize("may_apply", [False, True])
def test_changing_traffic_gets_no_advice_and_no_figure(may_apply):
    seen = dataclasses.replace(World().run(GateLimits(256, 512))[1], drift=2.0)
    decision = decide(StepInputs(World().subject(), TunerState(), "", may_apply, 1, START), seen)
    report = decision.report
    assert (report.reason, decision.annotations) == (TuningReason.NOT_ENOUGH_DATA, {})
    assert (report.pools, report.observed, report.predicted) == ((), None, None)


def test_a_step_that_made_things_worse_is_undone_and_not_tried_again():
    tuner = started_at(GateLimits(12, 0))
    assert tuner.look().reason == TuningReason.APPLIED
    tried, usual = tuner.gate, tuner.world
    tuner.world = World(per_request=0.003)  # A cliff that nothing below it foretold.
    assert tuner.look().reason == TuningReason.UNDONE
    assert tuner.gate == GateLimits(12, 0)
    tuner.world = usual
    for _ in range(3):
        tuner.look()
        assert tuner.gate != tried


@pytest.mark.parametrize("rate", [3, 90])
def test_a_change_in_load_is_not_blamed_on_the_step(rate):
    tuner = started_at(GateLimits(12, 0))
    assert tuner.look().reason == TuningReason.APPLIED
    tuner.world = World(rate=rate)
    assert tuner.look().reason != TuningReason.UNDONE


@pytest.mark.parametrize(("replicas", "undone"), [(2, True), (1, False)])
def test_lost_replicas_are_not_blamed_on_the_step(replicas, undone):
    def look(state, gate, replicas, seen):
        subject = World().subject(gate)
        pool = dataclasses.replace(subject.generating, gate_count=replicas)
        subject = dataclasses.replace(subject, generating=pool)
        tuned = state.last_step.tuned if state.last_step else ""
        return decide(StepInputs(subject, state, tuned, True, 1, START), seen)

    seen = World(rate=60).run(GateLimits(20, 0))[1]
    twice = {name: 2 * getattr(seen.current, name) for name in ("completed", "streams")}
    of_two = dataclasses.replace(seen, current=dataclasses.replace(seen.current, **twice))
    step = look(TunerState(), GateLimits(20, 0), 2, of_two)
    assert step.report.reason == TuningReason.APPLIED
    tried = GateLimits(step.report.pools[0].request_limit, step.report.pools[0].queue_limit)
    of_one = World(rate=60).run(tried)[1]
    check = look(TunerState.read(step.annotations), tried, replicas, of_one)
    assert (check.report.reason == TuningReason.UNDONE) == undone


def test_a_step_is_not_undone_for_an_objective_that_came_after_it():
    tuner = started_at(GateLimits(12, 0))
    assert tuner.look().reason == TuningReason.APPLIED
    tuner.world, tuner.generation = World(objective=TunerObjective(1, 0.03)), 2
    assert tuner.look().reason == TuningReason.APPLIED


def test_limits_are_removed_again_when_the_objective_proves_infeasible():
    tuner = Tuner(World(base=0.2, per_request=0.002, rate=8, capacity=64))
    report = tuner.settle()
    assert (report.reason, tuner.gate, tuner.steps) == (TuningReason.OUT_OF_REACH, None, 2)


@pytest.mark.parametrize("wiped", [[TUNED_ANNOTATION], [TUNED_ANNOTATION, TUNER_STATE_ANNOTATION]])
def test_the_tuner_stops_after_reverted_steps_until_the_policy_is_edited(wiped):
    tuner = Tuner(World())
    for _ in range(2):
        assert tuner.look().reason == TuningReason.APPLIED
        for key in wiped:
            del tuner.annotations[key]
    with pytest.raises(SkipTuningError, match="GitOps") as skip:
        tuner.look()
    assert skip.value.reason == TuningReason.STEPS_REVERTED
    tuner.generation += 1
    assert tuner.look().reason == TuningReason.APPLIED


def test_the_cooldown_outlasts_the_loss_of_the_annotations():
    tuner = Tuner(World(), cooldown=3 * WINDOW)
    tuner.look(window=3 * WINDOW)
    tuner.annotations = {}
    assert tuner.look(window=3 * WINDOW).reason == TuningReason.COOLING_DOWN


def test_pods_from_before_a_step_are_not_evaluated():
    tuner = Tuner(World())
    tuner.look()
    state, tuned = TunerState.read(tuner.annotations), tuner.annotations[TUNED_ANNOTATION]
    with pytest.raises(SkipTuningError, match="has not reached the pods"):
        require_settled(StepInputs(World().subject(), state, tuned, True, 1, tuner.now))


def test_recommending_writes_nothing():
    situation = StepInputs(World().subject(), TunerState(), "", False, 1, START)
    decision = decide(situation, World().run(GateLimits(256, 512))[1])
    assert (decision.report.reason, decision.annotations) == (TuningReason.RECOMMENDED, {})


def test_a_step_sets_the_gates_limits_and_never_the_engines():
    tuner = Tuner(World())
    tuner.look()
    (limits,) = json.loads(tuner.annotations[TUNED_ANNOTATION]).values()
    assert set(limits) == {"requestLimit", "waitingLimit", "queueLimit"}


def test_limits_written_by_hand_stop_a_step_but_not_the_advice():
    tuner = Tuner(World(), hand_written=True)
    report = tuner.look()
    assert (report.reason, tuner.annotations) == (TuningReason.NOT_TUNABLE, {})
    assert report.pools


def test_evidence_is_dropped_when_the_workers_change():
    tuner = Tuner(World())
    tuner.look()
    state = TunerState.read(tuner.annotations)
    assert state.valid_for(state.lengths, state.engines).points
    assert not state.valid_for(state.lengths, "another image").points


@pytest.mark.parametrize(
    "text",
    ["", "[]", "{", '{"points":{"worker":[[0,1,1]]}}', '{"lengths":[NaN,1]}', '{"steps":-1}'],
)
def test_a_damaged_state_is_started_afresh(text):
    assert TunerState.read({TUNER_STATE_ANNOTATION: text}) == TunerState()


def test_stored_points_that_coincide_do_no_harm():
    tuner = started_at(GateLimits(12, 0))
    tuner.look()
    state = json.loads(tuner.annotations[TUNER_STATE_ANNOTATION])
    state["points"]["worker"] *= 3
    tuner.annotations[TUNER_STATE_ANNOTATION] = json.dumps(state)
    tuner.world = dataclasses.replace(tuner.world, rate=31)
    assert tuner.look().evidence


@pytest.mark.parametrize(
    ("limits_for", "reason"), [(2000, TuningReason.APPLIED), (400, TuningReason.COOLING_DOWN)]
)
def test_after_scaling_two_minutes_suffice_if_the_limits_have_run_for_a_whole_window(
    limits_for, reason
):
    world, now = World(), START.timestamp()
    since = {"serving_since": now - 150, "revision_since": now - limits_for}
    subject = dataclasses.replace(world.subject(), cooldown=1800, **since)
    situation = StepInputs(subject, TunerState.read({}, None), "", True, 1, START)
    seen = dataclasses.replace(world.run(subject.generating.gate)[1], window=120)
    assert decide(situation, seen).report.reason == reason


def test_tuned_limits_stop_at_a_ceiling_and_the_tuner_then_rests():
    tuner = Tuner(World(objective=TunerObjective(30, 0.1)), highest=12, longest_queue=1)
    tuner.settle()
    assert (tuner.gate, tuner.steps) == (GateLimits(12, 1), 1)


def test_the_advice_gives_the_replicas_that_the_load_needs():
    tuner = Tuner(World())
    assert tuner.settle().desired_replicas["worker"] > 1
    tuner.world = World(rate=0.5 * tuner.goodput)
    assert tuner.look().desired_replicas == {"worker": 1}
