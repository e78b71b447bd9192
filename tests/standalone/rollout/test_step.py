import itertools

import pytest

from dgd_admission.api.meta import digest
from dgd_admission.api.names import REVISION_LABEL
from dgd_admission.in_force.pod_state import Phase
from dgd_admission.standalone.objects import objects_of
from dgd_admission.standalone.rollout.step import Desired
from tests.support.dgds import dgd, frontend, mocker
from tests.support.rendering import disaggregated, env, main
from tests.support.rollout_model import CRASH, HANG, World

OLD, NEW = {"requestLimit": 4}, {"requestLimit": 5}
OTHER_MODEL = ("--block-size", "32")
SIZES = list(itertools.product([1, 2, 4], [1, 2, 3, 9]))
ALL_SERVE = dict.fromkeys(("frontend", "prefill", "decode"), "Serving")


def running(prefill, decode, spare, seed=0, **options):
    world = World(prefill + decode + spare, seed, **options)
    return world.want(disaggregated(prefill, decode), defaults=OLD).settle()


def request_limits(world, component):
    containers = [main(p.record.template) for p in world.pods if p.record.component == component]
    return [env(c)["DYN_BACKEND_ADMISSION_ENGINE_REQUEST_LIMIT"] for c in containers]


def one_new_pod_serves(world):
    return 0 < world.step.progress["decode"].updated < world.step.progress["decode"].replicas


@pytest.mark.parametrize(("prefill", "decode"), SIZES)
def test_two_pools_share_one_spare_gpu_and_lose_no_capacity(prefill, decode):
    world = running(prefill, decode, spare=1, seed=decode)
    world.want(disaggregated(prefill, decode), defaults=NEW).run()
    assert world.reasons == ALL_SERVE
    assert world.lowest == {"prefill": prefill, "decode": decode}
    assert request_limits(world, "decode") == ["5"] * decode
    assert len(world.revisions) == 3


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("prefill", "decode"), [(2, 2), (2, 5), (4, 3)])
def test_with_no_spare_gpu_a_pool_is_at_most_one_pod_short(prefill, decode, seed):
    world = running(prefill, decode, spare=0, seed=seed)
    world.want(disaggregated(prefill, decode), defaults=NEW).run()
    assert world.reasons == ALL_SERVE
    assert world.lowest == {"prefill": prefill - 1, "decode": decode - 1}
    assert sorted(world.started) == ["decode"] * decode + ["prefill"] * prefill


def test_a_decode_limit_restarts_decode_alone():
    world = running(2, 2, spare=1)
    world.want(disaggregated(2, 2), defaults=OLD, decode=NEW).run()
    assert world.started == ["decode", "decode"]


def test_a_single_pod_with_no_spare_gpu_waits_and_names_the_fixes():
    world = running(1, 1, spare=0)
    world.want(disaggregated(), defaults=OLD, decode=NEW).run()
    assert world.reasons["decode"] == "NoSpareGPU"
    assert "allowDowntime" in world.step.progress["decode"].readiness.message
    assert world.lowest == {"prefill": 1, "decode": 1}

    world.want(disaggregated(), defaults=OLD, decode=NEW, rollout={"allowDowntime": True}).run()
    assert world.reasons == ALL_SERVE
    assert request_limits(world, "decode") == ["5"]


def test_a_pool_that_asks_for_too_many_gpus_reports_it():
    world = World(gpus=3).want(disaggregated(1, 3)).run()
    assert "InsufficientGPU" in world.reasons.values()


@pytest.mark.parametrize("spare", [0, 1])
@pytest.mark.parametrize("fault", [CRASH, HANG])
def test_a_bad_revision_halts_and_the_pool_returns_to_its_full_size(spare, fault):
    world = running(1, 3, spare)
    world.want(disaggregated(1, 3, fault), defaults=OLD, rollout={"readyTimeout": "50s"}).run()
    assert world.reasons["decode"] == "RolloutHalted"
    assert ("crashing" if fault == CRASH else "after 50 s") in world.step.progress[
        "decode"
    ].readiness.message
    assert world.lowest["decode"] == 2 + spare
    assert world.usable()["decode"] == 3

    world.started = []
    world.want(disaggregated(1, 3), defaults=OLD).run()
    assert (world.reasons, world.started, len(world.revisions)) == (ALL_SERVE, [], 3)


