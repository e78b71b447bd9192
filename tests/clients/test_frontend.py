import ssl
from unittest.mock import AsyncMock

import pytest
import trustme
from aiohttp import web

from dgd_admission.clients.frontend import (
    FrontendClient,
    FrontendError,
    known_workers,
    root_url,
)
from dgd_admission.clients.metrics_page import parse_metrics
from dgd_admission.shedding.reading import MetricSeries
from tests.support.frontend import MockFrontend


@pytest.fixture
async def mock():
    made = await MockFrontend(models=("m", "other")).listen()
    yield made
    await made.close()


def answering(mock, **replies):
    async def answer(method, path, body):
        return replies[path[1:]]()

    mock.answer = answer


def test_labels_are_read_as_prometheus_reads_them():
    page = (
        b'dynamo_frontend_queued_requests{model="a \\"b\\", c} 7"} 3\n'
        b'dynamo_frontend_queued_requests{model="n"} NaN\n'
        b'dynamo_frontend_other{model="m"} 1\n'
    )
    assert parse_metrics(page, ("queued",)) == [
        MetricSeries("queued_requests", {"model": 'a "b", c} 7'}, 3)
    ]


async def test_workers_come_from_the_routers_table(mock):
    assert await known_workers(mock.url.host, mock.url.port) == {0, 1}


async def test_a_frontend_with_tls_is_reached_by_an_address_that_its_certificate_lacks():
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("chat.example").configure_cert(context)
    mock = await MockFrontend().listen(tls=context)
    try:
        assert await known_workers(mock.url.host, mock.url.port, tls=True) == {0}
    finally:
        await mock.close()


async def test_an_older_frontend_names_its_workers_in_its_health(mock):
    health = {"instances": [{"instance_id": 2**63 + 1}]}
    answering(mock, metrics=web.Response, health=lambda: web.json_response(health))
    assert await known_workers(mock.url.host, mock.url.port) == {2**63 + 1}


@pytest.mark.parametrize(
    "reply",
    [
        lambda: web.Response(body=b"dynamo_frontend_queued_requests{model= many"),
        lambda: web.Response(body=b"dynamo_frontend_queued_requests\xff 1"),
        lambda: web.Response(status=302, headers={"Location": "/elsewhere"}),
        lambda: web.Response(status=500),
    ],
)
async def test_an_unusable_reply_raises_a_frontend_error(mock, reply):
    answering(mock, metrics=reply, busy_threshold=reply)
    async with FrontendClient() as client:
        with pytest.raises(FrontendError):
            await client.metrics(mock.url, ("queued",))
        with pytest.raises(FrontendError):
            await client.thresholds(mock.url)


async def test_outside_the_cluster_no_pod_address_is_dialled(monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    async with FrontendClient() as client:
        monkeypatch.setattr(client._session, "_request", lambda *_, **__: pytest.fail("dialled"))
        with pytest.raises(FrontendError, match="outside the cluster"):
            await client.thresholds(root_url("192.0.2.1", 8000))


@pytest.mark.parametrize(("gated", "running"), [(3, 3), (0, 5)], ids=["a gate", "no limit"])
async def test_a_worker_reports_how_many_requests_it_runs(monkeypatch, gated, running):
    page = (
        f"dynamo_backend_admission_engine_request_count {gated}\n"
        'dynamo_component_inflight_requests{dynamo_endpoint="generate"} 5\n'
        'dynamo_component_inflight_requests{dynamo_endpoint="load_metrics"} 1\n'
    )
    monkeypatch.setattr(FrontendClient, "_request", AsyncMock(return_value=page.encode()))
    assert await FrontendClient().running(root_url("127.0.0.1", 9090)) == running
