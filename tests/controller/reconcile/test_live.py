"""What `Live` writes into frontends and when, and what a reconcile tells the shedder."""

import contextlib

import pytest

from dgd_admission.admission.live import (
    ADMIN_HOST_VARIABLE,
    DEFERRABLE_VARIABLES,
    EVICTION,
    OPEN_ADMIN_PORT_VARIABLE,
    live_variables,
)
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import DEPLOYMENT, DGD, POLICY, SERVICE
from dgd_admission.controller.reconcile.standalone import evidence
from dgd_admission.in_force.worker_report import Registration
from dgd_admission.injection import drain, record
from dgd_admission.shedding.setup import setup_of
from dgd_admission.standalone.revision import RevisionRecord
from tests.support import builders, dgds
from tests.support.builders import env_of, main_of
from tests.support.fake import dynamo
from tests.support.fake.graphs import graph, started

LIVE = {"mode": "Live", "ttft": "1s", "itl": "100ms"}
ADMIN = {OPEN_ADMIN_PORT_VARIABLE, ADMIN_HOST_VARIABLE}
routers = pytest.mark.parametrize("router", [[], ["--router-mode", "kv"]], ids=["ours", "own"])


def live(**spec):
    return dgds.policy("chat", tuning=LIVE, **spec)


def routed(router, *flags):
    written = graph("chat", *flags)
    main_of(written)["args"] = router or ["--http-port", "8000"]
    return written


def deferrable(cluster):
    (pod,) = cluster.pods("chat", "frontend")
    main = pod["spec"]["containers"][0]
    if len(pod["spec"]["containers"]) > 1:  # A guard sets some of them for reasons of its own.
        (revision,) = (r for r in map(RevisionRecord.of, cluster.all(DEPLOYMENT)) if r.is_frontend)
        main = revision.without_guard["spec"]["containers"][0]
    return env_of(main).keys() & DEFERRABLE_VARIABLES


@contextlib.contextmanager
def earlier_release(cluster):
    """Runs the block under an operator that writes only the kv router and an older hook."""

    def router_alone(of):
        return {
            name: {key: text for key, text in env.items() if key not in DEFERRABLE_VARIABLES}
            for name, env in live_variables(of).items()
            if env.keys() - DEFERRABLE_VARIABLES
        }

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(record, "live_variables", router_alone)
        patch.setattr("dgd_admission.companion.frontends.live_variables", router_alone)
        patch.setattr(drain, "_WITHDRAW", "")
        yield
        cluster.run(120)
        cluster.stop_operator()
    cluster.start_operator()


@routers
def test_the_admin_port_comes_and_goes_with_live(either, router):
    either.apply(routed(router))
    either.settle()
    new = started(either)

    warnings = either.apply(live())
    either.run(120)
    assert any("restarts the pods of frontend" in warning for warning in warnings)
    assert (new, deferrable(either)) == (["frontend"], ADMIN if router else {*ADMIN, *EVICTION})

    either.restart_operator()
    either.run(60)
    either.delete(POLICY, "chat")
    either.run(180)
    assert (new, deferrable(either)) == (["frontend"] * 2, set())


@routers
def test_an_upgrade_restarts_nothing_and_a_new_image_brings_the_variables(either, router):
    written = routed(router, "--no-enable-prefix-caching")
    with earlier_release(either):
        either.apply(live(rollout={"drain": True}), written)
    new = started(either)
    either.run(120)
    warnings = either.apply(
        dgds.policy("chat", tuning=LIVE | {"ttft": "2s"}, rollout={"drain": True})
    )
    either.run(120)
    assert (new, deferrable(either)) == ([], set())
    assert not any("restarts" in warning for warning in warnings)

    main_of(written)["image"] = "example.com/dynamo:1.8.0"
    either.apply(written)
    either.run(180)
    assert new == ["frontend"]
    assert deferrable(either) >= ADMIN


@routers
def test_a_change_of_the_workers_alone_leaves_an_earlier_frontend_running(either, router):
    with earlier_release(either):
        either.apply(live(), routed(router))
    new = started(either)
    written = routed(router, "--max-num-seqs", "8")
    written["spec"]["components"][0]["scalingAdapter"] = {}
    either.apply(live(defaults={"requestLimit": 4}), written)
    either.run(300)
    assert set(new) == {"aggregated"}


def test_the_router_follows_an_engine_that_stops_caching_prefixes(either):
    either.apply(live(), graph())
    either.run(60)
    warnings = either.apply(graph("chat", "--no-enable-prefix-caching"))
    either.run(300)
    assert any("frontend" in warning for warning in warnings)
    assert "DYN_ROUTER_TTL_SECS" in deferrable(either)