def test_a_revision_that_would_not_fit_takes_no_pods_place():
    world = running(1, 2, spare=0)
    greedy = disaggregated(1, 2)
    greedy["spec"]["components"][2] = mocker("decode", replicas=2, gpus=8)
    world.want(greedy, defaults=OLD).run()
    assert world.reasons["decode"] == "Unschedulable"
    assert world.lowest["decode"] == 2


def test_a_slow_load_is_no_failure():
    world = running(1, 1, spare=1)
    world.load = (1800, 1800)
    world.want(disaggregated(), defaults=OLD, decode=NEW)
    world.run(until=lambda w: w.started and w.reasons["decode"] != "RollingOut")
    assert world.reasons == ALL_SERVE


def test_a_first_revision_that_crashes_is_replaced_at_once_by_its_fix():
    world = World(gpus=2).want(disaggregated(1, 1, CRASH)).run()
    assert world.reasons["decode"] == "PodsFailing"
    assert world.want(disaggregated()).run().reasons == ALL_SERVE


def test_a_model_that_never_served_releases_its_gpus():
    world = World(gpus=2).want(disaggregated(1, 1, CRASH)).run()
    assert world.want(disaggregated(both=OTHER_MODEL)).run().reasons == ALL_SERVE


@pytest.mark.parametrize("spare", [0, 1])
@pytest.mark.parametrize("then", [4, 6])
def test_a_revert_or_another_edit_in_mid_rollout_is_safe(spare, then):
    world = running(1, 3, spare)
    world.want(disaggregated(1, 3), defaults=OLD, decode=NEW).run(until=one_new_pod_serves)
    world.want(disaggregated(1, 3), defaults=OLD, decode={"requestLimit": then}).run()
    assert world.reasons == ALL_SERVE
    assert world.lowest["decode"] == 2 + spare
    assert request_limits(world, "decode") == [str(then)] * 3


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("prefill", "decode", "spare"),
    [(1, 1, 2), (1, 3, 1), (2, 2, 0), (3, 5, 0), (2, 4, 3), (2, 3, 5)],
)
def test_a_new_model_moves_all_pools_and_keeps_serving(prefill, decode, spare, seed):
    world = running(prefill, decode, spare, seed)
    before = {pod.record.scope for pod in world.pods}
    world.want(disaggregated(prefill, decode, both=OTHER_MODEL), defaults=OLD).run()
    assert world.reasons == ALL_SERVE
    assert len({pod.record.scope for pod in world.pods} - before) == 1
    assert not {pod.record.scope for pod in world.pods} & before
    short = 0 if spare >= prefill + decode else 1
    assert world.lowest["prefill"] >= max(1, prefill - short)
    assert world.lowest["decode"] >= max(1, decode - short)


def test_an_edit_in_mid_move_costs_no_pod_of_the_namespace_that_answers():
    world = running(1, 1, spare=4, load=(10, 10))
    for revision, (record, replicas) in world.revisions.items():
        world.revisions[revision] = record.model_copy(update={"proven": False}), replicas
    stuck = disaggregated(1, 1, *OTHER_MODEL)
    stuck["spec"]["components"][2] = mocker("decode", *OTHER_MODEL, HANG)
    world.want(stuck, defaults=OLD).run(100)
    world.want(stuck, defaults=NEW).run(100)
    assert world.lowest == {"prefill": 1, "decode": 1}


def test_a_new_model_in_one_pool_moves_the_other_too():
    world = running(1, 1, spare=2)
    world.want(disaggregated(1, 1, *OTHER_MODEL), defaults=OLD).run()
    assert sorted(world.started) == ["decode", "frontend", "prefill"]


@pytest.mark.parametrize(("size", "spare"), [(1, 2), (2, 0), (3, 1)])
def test_a_new_model_that_fails_in_one_pool_takes_all_pools_back(size, spare):
    world = running(size, size, spare)
    before = {pod.record.scope for pod in world.pods}
    world.want(disaggregated(size, size, CRASH, both=OTHER_MODEL), defaults=OLD).run()
    assert world.reasons["decode"] == "RolloutHalted"
    assert {pod.record.scope for pod in world.pods} == before
    assert world.usable() == {"prefill": size, "decode": size}
    assert min(world.lowest.values()) >= max(1, size - 1)
    assert world.want(disaggregated(size, size), defaults=OLD).run().reasons == ALL_SERVE


@pytest.mark.parametrize("seed", range(5))
def test_a_new_model_can_be_reverted_half_way(seed):
    world = running(3, 4, spare=0, seed=seed)
    world.want(disaggregated(3, 4, both=OTHER_MODEL), defaults=OLD)
    world.run(until=lambda w: w.step.progress["decode"].updated == 2)
    world.want(disaggregated(3, 4), defaults=OLD).run()
    assert world.reasons == ALL_SERVE
    assert world.lowest["prefill"] >= 2
    assert world.lowest["decode"] >= 3


