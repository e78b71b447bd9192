"""A plain DGD and a policy with only an objective, on real Dynamo."""

import pytest

from e2e.demo import live

pytestmark = pytest.mark.usefixtures("operator")


def test_an_objective_is_held_through_a_burst_by_the_same_worker(cluster, kube, capsys):
    without, with_live = (result["phases"][1] for result in live.on_cluster(cluster, kube))

    assert with_live["refused"] > 0
    assert with_live["met"] > 2 * without["met"]
    assert with_live["met"] > with_live["late"]
    shown = capsys.readouterr().out
    assert "restarts the pods of frontend" in shown
    assert "Live: Shedding" in shown
