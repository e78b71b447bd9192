"""A pool that has only `Live` is protected while `Live` works, wherever that is shown."""

import pytest
from prometheus_client import REGISTRY

from dgd_admission.api import tuning_status
from dgd_admission.api.meta import key_of
from dgd_admission.cli.live.overview import gather
from dgd_admission.clients.kube.kinds import DGD, POLICY
from dgd_admission.controller.reconcile import status
from dgd_admission.controller.shedder import loop
from tests.support import dgds
from tests.support.builders import main_of
from tests.support.fake.cluster import NAMESPACE
from tests.support.fake.graphs import graph


def live(name="chat", **spec):
    return dgds.policy(name, tuning={"mode": "Live", "ttft": "1s", "itl": "100ms"}, **spec)


def frontend(cluster, name="chat"):
    (pod,) = cluster.pods(name, "frontend")
    return cluster.frontends.of(pod)


def metric(name="chat"):
    labels = {"namespace": NAMESPACE, "graph": name, "component": "aggregated"}
    return REGISTRY.get_sample_value("dgd_admission_pool_protected", labels)


def unprotected(cluster):
    """The graphs that `status --unprotected` lists."""
    overview = gather(cluster.all(DGD), {key_of(each): each for each in cluster.all(POLICY)})
    return [entry.key.name for entry in overview.unprotected().graphs]


def protected(cluster):
    (pool,) = cluster.get(POLICY, "chat")["status"]["graphs"][0]["pools"]
    assert metric() == pool["protected"] == (not unprotected(cluster))
    return pool["protected"]


def verdicts(cluster):
    """A set that goes on growing: each value of `protected` that is written from now on."""
    seen = set()

    def note(change):
        if change.kind == POLICY.kind and change.new:
            graphs = change.new.get("status", {}).get("graphs", ())
            seen.update(pool["protected"] for each in graphs for pool in each["pools"])

    cluster.store.listeners.append(note)
    return seen


def holding(cluster, **spec):
    cluster.apply(live(**spec), graph())
    cluster.run(90)
    assert protected(cluster)
    return frontend(cluster)


@pytest.mark.parametrize("fault", [{"hangs": True}, {"admin_api": False}, {"kv_router": False}])
def test_protection_ends_with_a_fault_and_returns_after_it(either, fault):
    mock = holding(either)
    sound = {name: getattr(mock, name) for name in fault}
    vars(mock).update(fault)
    either.run(70)
    assert not protected(either)

    seen = verdicts(either)
    either.restart_operator()
    either.run(120)
    assert not protected(either)
    assert True not in seen

    vars(mock).update(sound)
    either.run(90)
    assert protected(either)


def test_a_graph_whose_frontends_were_never_reached_is_never_protected(either):
    either.frontends.tls = True  # The operator speaks plain HTTP to this graph.
    seen = verdicts(either)
    either.apply(live(), graph())
    either.run(120)
    assert (seen, protected(either)) == ({False}, False)


def test_a_limit_protects_whatever_becomes_of_live(either):
    holding(either, defaults={"requestLimit": 4}).hangs = True
    either.run(120)
    assert protected(either)


def test_an_audit_protects_nothing_and_enforcing_does(either):
    either.apply(live(mode="Audit"), graph())
    either.run(90)
    assert not protected(either)
    either.apply(live())
    either.run(40)
    assert protected(either)


def test_no_new_leader_rollout_or_missed_tick_interrupts_protection(either):
    mock = holding(either)
    seen, replaced = verdicts(either), graph()
    main_of(replaced)["image"] = "example.com/dynamo:1.7.1"

    def never_unprotected(seconds):
        for _ in range(2 * seconds):
            either.run(0.5)
            assert metric() != 0

    mock.hangs = True
    never_unprotected(8)
    mock.hangs = False
    either.restart_operator(kill=True)
    never_unprotected(60)
    either.apply(replaced)
    never_unprotected(5)
    either.restart_operator()
    never_unprotected(120)

    assert frontend(either) is not mock
    assert (seen, protected(either)) == ({True}, True)


def test_an_idle_graph_costs_no_write_also_at_a_change_of_leader(either):
    mock = holding(either)
    mock.active = mock.offered = 0
    either.run(600)
    either.writes()
    either.run(300)
    assert either.writes() == []

    either.restart_operator()
    either.run(120)
    assert [each for each in either.writes() if each.kind == DGD.kind] == []


def test_graphs_that_no_status_has_room_for_get_a_protection_verdict_too(companion, monkeypatch):
    monkeypatch.setattr(status, "MAX_GRAPHS", 1)
    for module in (loop, tuning_status):
        monkeypatch.setattr(module, "MAX_REPORTS", 2)
    companion.apply(live("all", target={"selector": {}}), *map(graph, "abcd"))
    companion.run(120)
    frontend(companion, "c").hangs = True
    companion.run(120)
    assert unprotected(companion) == ["c"]

    companion.restart_operator()
    for _ in range(60):
        companion.run(0.5)
        assert 0 not in map(metric, "abd")
    assert [metric(name) for name in "abcd"] == [1, 1, 0, 1]
