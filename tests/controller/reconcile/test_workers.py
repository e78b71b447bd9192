"""A report is only evidence: failing to get or keep one must not delay the graph's reconcile."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from dgd_admission.api.meta import Key
from dgd_admission.api.names import DYNAMO_COMPONENT_LABEL, DYNAMO_GRAPH_LABEL
from dgd_admission.clients.kube.api import ApiError
from dgd_admission.clients.kube.kinds import DGD, POD
from dgd_admission.controller.app import MODES
from dgd_admission.controller.cache.store import Cache
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile import workers
from dgd_admission.controller.runtime.settings import Settings
from dgd_admission.graph.read import read_graph
from tests.support.builders import dgd, worker

PODS = 40


@pytest.fixture
def ctx():
    ctx = Context(AsyncMock(), Cache(), Settings(), MODES["companion"], Mock(), Mock())
    metadata = {"namespace": "default", "name": "chat", "uid": "u", "resourceVersion": "1"}
    ctx.cache.put(DGD, dgd(worker()) | {"metadata": metadata})
    ctx.api.get.return_value = {"spec": {"data": {"endpoints": {"a": {"instance_id": 1}}}}}
    ctx.api.log.return_value = "Backend admission gate created engine_request_limit=4"
    status = {
        "conditions": [{"type": "Ready", "status": "True"}],
        "containerStatuses": [{"name": "main", "containerID": "c"}],
    }
    for number in range(PODS):
        pod = POD.new(Key("default", f"pod-{number}"), status=status)
        labels = {DYNAMO_GRAPH_LABEL: "chat", DYNAMO_COMPONENT_LABEL: "worker"}
        pod["metadata"] |= {"resourceVersion": "1", "labels": labels}
        ctx.cache.put(POD, pod)
    return ctx


async def gathered(ctx):
    found = await workers.gather_reports(ctx, Key("default", "chat"), read_graph(dgd(worker())))
    assert len(found.workers["worker"]) == PODS
    return [each.report for each in found.workers["worker"]], found.recheck


@pytest.mark.parametrize(
    ("flags", "asked"),
    [
        ("--tensor-parallel-size 16", PODS // 2),
        ("--data-parallel-size 4 --data-parallel-size-local 2 --data-parallel-hybrid-lb", PODS),
    ],
)
async def test_a_follower_is_asked_only_if_it_serves_ranks_of_its_own(ctx, flags, asked):
    key = Key("default", "chat")
    for number, pod in enumerate(ctx.cache.of_graph(POD, key)):
        index = {"leaderworkerset.sigs.k8s.io/worker-index": str(number % 2)}
        metadata = {"resourceVersion": "2", "labels": pod["metadata"]["labels"] | index}
        ctx.cache.put(POD, pod | {"metadata": pod["metadata"] | metadata})
    graph = read_graph(dgd(worker(flags) | {"multinode": {"nodeCount": 2}}))
    assert len((await workers.gather_reports(ctx, key, graph)).workers["worker"]) == asked


@pytest.mark.parametrize("status", [403, 500])
async def test_a_report_counts_even_if_another_webhook_refuses_to_store_it(ctx, status):
    ctx.api.patch.side_effect = ApiError(status, "denied")
    found, _ = await gathered(ctx)
    assert all(report.gate and report.registration for report in found)


@pytest.mark.parametrize("call", ["log", "patch"])
async def test_requests_that_time_out_do_not_use_up_the_reconcile(ctx, monkeypatch, call):
    async def silent(*_, **__):
        await asyncio.sleep(0.2)
        raise ApiError(0, "no answer")

    monkeypatch.setattr(workers, "_READING_SECONDS", 0.1, raising=False)
    getattr(ctx.api, call).side_effect = silent

    found, recheck = await gathered(ctx)

    assert ctx.api.log.await_count < PODS / 2
    assert all(report.registration and (report.gate or report.unread) for report in found)
    assert recheck


async def test_a_ready_pod_under_failover_says_that_it_is_not_checked(ctx):
    for pod in ctx.cache.of_graph(POD, Key("default", "chat")):
        engines = [{"name": f"engine-{number}"} for number in range(2)]
        changed = {
            "metadata": pod["metadata"] | {"resourceVersion": "2"},
            "status": pod["status"] | {"containerStatuses": engines},
        }
        ctx.cache.put(POD, pod | changed)
    found, recheck = await gathered(ctx)
    assert all("failover" in report.unread for report in found)
    assert recheck is None
