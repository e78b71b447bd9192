"""A token budget on its way to the pods, into the status and back out, in both modes."""

import argparse

import pytest

from dgd_admission.api.meta import Key, condition_of
from dgd_admission.cli.live.undo import undo_last_change
from dgd_admission.clients.kube.kinds import DGD, POLICY
from tests.support import dgds
from tests.support.fake.cluster import ADMIN, NAMESPACE
from tests.support.fake.dynamo import flag, gate_limits
from tests.support.fake.graphs import graph, limiting, request_limits
from tests.support.fake.session import Session

BUDGET, FLAG = "maxNumBatchedTokens", "--max-num-batched-tokens"


def change(cluster, *manifests):
    cluster.apply(*manifests)
    cluster.settle()


def giving(**limits):
    return dgds.policy("chat", defaults=limits)


def containers(cluster):
    return [pod["spec"]["containers"][0] for pod in cluster.pods("chat", "aggregated")]


def status(cluster):
    return cluster.get(POLICY, "chat")["status"]


def pool(cluster):
    return status(cluster)["graphs"][0]["pools"][0]


def values(cluster):
    return {name: limit.get("value") for name, limit in pool(cluster)["limits"].items()}


def undo(cluster):
    args = argparse.Namespace(yes=True, dry_run=False)
    cluster.clock.run(
        undo_last_change(Session(cluster.server, ADMIN).api(), Key(NAMESPACE, "chat"), args)
    )
    cluster.settle()


def test_a_budget_alone_reaches_the_pods_and_protects_nothing(either):
    change(either, giving(maxNumBatchedTokens=1024), graph())

    assert [(flag(main, FLAG), gate_limits(main)) for main in containers(either)] == [
        ("1024", {})
    ] * 2
    assert pool(either)["limits"][BUDGET] == {"value": 1024, "origin": "policy"}
    assert (pool(either)["protected"], pool(either)["inForce"]["status"]) == (False, "True")
    assert condition_of(either.get(POLICY, "chat"), "Ready")["status"] == "True"


def test_a_change_of_the_budget_is_announced_with_its_values(either):
    change(either, giving(maxNumBatchedTokens=2048), graph())
    warnings = str(either.apply(giving(maxNumBatchedTokens=1024)))
    assert "restarts the pods of aggregated" in warnings
    assert "2048 -> 1024" in warnings
    assert "loses" not in warnings


@pytest.mark.parametrize("before", [{}, {BUDGET: 1024}])
def test_a_pool_that_is_left_with_only_a_budget_is_said_to_lose_its_limits(either, before):
    change(either, giving(requestLimit=4, **before), graph())
    warnings = str(either.apply(giving(maxNumBatchedTokens=1024)))
    assert "aggregated loses its limits (requestLimit 4" in warnings


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({BUDGET: 2048}, {BUDGET: 1024}),
        ({"requestLimit": 4}, {"requestLimit": 4, BUDGET: 1024}),
        ({BUDGET: 1024}, {"requestLimit": 4, BUDGET: 1024}),
        ({"requestLimit": "auto", BUDGET: 1024}, {BUDGET: 1024}),
    ],
)
def test_undo_brings_back_the_budget_and_the_gate(either, before, after):
    change(either, giving(**before), graph())
    had = values(either)
    change(either, giving(**after))
    assert values(either) != had
    assert status(either)["history"][0]["cause"] == "Policy"
    undo(either)
    assert values(either) == had


def without_budget(value):
    """The status is from a release that did not know the token budget."""
    if isinstance(value, dict):
        return {key: without_budget(inner) for key, inner in value.items() if key != BUDGET}
    return [without_budget(item) for item in value] if isinstance(value, list) else value


def test_an_upgrade_that_first_reads_a_dgds_budget_is_no_change_to_undo(either):
    change(either, limiting(4), graph("chat", FLAG, "512"))
    change(either, limiting(8))
    pods = either.pods("chat")
    either.stop_operator(True)
    for kind in (POLICY, DGD):
        stored = either.get(kind, "chat")
        either.store.set_status(ADMIN, stored, without_budget(stored.get("status", {})))
    assert BUDGET not in pool(either)["limits"]
    either.start_operator()
    either.settle()

    assert pool(either)["limits"][BUDGET] == {"value": 512, "origin": "manifest"}
    assert [entry["cause"] for entry in status(either)["history"]] == ["Policy"]
    assert either.pods("chat") == pods
    undo(either)
    assert request_limits(either) == [4, 4]
