"""A running frontend gets the guard, or another one, only when it is replaced anyway."""

from dataclasses import replace

import pytest

from dgd_admission.clients.kube.kinds import POLICY, SERVICE
from dgd_admission.standalone.guard_image import GuardImage
from tests.support.dgds import dgd, frontend, mocker, policy
from tests.support.fake.graphs import pod_names

OURS, ANOTHER = GuardImage(), GuardImage("example.com/haproxy:9")


def chat(*args):
    return dgd("chat", frontend("--http-port", "8000", *args), mocker("aggregated"))


def run_with(cluster, guard):
    cluster.settings = replace(cluster.settings, guard=guard)
    cluster.restart_operator()
    cluster.settle()


def guards(cluster):
    (pod,) = cluster.pods("chat", "frontend")
    return [each["image"] for each in pod["spec"]["containers"][1:]]


@pytest.mark.parametrize(("old", "new"), [(None, OURS), (OURS, ANOTHER), (OURS, None)])
def test_the_charts_values_wait_for_a_rollout_and_are_never_named_as_its_cause(
    standalone, old, new
):
    run_with(standalone, old)
    standalone.apply(chat())
    standalone.settle()
    pods, service = pod_names(standalone), standalone.get(SERVICE, "chat-frontend")

    run_with(standalone, new)
    assert pod_names(standalone) == pods
    assert guards(standalone) == ([old.name] if old else [])

    warning = " ".join(standalone.apply(chat("--router-mode", "random")))
    standalone.settle()
    assert "--router-mode random" in warning
    assert not any(word in warning for word in ("guard", "18000", "DYN_"))
    assert guards(standalone) == ([new.name] if new else [])
    assert standalone.get(SERVICE, "chat-frontend")["spec"] == service["spec"]


def test_a_frontend_that_goes_without_is_reported_at_apply_and_in_the_status(standalone):
    standalone.apply(policy("chat", aggregated={"requestLimit": 4}))
    assert "[unguarded-frontend]" in str(standalone.apply(chat("--tls-cert-path", "/a")))
    standalone.settle()
    (graph,) = standalone.get(POLICY, "chat")["status"]["graphs"]
    assert "[unguarded-frontend]" in str(graph["findings"])
    assert guards(standalone) == []
