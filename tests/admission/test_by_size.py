"""Which form of the router's file a frontend takes, and when a file follows its inputs."""

import pytest

from dgd_admission.admission.findings import Finding
from dgd_admission.admission.router_file import MeasuredRate, RouterFile, sized_ttft
from dgd_admission.admission.rules.sizes import Form, forms_of
from dgd_admission.admission.sizes import policy_file, sizes_of
from dgd_admission.graph.read import read_graph
from tests.support.builders import dgd, frontend, plan_of, policy, rules_of, worker

LIVE = {"mode": "Live", "ttft": "1s"}


def form_of(component, guarded=None):
    forms = [form for _, form in forms_of(read_graph(dgd(component, worker())), guarded=guarded)]
    return next((form.message if isinstance(form, Finding) else form for form in forms), None)


@pytest.mark.parametrize(
    ("tag", "form"),
    [
        *((tag, Form.BUCKETS) for tag in ("1.5.1", "1.6.0.dev20261023", "v1.6.1-efa", "1.7.2")),
        *((tag, Form.BUCKETS) for tag in ("1.7.0.dev20261026", "1.7.0-dev20261026")),
        *((tag, Form.HEADER) for tag in ("1.8.0", "1.8.3")),
    ],
)
def test_the_form_follows_the_release(tag, form):
    assert form_of(frontend(tag=tag)) == form


@pytest.mark.parametrize(
    ("component", "cause"),
    [
        (frontend(tag="latest"), "not known which policy file"),
        (frontend(tag="1.7.0.dev20261101"), "not known which policy file"),
        (frontend(tag="1.8.0.dev20261201"), "not known which policy file"),
        (frontend(tag="1.9.0"), "newer than this operator"),
        (frontend(tag="1.4.2"), "needs Dynamo 1.5, and it runs 1.4.2"),
        (frontend(tag="1.8.0"), "A gateway can set that header"),
        (frontend("--router-mode kv --router-policy-config /a"), "--router-policy-config may"),
        (frontend("--router-queue-t 2"), "--router-queue-threshold may"),
        (frontend(env={"DYN_ROUTER_QUEUE_POLICY": "wspt"}), "DYN_ROUTER_QUEUE_POLICY may"),
        (frontend("--router-mode kv $(MORE)"), "may set up the router's queue"),
        (frontend("--router-mode kv", envFrom=[{"configMapRef": {"name": "x"}}]), "ConfigMap x"),
    ],
)
def test_a_frontend_without_a_file_gets_a_finding_with_the_cause(component, cause):
    assert cause in form_of(component, guarded=set())


def test_the_override_names_the_release_and_another_router_gets_no_file():
    assert form_of(frontend(tag="latest") | {"runtimeVersionOverride": "1.6.1"}) == Form.BUCKETS
    assert form_of(frontend("--router-mode round-robin")) is None


@pytest.mark.parametrize(
    ("tuning", "warned"),
    [
        (LIVE, True),
        (LIVE | {"bySize": False}, False),
        ({"mode": "Live", "itl": "1s"}, False),
        ({"mode": "Recommend", "ttft": "1s"}, False),
    ],
)
def test_offline_there_is_no_file_and_a_finding_only_where_one_is_wanted(tuning, warned):
    graph = dgd(frontend(tag="latest"), worker())
    assert ("live-without-sizes" in rules_of(graph, policy(tuning=tuning))) == warned
    assert not plan_of(dgd(frontend(), worker()), policy(tuning=tuning)).by_size.files


def test_an_endless_objective_gives_numbers_that_the_router_can_read():
    endless = policy(tuning=LIVE | {"ttft": f"{'9' * 30}h"})
    assert sized_ttft(endless, read_graph(dgd(frontend(), worker()))) == 86_400


@pytest.mark.parametrize(
    ("ttft", "rate", "serial", "expected"),
    [
        (1, 6200, 3, (1, 5000)),
        (1, 4100, 3, (1, 5000)),
        (1, 6300, 3, (1, 6300)),
        (1, 3900, 3, (1, 3900)),
        (1, 9000, 1, (1, 5000)),
        (2, 6200, 3, (2, 5000)),
        (2, 9000, 3, (2, 9000)),
    ],
)
def test_the_file_changes_with_the_objective_or_a_newer_rate_that_differs(
    ttft, rate, serial, expected
):
    held = RouterFile.of(1, MeasuredRate(prefill_rate=5000, serial=2), by_header=False)
    new = held.following(ttft, MeasuredRate(prefill_rate=rate, serial=serial), by_header=False)
    assert (new.ttft, new.rate.prefill_rate) == expected
    assert new.text == policy_file(sizes_of(*expected), by_header=False)


def test_the_header_form_needs_the_bytes_per_token_and_changes_with_them():
    held = RouterFile.of(1, MeasuredRate(prefill_rate=5000), by_header=False)
    assert held.following(1, None, by_header=True) is None

    new = held.following(
        1, MeasuredRate(prefill_rate=5000, bytes_per_token=4, serial=1), by_header=True
    )
    assert new.text == policy_file(sizes_of(1, 5000), by_header=True)
    assert new.header_sizes == tuple(size.min_tokens for size in sizes_of(1, 5000))

    wordier = MeasuredRate(prefill_rate=5000, bytes_per_token=7, serial=2)
    assert new.following(1, wordier, by_header=True).rate == wordier
    assert held.following(1, wordier, by_header=False) is held
