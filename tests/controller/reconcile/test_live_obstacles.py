"""What the operator says and does where the DGD keeps `Live` from acting."""

import contextlib
from dataclasses import replace

import pytest

from dgd_admission.admission import live as variables
from dgd_admission.admission.live import ROUTER_VARIABLE
from dgd_admission.api.meta import Key
from dgd_admission.clients.kube.kinds import DGD, POLICY
from dgd_admission.graph import read
from dgd_admission.shedding.setup import setup_of
from tests.controller.reconcile.test_live import earlier_release, live, routed
from tests.support import builders, dgds
from tests.support.builders import env_of, main_of
from tests.support.fake.cluster import NAMESPACE
from tests.support.fake.graphs import graph, started

NO_TOKENS = ["--router-mode", "kv", "--no-router-track-prefill-tokens"]


def shared():
    written = graph()
    for component in written["spec"]["components"]:
        component["globalDynamoNamespace"] = True
    return written


def with_weights_server():
    written = graph()
    server = dgds.container(["/app/serve-weights"], image="example.com/weights:0.2.0")
    written["spec"]["components"].append(dgds.component("weights", "frontend", server))
    return written


def has_router(cluster):
    (pod,) = cluster.pods("chat", "frontend")
    return ROUTER_VARIABLE in env_of(pod["spec"]["containers"][0])


def setup_in(cluster):
    return cluster.replicas[-1].operator.ctx.results.get(Key(NAMESPACE, "chat")).live


@contextlib.contextmanager
def release_that_routes_all(cluster):
    """Plays an older operator, which takes every `frontend` component for this DGD's own."""
    read_now = read._read

    def read_then(*arguments):
        found = read_now(*arguments)
        components = tuple(replace(each, runs_other_program=False) for each in found.components)
        return replace(found, components=components)

    with earlier_release(cluster), pytest.MonkeyPatch.context() as patch:
        patch.setattr(variables, "_may_lose_a_model", lambda *_: "")
        patch.setattr(read, "_read", read_then)
        yield
        cluster.run(120)
        cluster.stop_operator()


def test_the_apply_and_the_status_name_the_cause(either):
    either.apply(live())
    warnings = either.apply(routed(NO_TOKENS))
    assert any("live-without-bookings" in warning for warning in warnings)
    either.run(120)
    condition = either.condition(POLICY, "chat", "Tuning")
    assert (condition["status"], condition["reason"]) == ("False", "ObjectiveNotHeld")
    assert "--no-router-track-prefill-tokens keeps the kv router" in condition["message"]


def test_a_pool_that_live_cannot_control_is_unprotected_until_that_is_fixed(standalone):
    for flags, expected in ((NO_TOKENS, False), (NO_TOKENS[:2], True)):
        standalone.apply(live(), routed(flags))
        standalone.run(240)
        (pool,) = standalone.get(DGD, "chat")["status"]["admission"]["pools"]
        assert pool["protected"] is expected


def test_a_shared_frontend_enters_live_without_the_kv_router(either):
    either.apply(live(), shared())
    either.run(120)
    assert not has_router(either)


def test_a_frontend_loses_the_kv_router_when_it_becomes_shared(either):
    with release_that_routes_all(either):
        either.apply(live(), graph())
    either.apply(shared())
    either.run(300)
    assert not has_router(either)


def test_an_upgrade_leaves_a_shared_frontend_its_router_until_its_next_rollout(either):
    written = shared()
    with release_that_routes_all(either):
        either.apply(live(), written)
    new = started(either)
    either.run(180)
    assert (new, has_router(either)) == ([], True)
    assert setup_in(either).layout.shared_load

    main_of(written, 1)["args"] += ["--max-num-seqs", "8"]
    either.apply(written)
    either.run(300)
    assert (set(new), has_router(either)) == ({"aggregated"}, True)

    main_of(written)["image"] = "example.com/dynamo:1.7.1"
    either.apply(written)
    either.run(300)
    assert (new.count("frontend"), has_router(either)) == (1, False)


def test_live_neither_restarts_nor_steers_a_weights_server(either):
    either.apply(with_weights_server())
    either.settle()
    new = started(either)
    either.apply(live())
    either.run(180)
    assert new == ["frontend"]
    assert list(setup_in(either).ports) == ["frontend"]
    assert either.condition(POLICY, "chat", "Tuning")["reason"] == "Holding"


def test_an_upgrade_restarts_no_weights_server(either):
    written = with_weights_server()
    with release_that_routes_all(either):
        either.apply(live(), written)
    new = started(either)
    either.run(180)
    assert new == []


def probes(cluster, component):
    (pod,) = cluster.pods("chat", component)
    return {key: value for key, value in pod["spec"]["containers"][0].items() if "Probe" in key}


def test_a_weights_server_gets_no_probes_of_a_frontend(standalone):
    written = with_weights_server()
    main_of(written, 2)["readinessProbe"] = {"periodSeconds": 5}
    standalone.apply(written)
    standalone.settle()
    assert len(probes(standalone, "frontend")) == 3
    assert probes(standalone, "weights") == {
        "readinessProbe": {"tcpSocket": {"port": 8000}, "periodSeconds": 5}
    }


def test_a_running_weights_server_keeps_its_probes_until_its_next_rollout(standalone):
    written = with_weights_server()
    with release_that_routes_all(standalone):
        standalone.apply(written)
    new = started(standalone)
    standalone.run(180)
    assert (new, len(probes(standalone, "weights"))) == ([], 3)
    main_of(written, 2)["image"] = "example.com/weights:0.3.0"
    standalone.apply(written)
    standalone.run(180)
    assert (new, probes(standalone, "weights")) == (["weights"], {})


def setup(*components):
    written = builders.dgd(*components)
    chosen = builders.policy(tuning={"mode": "Live", "itl": "50ms"})
    return setup_of(written, builders.plan_of(written, chosen), {})


def test_an_embedding_pool_beside_a_chat_pool_leaves_the_objective_enforced():
    vectors = builders.worker("--embedding-worker", name="vectors")
    assert not setup(builders.frontend(), builders.worker(), vectors).objective_obstacle
    assert "--embedding-worker" in setup(builders.frontend(), vectors).objective_obstacle


def test_a_router_that_cannot_be_read_is_inferred_from_the_frontends_metrics():
    pool = builders.worker("", "sglang")
    unread = builders.frontend(envFrom=[{"configMapRef": {"name": "c"}}])
    assert not setup(unread, pool).objective_obstacle
    assert not setup(
        builders.frontend("--router-mode kv") | {"name": "kv"}, unread, pool
    ).objective_obstacle
    assert "no KV use" in setup(builders.frontend("--router-mode random"), pool).objective_obstacle


def test_the_shedder_learns_why_a_frontend_does_not_answer_and_a_scripts_port():
    script = "export DYN_HTTP_PORT=9000; python3 -m dynamo.frontend --kserve-grpc-server"
    front = builders.scripted(script) | {"name": "frontend", "type": "frontend"}
    found = setup(front, builders.worker())
    assert found.ports == {"frontend": 9000}
    assert found.unreachable.startswith("frontend: --kserve-grpc-server turns off the HTTP server")
