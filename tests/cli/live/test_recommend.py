"""`recommend` with a Prometheus of its own heeds what the operator knows of the pods."""

import asyncio
import json
from argparse import Namespace
from unittest.mock import AsyncMock

import pytest

from dgd_admission.admission.objectives import Objective
from dgd_admission.cli import cluster
from dgd_admission.cli.live import recommend
from dgd_admission.cli.main import main
from dgd_admission.clients.kube.kinds import DGD, POD, POLICY
from dgd_admission.controller.reconcile.serialise import graph_status
from dgd_admission.controller.tuner import evaluation
from dgd_admission.graph.read import read_graph
from dgd_admission.tuning.subject import GateLimits
from tests.controller.tuner.test_loop import graph, policy, result
from tests.support import dgds
from tests.support.tuning_world import World
from tests.tuning.test_subject import pod


@pytest.mark.parametrize(
    ("state", "reason", "code"),
    [
        (result(), "NothingToGain", 0),
        (result("NoSpareGPU"), "RolloutInProgress", 0),
        (result(in_force="False"), "NotTunable", 2),
    ],
)
def test_pods_that_do_not_run_their_limits_get_no_advice(monkeypatch, capsys, state, reason, code):
    summary = {"graphs": "1/1", "limits": ""}
    status = {"observedGeneration": 1, "conditions": [], "summary": summary}
    stored = {
        DGD: [graph()],
        POLICY: [policy() | {"status": status | {"graphs": [graph_status(state).to_json()]}}],
        POD: [pod("frontend"), pod("worker")],
    }
    api = AsyncMock()
    api.list.side_effect = lambda kind, *_, **__: list(stored.get(kind, ()))
    monkeypatch.setattr(cluster, "with_cluster", lambda _, work: asyncio.run(work(api, "default")))
    low_load = World(rate=5).run(GateLimits(64, 0))[1]
    monkeypatch.setattr(evaluation, "observe", AsyncMock(return_value=low_load))

    assert main(["recommend", "-ojson", "--prometheus-url=http://127.0.0.1:1"]) == code
    assert json.loads(capsys.readouterr().out)["graphs"][0]["reason"] == reason


@pytest.mark.parametrize(("ttft", "expected"), [(None, 3), ("9s", 9)])
def test_under_live_the_advice_is_for_the_model_and_the_strictest_class(ttft, expected):
    classes = [{"name": "chat", "frontends": ["frontend"], "itl": "50ms"}]
    tuning = {"mode": "Live", "classes": classes, "models": {dgds.MODEL: {"ttft": "3s"}}}
    subject = read_graph(dgds.dgd("chat", dgds.frontend(), dgds.mocker("aggregated")))

    found = recommend._with_objective(
        subject, dgds.policy("chat", tuning=tuning), Namespace(ttft=ttft, itl=None)
    )

    assert Objective.stated_in(found.live) == Objective(expected, 0.05)