def test_a_new_model_with_no_room_for_a_single_pod_pool_takes_nothing_down():
    world = running(1, 3, spare=0)
    world.want(disaggregated(1, 3, both=OTHER_MODEL), defaults=OLD).run()
    assert world.reasons["prefill"] == "NoSpareGPU"
    assert world.lowest == {"prefill": 1, "decode": 3}


def test_together_restarts_nothing_by_itself_and_then_keeps_old_workers_until_the_switch():
    world = running(1, 2, spare=3)
    world.want(disaggregated(1, 2), defaults=OLD, rollout={"together": True}).run()
    assert world.started == []
    old = list(world.pods)
    world.want(disaggregated(1, 2), defaults=OLD, decode=NEW, rollout={"together": True})
    world.run(until=lambda w: any(p.phase == Phase.LEAVING for p in old if p.gpus))
    assert not [pod for pod in world.pods if pod in old and pod.record.is_frontend]
    assert world.run().reasons == ALL_SERVE


def test_a_renamed_pool_serves_until_its_replacement_does():
    world = World(gpus=2).want(dgd("chat", frontend(), mocker("aggregated"))).settle()
    world.want(dgd("chat", frontend(), mocker("aggregated", name="renamed")))
    world.run(until=lambda w: any(pod.phase == Phase.LEAVING for pod in w.pods))
    assert world.usable() == {"renamed": 1}
    assert {pod.record.component for pod in world.run().pods} == {"frontend", "renamed"}
    assert len(world.revisions) == 2


def test_a_pool_that_is_renamed_before_it_ever_served_just_goes():
    world = World(gpus=3, load=(100, 100)).want(dgd("chat", frontend(), mocker("aggregated")))
    world.run(until=lambda w: "aggregated" in w.started)
    world.want(dgd("chat", frontend(), mocker("aggregated", name="renamed")))
    world.run(until=lambda w: w.usable() == {"renamed": 1})
    assert {pod.record.component for pod in world.pods} == {"frontend", "renamed"}


def test_a_renamed_pool_stays_when_the_move_to_its_replacement_halts():
    world = running(1, 1, spare=2)
    graph = dgd(
        "chat",
        frontend(),
        mocker("prefill", *OTHER_MODEL, CRASH),
        mocker("decode", *OTHER_MODEL, name="renamed"),
    )
    world.want(graph, defaults=OLD).run()
    assert world.reasons["prefill"] == "RolloutHalted"
    assert {pod.record.component for pod in world.pods} == {"frontend", "prefill", "decode"}


def test_a_crash_after_the_switch_to_a_new_model_leaves_no_pool_without_its_partner():
    world = running(2, 2, spare=0)
    world.want(disaggregated(2, 2, both=OTHER_MODEL), defaults=OLD)
    world.run(until=lambda w: w.reasons["prefill"] == "Serving" and w.started)
    pod = next(p for p in reversed(world.pods) if p.record.component == "decode")
    pod.phase = Phase.FAILING
    assert min(world.run().usable().values()) >= 1


def test_with_downtime_allowed_a_new_model_that_crashes_still_goes_back():
    world = running(1, 1, spare=0)
    broken = disaggregated(1, 1, CRASH, both=OTHER_MODEL)
    world.want(broken, defaults=OLD, rollout={"allowDowntime": True}).run()
    assert world.reasons["decode"] == "RolloutHalted"
    assert world.usable() == {"prefill": 1, "decode": 1}


def test_an_extra_pool_that_never_served_costs_a_move_no_serving_pool():
    def graph(*args, both=()):
        three = disaggregated(both=both)
        three["spec"]["components"].append(mocker("decode", *both, *args, name="big"))
        return three

    world = World(gpus=9).want(graph(CRASH)).settle()
    old = [pod for pod in world.pods if pod.phase == Phase.SERVING and pod.gpus]
    world.want(graph(both=OTHER_MODEL))
    world.run(until=lambda w: any(pod.phase == Phase.LEAVING for pod in old))
    assert min(world.usable().values()) == 1


