"""Which frontends get a guard, and what it changes in their pods."""

from dataclasses import replace

import pytest

from dgd_admission.admission.sizes import SizeBucket
from dgd_admission.standalone.guard import Sizing
from dgd_admission.standalone.guard_image import GuardImage
from dgd_admission.standalone.guard_layout import unguarded
from dgd_admission.standalone.pod import pod_template, with_guard
from dgd_admission.standalone.rollout.desired import desired_of
from tests.support.dgds import component, container, dgd, frontend, mocker
from tests.support.rendering import ENGINE, env, planned

PLAIN = container(["python3", "-m", "dynamo.frontend"])


def script(text):
    return component("frontend", "frontend", container(["sh", "-c"], [text]))


def with_pod(*containers, **pod):
    return component("frontend", "frontend", *containers, pod=pod)


def blueprint_of(written, **policy):
    graph = dgd("chat", written, mocker("aggregated"))
    return desired_of(graph, planned(graph, **policy), ENGINE, guard=GuardImage()).blueprints[0]


def containers_of(blueprint):
    return with_guard(blueprint, pod_template(blueprint, "scope", ENGINE))[0]["spec"]["containers"]


def configuration_of(blueprint):
    return containers_of(blueprint)[-1]["env"][0]["value"]


@pytest.mark.parametrize(
    ("written", "bind", "words"),
    [
        ({"name": "frontend", "type": "frontend"}, "0.0.0.0:8000", "-m dynamo.frontend"),
        (frontend(env={"DYN_HTTP_PORT": "8080"}), "0.0.0.0:8080", ""),
        (
            frontend("--http-host", "::", "--http-port=9000"),
            ":::9000 v4v6",
            "--http-host 127.0.0.1 --http-port=18000",
        ),
        (
            script("exec python3 -m dynamo.frontend --http-host '0.0.0.0' --http-port 8000"),
            "0.0.0.0:8000",
            "exec python3 -m dynamo.frontend --http-host '127.0.0.1' --http-port 18000",
        ),
    ],
)
def test_the_guard_takes_the_clients_port_and_the_frontend_moves_to_loopback(written, bind, words):
    blueprint = blueprint_of(written, tuning={"mode": "Live", "ttft": "1s"})
    main, guard = containers_of(blueprint)

    assert not list(unguarded([blueprint]))
    assert f"bind {bind}\n" in configuration_of(blueprint)
    assert " ".join(main.get("args", ())) == words
    names = ("HTTP_HOST", "HTTP_PORT", "FRONTEND_ADMIN_HOST", "FRONTEND_ADMIN_PORT")
    assert [env(main)[f"DYN_{name}"] for name in names] == [
        *("127.0.0.1", "18000", "127.0.0.1", "18002")
    ]
    (port,) = main["ports"]
    assert f":{port['containerPort']}" in bind
    assert main["readinessProbe"]["httpGet"]["port"] == port["containerPort"]
    # Kubernetes would expand these.
    assert not any(mark in str(guard) for mark in ("$(", "$$"))


@pytest.mark.parametrize(
    ("written", "why"),
    [
        (frontend("--tls-cert-path", "/a"), "TLS"),
        (frontend("--kserve-grpc-server"), "gRPC"),
        (frontend(env={"DYN_KSERVE_GRPC_SERVER": "true"}), "gRPC"),
        (frontend("--http-host", "127.0.0.1"), "address"),
        (frontend("--http-port", "8002"), "port 8002"),
        (frontend("--http-port", "80"), "port 80,"),
        (frontend("--http-po", "8000"), "hard-codes where"),
        (frontend(env={"DYN_FRONTEND_ADMIN_PORT": "9"}), "DYN_FRONTEND_ADMIN_PORT"),
        (script("python3 -m dynamo.frontend $MORE"), "does not show"),
        (script("python3 mine.py"), "does not show"),
        (script("python3 -m dynamo.frontend --http-port $PORT"), "plain number"),
        (script("DYN_HTTP_HOST=0.0.0.0 python3 -m dynamo.frontend"), "hard-codes where"),
        (with_pod(PLAIN, hostNetwork=True), "node's network"),
        (with_pod(PLAIN, {"name": "guard"}), "container named"),
        (with_pod(PLAIN, {"name": "a", "ports": [{"containerPort": 8002}]}), "declares port 8002"),
        (
            with_pod(PLAIN, {"name": "a", "ports": [{"name": "http", "containerPort": 81}]}),
            "`http`",
        ),
        (with_pod(container(["sleep", "inf"]), PLAIN | {"name": "a"}), "hard-codes where"),
    ],
)
def test_a_frontend_that_the_guard_could_break_stays_as_it_is(written, why):
    blueprint = blueprint_of(written)
    (finding,) = unguarded([blueprint])
    assert why in finding.message
    assert containers_of(blueprint) == containers_of(replace(blueprint, guard=None))


def test_sizes_reach_the_guard_and_replace_the_pods():
    plain = blueprint_of(frontend(env={"DYN_METADATA_HEADER": "X-Mine-"}))
    sized, denser = (
        replace(plain, sizing=Sizing((SizeBucket(0, 9), SizeBucket(10, 1)), n)) for n in (4, 3)
    )

    assert "policy-class" not in configuration_of(plain)
    assert "x-mine-policy-class tokens-0 if { var(txn.bytes) -m int lt 40 }" in configuration_of(
        sized
    )
    assert len({each.spec for each in (plain, sized, denser)}) == 3


def test_a_dgds_own_overload_code_is_a_refusal_and_its_text_gets_into_no_rule():
    own = {"DYN_HTTP_OVERLOAD_STATUS_CODE": "420", "DYN_METADATA_HEADER": "a\nbind :1"}
    text = configuration_of(
        replace(blueprint_of(frontend(env=own)), sizing=Sizing([SizeBucket(0, 1)], 4))
    )
    assert "{ status 420 429 503 529 }" in text
    assert "bind :1" not in text


def test_the_guard_has_the_limits_that_a_quota_may_demand():
    limited = with_pod(PLAIN | {"resources": {"limits": {"memory": "4Gi", "nvidia.com/gpu": 1}}})
    assert containers_of(blueprint_of(limited))[-1]["resources"]["limits"].keys() == {"memory"}
    assert "limits" not in containers_of(blueprint_of(frontend()))[-1]["resources"]