@pytest.mark.parametrize("suspend", [False, True])
@pytest.mark.parametrize("own", ["router", "events"])
def test_an_edit_never_leaves_eviction_beside_kv_events(companion, own, suspend):
    """With both, the router drops the model. Events are on unless a variable turns them off."""
    events = "DYN_ROUTER_USE_KV_EVENTS"
    written = routed(["--router-mode", "kv"] if own == "router" else [])
    if own == "events":
        main_of(written)["env"] = [{"name": events, "value": "false"}]
    companion.apply(live(suspend=suspend), written)
    companion.run(120)

    companion.apply(routed([]))
    env = env_of(main_of(companion.get(DGD, "chat")))
    assert env.get(events) == "false" or env.keys().isdisjoint(EVICTION)

    companion.apply(live())
    companion.run(180)
    assert deferrable(companion) >= EVICTION.keys()


def test_workers_that_register_no_cache_size_are_reported_and_not_protected(standalone):
    runtime = {"total_kv_blocks": 0}
    standalone.nodes.registration = lambda pod: dynamo.registration(pod, runtime_config=runtime)
    standalone.apply(live(), graph())
    standalone.run(120)
    (advice,) = standalone.get(POLICY, "chat")["status"]["tuning"]["graphs"]
    assert "aggregated: its workers registered no cache size" in advice["hints"][0]
    (pool,) = standalone.get("DynamoGraphDeployment", "chat")["status"]["admission"]["pools"]
    assert pool["protected"] is False


def setup(*components, **registered):
    written = builders.dgd(*components)
    return setup_of(written, builders.plan_of(written, builders.policy(tuning=LIVE)), registered)


def sizes(decode_flags, **registered):
    prefill = builders.worker("--disaggregation-mode prefill --max-num-seqs 4", name="prefill")
    decode = builders.worker(f"--disaggregation-mode decode {decode_flags}", name="decode")
    layout = setup(builders.frontend(), prefill, decode, **registered).layout
    return layout.decode_sequences, layout.decode_kv_blocks


def test_decodes_sizes_are_what_its_workers_registered_or_else_the_manifests():
    def worker(capacity, blocks):
        return Registration(instances=(1,), capacity=capacity, kv_blocks=blocks)

    registered = {"prefill": [worker(4, 50)], "decode": [worker(256, 900), worker(256, 800)]}
    assert sizes("") == (None, None)
    assert sizes("--max-num-seqs 64 --num-gpu-blocks-override 700") == (64, 700)
    assert sizes("--max-num-seqs 64", **registered) == (256, 800)
    assert sizes("--max-num-active-seqs 32", **registered) == (32, 800)


def test_the_sizes_of_two_models_are_not_mixed():
    pools = (builders.worker(f"--model {name} --max-num-seqs 8", name=name) for name in "ab")
    assert setup(builders.frontend(), *pools).layout.decode_sequences is None


def test_the_shedder_learns_how_to_reach_a_frontend_and_which_objective_cannot_be_met():
    front = builders.frontend("--tls-cert-path c", env={"DYN_FRONTEND_ADMIN_PORT": "9100"})
    found = setup(front, builders.worker("--use-vllm-tokenizer"))
    assert (found.tls, found.admin_ports) == ({"frontend"}, {"frontend": 9100})
    assert "neither `ttft` nor `itl`" in found.hints[0]


def test_a_rollout_asks_a_frontend_over_tls_which_workers_it_knows(standalone, monkeypatch):
    schemes = set()

    async def known_workers(_address, _port, tls):
        schemes.add(tls)
        return set()

    monkeypatch.setattr(evidence, "known_workers", known_workers)
    for flags in ((), ("--max-num-seqs", "8")):
        standalone.apply(routed(["--tls-cert-path", "/c"], *flags))
        standalone.settle()
    assert schemes == {True}


def peers_services(cluster):
    return [each for each in cluster.all("Service") if "-peers-" in each["metadata"]["name"]]


def test_only_live_needs_the_peers_service_and_its_refusal_blocks_nothing(standalone):
    standalone.apply(written := graph())
    standalone.settle()
    assert not peers_services(standalone)

    standalone.fail(SERVICE, error=ApiError(403, "Forbidden", "exceeded quota: services"))
    written["spec"]["components"][1]["replicas"] = 3
    standalone.apply(written, dgds.policy("chat", tuning=LIVE))
    standalone.run(200)

    assert len(standalone.pods("chat", "aggregated")) == 3
    assert standalone.condition(DGD, "chat")["reason"] == "WriteRefused"
