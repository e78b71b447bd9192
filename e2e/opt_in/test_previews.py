"""Under overload, neither a team's preview nor a mistyped selector takes the fleet's Live away."""

import contextlib

import pytest

from e2e.harness import graphs, load
from e2e.harness.fleet import NAME, fleet, limits, worker
from e2e.harness.manual import follow
from e2e.harness.thresholds import admin_api, thresholds_at, watching
from e2e.host.wait import wait_until

CLUSTER_POLICY = "clusterdynamoadmissionpolicy"
SIZES = ("--block-size", "16", "--num-gpu-blocks-override", "1280", "--speedup-ratio", "0.25")
OBJECTIVE = {"ttft": "1s", "itl": "100ms", "bySize": False}


def of_the_fleet(kube, namespace=None, **spec):
    selector = {"matchLabels": {"kubernetes.io/metadata.name": namespace or kube.namespace}}
    settings = {"defaults": limits(64), "tuning": OBJECTIVE}
    target = {"namespaceSelector": selector}
    return graphs.cluster_policy(kube.namespace, target=target, **settings, **spec)


@pytest.fixture(scope="module")
def chat(cluster, operator, module_kube):
    kube = module_kube
    kube.apply(of_the_fleet(kube))
    try:
        with fleet(cluster, kube) as running:
            running.apply(graphs.frontend(), worker("aggregated", *SIZES, name="worker"))
            graphs.wait_for_condition(kube, graphs.DGD, NAME, "InForce")
            load.wait_until_serving(running.url)
            yield running
    finally:
        kube.delete(CLUSTER_POLICY, kube.namespace)


@pytest.fixture(scope="module")
def overload(cluster, chat):
    (frontend,) = chat.kube.ready_pods(graphs.selector(NAME, "frontend"))
    with (
        admin_api(cluster, frontend) as admin,
        load.Traffic(chat.url, 50, pause=2, tokens=48, prompt_tokens=256) as traffic,
    ):
        wait_until(lambda: traffic.tally.rejected and thresholds_at(admin).can_refuse, "Live")
        yield admin, traffic


@contextlib.contextmanager
def protected_throughout(chat, overload):
    (admin, traffic), pods = overload, chat.pods()
    with watching(admin) as seen:
        yield
        traffic.wait_for_answers(60)
    print(f"{len(seen)} looks at the thresholds; {traffic.tally!r}")
    assert seen
    assert all(each.can_refuse for each in seen)
    assert chat.pods() == pods
    assert not traffic.tally.lost, traffic.tally


def test_a_teams_preview_changes_nothing(chat, overload):
    preview = graphs.policy(NAME, mode="Audit", defaults=limits(4), tuning={"itl": "30ms"})
    with protected_throughout(chat, overload):
        warnings = chat.kube.apply(preview)
        graphs.wait_for_condition(chat.kube, graphs.POLICY, NAME, reason="Audited")
    assert "restarts" not in warnings
    chat.kube.delete(graphs.POLICY, NAME)


def test_a_mistyped_selector_that_is_suspended_at_once_changes_nothing(chat, overload):
    kube = chat.kube
    with protected_throughout(chat, overload):
        warnings = kube.apply(of_the_fleet(kube, "prodution"))
        kube.apply(of_the_fleet(kube, "prodution", suspend=True))
    assert "worker loses its limits" in warnings
    assert "Live stops enforcing its objective" in warnings
    kube.apply(of_the_fleet(kube, suspend=False))


def test_the_incident_pages_command_stops_the_refusals_and_restarts_nothing(chat, overload):
    (admin, traffic), pods = overload, chat.pods()
    chat.kube.apply(graphs.policy(NAME))
    follow(chat.kube, "incident.md", '"suspend": true, "tuning"')
    wait_until(lambda: not thresholds_at(admin).can_refuse, "the thresholds to go", timeout=10)
    traffic.wait_for_answers(60)
    assert chat.pods() == pods