@pytest.mark.parametrize("spare", [0, 3, 4])
def test_a_renamed_pool_hands_over_pod_by_pod(spare):
    world = (
        World(4 + spare).want(dgd("chat", frontend(), mocker("aggregated", replicas=4))).settle()
    )
    world.want(dgd("chat", frontend(), mocker("aggregated", replicas=4, name="renamed")))
    serving = []

    def done(w):
        serving.append(sum(pod.phase == Phase.SERVING for pod in w.pods if pod.gpus))
        return {pod.record.component for pod in w.pods} == {"frontend", "renamed"}

    world.run(until=done)
    assert min(serving) == (4 if spare else 3)


def test_a_renamed_single_pod_with_no_spare_gpu_waits_like_any_other():
    world = World(gpus=1).want(dgd("chat", frontend(), mocker("aggregated"))).settle()
    renamed = dgd("chat", frontend(), mocker("aggregated", name="renamed"))
    assert world.want(renamed).run().reasons["renamed"] == "NoSpareGPU"
    assert world.want(renamed, rollout={"allowDowntime": True}).run().usable() == {"renamed": 1}


@pytest.mark.parametrize("replicas", [1, 3])
def test_a_frontend_renamed_to_the_same_service_has_one_that_always_leads_to_a_pod(replicas):
    before, after = (
        dgd("chat", frontend(replicas=replicas) | {"name": name}, mocker("aggregated"))
        for name in ("Frontend", "frontend")
    )
    world = World(gpus=1).want(before).settle().want(after)

    def done(w):
        objects = objects_of(after, w.step.revisions)
        [service] = (obj for obj in objects if obj["metadata"]["name"] == "chat-frontend")
        selector = service["spec"]["selector"].items()
        assert any(r.serving and selector <= r.record.labels.items() for r in w.step.revisions)
        return all(revision.record.component != "Frontend" for revision in w.step.revisions)

    world.run(until=done)


def test_an_edit_that_cannot_be_rendered_removes_nothing():
    world = running(1, 2, spare=0)
    before = list(world.pods)
    world.desired = Desired({"frontend": 1, "prefill": 1, "renamed": 2})
    assert world.run().pods == before


def test_neither_scaling_nor_the_next_rollout_restarts_the_frontend():
    world = running(1, 2, spare=9)
    world.want(disaggregated(1, 6), defaults=OLD).run()
    assert world.started == ["decode"] * 4
    world.want(disaggregated(1, 6), defaults=NEW).run()
    assert set(world.started) == {"prefill", "decode"}


def test_a_frontend_that_was_rendered_with_a_migration_limit_stays():
    world = running(1, 2, spare=9)
    (pod,) = (pod for pod in world.pods if pod.record.is_frontend)
    record, replicas = world.revisions.pop(pod.record.id)
    record.labels[REVISION_LABEL] = digest("chat", "frontend", record.spec, record.scope, 3)
    pod.record = record
    world.revisions[record.id] = pod.record, replicas

    world.want(disaggregated(1, 6), defaults=NEW).run()

    assert pod in world.pods
    assert "frontend" not in world.started


def test_a_pool_keeps_its_bundled_image_until_a_restart():
    def images():
        return {main(pod.record.template)["image"] for pod in world.pods}

    world = running(1, 1, spare=2)
    before = images()
    world.want(disaggregated(), engine="newer", defaults=OLD).run()
    assert world.started == []
    world.want(disaggregated(), engine="newer", defaults=NEW).run()
    assert images() == before

    world.started, graph = [], disaggregated()
    graph["spec"]["restart"] = {"id": "1", "strategy": {"order": ["prefill", "frontend"]}}
    world.want(graph, engine="newer", defaults=NEW).run()
    assert (images(), world.started) == ({"newer"}, ["prefill", "frontend", "decode"])


def restarted():
    graph = disaggregated()
    graph["spec"]["restart"] = {"id": "1"}
    return graph


def test_removing_a_finished_restart_restarts_nothing():
    world = running(1, 1, spare=2).want(restarted(), defaults=OLD).settle()
    world.want(disaggregated(), defaults=OLD).run()
    assert (world.started, world.reasons) == ([], ALL_SERVE)


def test_removing_a_restart_that_is_stuck_calls_it_off():
    world = running(1, 1, spare=0).want(restarted(), defaults=OLD).settle()
    assert world.reasons["decode"] == "NoSpareGPU"
    world.want(disaggregated(), defaults=OLD).run()
    assert (world.started, world.reasons) == ([], ALL_SERVE)


def test_a_restart_and_a_new_model_in_one_edit_do_not_wait_for_each_other():
    both = disaggregated(both=OTHER_MODEL)
    both["spec"]["restart"] = {"id": "1"}
    assert running(1, 1, spare=2).want(both, defaults=OLD).run().reasons == ALL_SERVE
