"""Which router a frontend gets and keeps while it finds workers of other DGDs that take text."""

import asyncio
import contextlib

import pytest

from dgd_admission.admission.live import KV_ROUTER, ROUTER_VARIABLE
from dgd_admission.admission.neighbours import NO_NEIGHBOURS
from dgd_admission.api.meta import Key
from dgd_admission.clients.kube.kinds import DGD, POLICY
from dgd_admission.controller.cache.neighbours import NeighbourIndex
from dgd_admission.controller.context import Context
from dgd_admission.standalone.naming import scope_prefix
from tests.controller.reconcile.test_by_size import chat, file_of, sized
from tests.controller.reconcile.test_live import earlier_release, live
from tests.support import dgds
from tests.support.builders import env_of, main_of
from tests.support.fake.cluster import NAMESPACE
from tests.support.fake.graphs import IMAGE, graph, pod_names

JOINING = {"DYN_NAMESPACE": scope_prefix(NAMESPACE, "chat")}


def vectors(*flags, name="vectors", env=JOINING):
    pool = dgds.mocker("aggregated", "--embedding-worker", *flags, gpus=0, env=env, image=IMAGE)
    return dgds.dgd(name, pool)


def by_name():
    return vectors(name="chat-vectors", env={})


def restarted():
    written = graph()
    written["spec"]["restart"] = {"id": "1"}
    return written


def variables(cluster):
    (pod,) = cluster.pods("chat", "frontend")
    return env_of(pod["spec"]["containers"][0])


def router(cluster):
    return variables(cluster).get(ROUTER_VARIABLE)


def tuning(cluster):
    return cluster.condition(POLICY, "chat", "Tuning")


def findings(cluster):
    return str(cluster.replicas[-1].operator.ctx.results.get(Key(NAMESPACE, "chat")))


def about(rule, warnings):
    return [warning for warning in warnings if f"[{rule}]" in warning]


def running(cluster, *manifests):
    for manifest in manifests:
        cluster.apply(manifest)
        cluster.run(90)
    return pod_names(cluster)


def test_a_new_frontend_gets_no_kv_router_beside_a_neighbour(either):
    running(either, vectors(), live())
    (warning,) = about("live-without-kv-router", either.apply(graph()))
    assert "aggregated in DGD vectors" in warning
    either.run(120)
    assert (router(either), variables(either).keys() & KV_ROUTER.keys()) == (
        "round-robin",
        {ROUTER_VARIABLE},
    )
    assert tuning(either)["reason"] == "ObjectiveNotHeld"
    assert "DGD vectors" in tuning(either)["message"]


def test_a_running_frontend_enters_live_without_it(either):
    running(either, graph(), vectors())
    assert about("live-without-kv-router", either.apply(live()))
    either.run(180)
    assert router(either) == "round-robin"


def test_a_name_makes_a_neighbour_only_beside_nvidias_operator(either):
    running(either, by_name(), live(), graph())
    standalone = either.replicas[-1].operator.ctx.mode.runs_pods
    assert router(either) == ("kv" if standalone else "round-robin")


def test_an_arrival_is_warned_and_restarts_nothing_until_the_next_edit(either):
    pods = running(either, live(), graph())
    (warning,) = about("live-drops-model", either.apply(vectors()))
    assert "frontend of DGD chat" in warning
    assert "--router-mode round-robin" in warning
    either.run(180)
    assert (pod_names(either), router(either)) == (pods, "kv")
    assert "live-drops-model" in findings(either)

    assert about("live-without-kv-router", either.apply(restarted()))
    either.run(300)
    assert variables(either).keys() & KV_ROUTER.keys() == {ROUTER_VARIABLE}
    assert router(either) == "round-robin"


def test_the_advised_flag_ends_the_warning(either):
    running(either, live(), graph(), vectors())
    assert not about("live-drops-model", either.apply(vectors("--router-mode", "round-robin")))
    either.run(120)
    assert "live-drops-model" not in findings(either)


def test_a_frontend_without_the_kv_router_gives_an_arrival_no_warning(either):
    running(either, graph())
    assert not about("live-drops-model", either.apply(vectors()))


def test_a_departure_restarts_nothing_until_the_next_edit(either):
    pods = running(either, vectors(), live(), graph())
    either.delete(DGD, "vectors")
    either.run(120)
    assert "spec.restart.id" in tuning(either)["message"]
    either.restart_operator()
    either.run(120)
    assert pod_names(either) == pods

    assert not about("live-without-kv-router", either.apply(restarted()))
    either.run(300)
    assert variables(either).items() >= KV_ROUTER.items()


@pytest.mark.parametrize("arrives", [True, False], ids=["arrival", "departure"])
def test_an_edit_of_the_workers_leaves_the_frontend_as_it_is(either, arrives):
    running(either, *([live(), graph(), vectors()] if arrives else [vectors(), live(), graph()]))
    if not arrives:
        either.delete(DGD, "vectors")
    pods = pod_names(either, component="frontend")
    running(either, graph("chat", "--max-num-seqs", "8"))
    either.run(200)
    assert pod_names(either, component="frontend") == pods


def test_removing_a_hand_written_default_router_gives_the_kv_router(either):
    written = graph()
    main_of(written)["env"] = dgds.env_list({ROUTER_VARIABLE: "round-robin"})
    running(either, live(), written, graph())
    either.run(120)
    assert router(either) == "kv"


@pytest.mark.parametrize("release", [contextlib.nullcontext, earlier_release])
def test_an_upgrade_restarts_no_frontend_that_has_a_neighbour(either, release):
    with release(either), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Context, "found_by", lambda *_: NO_NEIGHBOURS)
        pods = running(either, vectors(), live(), graph())
        patch.undo()
    either.restart_operator()
    either.run(180)
    assert (pod_names(either), router(either)) == (pods, "kv")
    assert "live-drops-model" in findings(either)


def test_a_frontend_keeps_its_policy_file_with_its_router_and_loses_both_at_once(either):
    new = sized(either)
    running(either, vectors())
    assert ("frontend" in new, bool(file_of(either))) == (False, True)
    running(either, chat(tag="1.7.1"))
    assert (new.count("frontend"), router(either), file_of(either)) == (1, "round-robin", None)


def test_a_large_dgd_is_read_off_the_loop_and_its_deletion_wins():
    large = by_name()
    large["metadata"]["namespace"] = "a"
    main_of(large)["args"] += ["--served-model-name", "x" * 60_000]

    async def scenario():
        told = asyncio.Queue()
        index = NeighbourIndex(told.put_nowait)
        index.put(Key("a", "chat"), graph())
        index.put(
            Key("a", "chat-gone"), large | {"metadata": {"name": "chat-gone", "namespace": "a"}}
        )
        index.discard(Key("a", "chat-gone"))
        index.put(Key("a", "chat-vectors"), large)
        assert not index.found_by("a", "chat", "a-chat")
        assert await asyncio.wait_for(told.get(), 60) == Key("a", "chat")
        return [each.graph for each in index.found_by("a", "chat", "a-chat")]

    assert asyncio.run(scenario()) == ["chat-vectors"]
