"""A plain DGD and a policy with only an objective, on real Dynamo."""

import re

import pytest

from e2e.demo import live
from e2e.harness import load
from e2e.harness.manual import follow

pytestmark = pytest.mark.usefixtures("operator")


def test_an_objective_is_met_through_a_burst_by_the_same_worker(cluster, kube, capsys):
    without, with_live = (result["phases"][1] for result in live.on_cluster(cluster, kube))

    assert with_live["refused"] > 0
    assert with_live["met"] > 2 * without["met"]
    assert with_live["met"] > with_live["late"]
    shown = capsys.readouterr().out
    assert "restarts the pods of frontend" in shown
    assert "Live: Shedding" in shown


def test_the_quickstart_ends_in_answers_and_refusals(cluster, kube):
    follow(kube, "quickstart.md", "kubectl apply")
    with cluster.expose(kube.namespace, "chat-frontend") as url:
        load.wait_until_serving(url)
        shown = follow(kube, "quickstart.md", "curl", URL=url)

    assert re.findall(r"^ *\d+ (\d{3})$", shown, re.MULTILINE) == ["200", "529"], shown
    assert "Live: " in shown
