"""The webhooks over HTTP, with a filled cache and an API server that is down."""

import asyncio
import copy
import random
from pathlib import Path

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from kubernetes.aio.client import Configuration
from prometheus_client import REGISTRY

from dgd_admission.api.meta import Key
from dgd_admission.api.names import DGD_KIND, INJECTED_ANNOTATION, TUNED_ANNOTATION
from dgd_admission.clients.kube.api import Api
from dgd_admission.clients.kube.connection import Connection
from dgd_admission.clients.kube.kinds import DGD, POLICY
from dgd_admission.controller.app import MODES
from dgd_admission.controller.cache.store import Cache
from dgd_admission.controller.context import Context
from dgd_admission.controller.runtime.settings import OperatingMode, Settings
from dgd_admission.controller.webhooks import preview
from dgd_admission.controller.webhooks import review as protocol

MANIFESTS = Path(__file__).parents[3] / "manifests"
EXAMPLES = [
    document
    for path in sorted(MANIFESTS.glob("*/*.yaml"))
    for document in yaml.load_all(path.read_text(), yaml.CSafeLoader)
    if document and document.get("kind") == DGD_KIND
]
SERVICES = {
    "Frontend": {"componentType": "frontend", "envs": [{"name": "A", "value": "1"}]},
    "decode": {
        "componentType": "worker",
        "resources": {"limits": {"gpu": "1"}},
        "volumeMounts": [{"name": "models", "mountPoint": "/models"}],
        "extraPodSpec": {
            "mainContainer": {
                "command": ["sh", "-c"],
                "args": ["python3 -m dynamo.vllm --model m --max-num-seqs 128"],
            }
        },
    },
}
SPECS = [*(dgd["spec"] for dgd in EXAMPLES), {"services": SERVICES, "pvcs": [{"name": "models"}]}]
JUNK = (None, True, -1, 2**63 - 1, 1.5, "", "\x00\n\x1b[2J", "${", "9" * 5000, [], {}, [None], [[]])
POLICY_SPEC = {"target": {"selector": {}}, "defaults": {"maxNumActiveSeqs": 16}}


def stored(kind, spec, version=1, **metadata):
    obj = kind.new(Key("team", "chat"), spec=spec)
    obj["metadata"] |= {"uid": "1", "resourceVersion": str(version), "generation": 1, **metadata}
    return obj


def scrambled(rng, spec):
    """A copy with a few values replaced by junk, or by another part of it."""
    spec = copy.deepcopy(spec)
    for _ in range(rng.randint(1, 3)):
        slots, pending = [], [spec]
        for node in pending:
            for key in node if isinstance(node, dict) else range(len(node)):
                slots.append((node, key))
                if isinstance(node[key], dict | list):
                    pending.append(node[key])
        node, key = rng.choice(slots)
        node[key] = copy.deepcopy(rng.choice(JUNK if rng.random() < 0.8 else pending))
    return spec


@pytest.fixture
async def ctx():
    async def unavailable(_):
        raise web.HTTPServiceUnavailable

    app = web.Application()
    app.router.add_get("/{path:.*}", unavailable)
    async with TestServer(app) as server:
        connection = Connection(Configuration(str(server.make_url(""))))
        async with connection.session() as session:
            cache = Cache()
            cache.put(POLICY, stored(POLICY, POLICY_SPEC))
            api, ignore = Api(session, connection), lambda key: None
            yield Context(api, cache, Settings(), MODES["standalone"], ignore, ignore)


@pytest.fixture
def synced():
    event = asyncio.Event()
    event.set()
    return event


@pytest.fixture
async def client(ctx, synced):
    async with TestClient(TestServer(protocol.Webhooks(ctx, synced, ctx.api).app())) as client:
        yield client


async def review(client, new, old=None, path="/validate"):
    request = {
        "uid": "42",
        "kind": {"kind": (new or old)["kind"]},
        "namespace": "team",
        "operation": "CREATE" if old is None else "UPDATE" if new else "DELETE",
        "object": new,
        "oldObject": old,
    }
    response = await client.post(path, json={"request": request})
    response.raise_for_status()
    return (await response.json())["response"]


def crashes():
    labels = ({"webhook": name, "result": "error"} for name in ("validate", "mutate"))
    return sum(REGISTRY.get_sample_value("dgd_admission_reviews_total", at) or 0 for at in labels)


@pytest.mark.parametrize("mode", OperatingMode)
async def test_no_scrambled_graph_or_policy_crashes_a_webhook(ctx, client, mode):
    ctx.mode, rng, before, answers = MODES[mode], random.Random(7), crashes(), set()
    for version in range(2, 200):
        spec = rng.choice(SPECS)
        text = rng.choice(("{}", "[", '{"decode": {"requestLimit": -1, "env": 3}}'))
        annotations = {rng.choice((INJECTED_ANNOTATION, TUNED_ANNOTATION)): text}
        dgd = stored(DGD, scrambled(rng, spec), version, annotations=annotations)
        old = rng.choice((None, stored(DGD, spec), stored(DGD, scrambled(rng, spec))))
        ctx.cache.put(DGD, dgd)
        policy = stored(POLICY, rng.choice((POLICY_SPEC, scrambled(rng, POLICY_SPEC))))
        responses = [await review(client, dgd, old), await review(client, policy)]
        if mode == OperatingMode.COMPANION:
            responses.append(await review(client, dgd, old, "/mutate"))
        assert crashes() == before, (dgd, old, policy)
        assert all(line.isprintable() for each in responses for line in each.get("warnings", ()))
        answers.add(responses[0]["allowed"])
    assert answers == {True, False}


async def test_scaling_alone_repeats_no_warning_and_hides_no_edit(client):
    def graph(replicas, cap):
        decode = copy.deepcopy(SERVICES["decode"]) | {"replicas": replicas}
        decode["extraPodSpec"]["mainContainer"]["args"][0] += f" --max-num-active-seqs {cap}"
        return stored(DGD, {"services": {"decode": decode}})

    assert (await review(client, graph(1, 8), graph(1, 8)))["warnings"]
    assert await review(client, graph(2, 8), graph(1, 8)) == {"uid": "42", "allowed": True}
    assert not (await review(client, graph(2, 129), graph(1, 8)))["allowed"]


async def test_a_bug_in_the_reader_allows_with_a_warning_and_is_counted(client, monkeypatch):
    monkeypatch.setattr(preview, "read_stored", lambda dgd: 1 / 0)
    before = crashes()
    response = await review(client, stored(DGD, SPECS[0]))
    assert response["allowed"]
    assert "failed to check" in response["warnings"][0]
    assert crashes() == before + 1


async def test_a_policy_is_checked_against_the_cache_while_the_server_is_busy(ctx, client):
    ctx.cache.put(DGD, stored(DGD, {"services": SERVICES}))
    spec = {"target": {"name": "chat"}, "defaults": {"maxNumActiveSeqs": 129}}
    response = await review(client, stored(POLICY, spec))
    assert "active-cap-above-capacity" in response["status"]["message"]


async def test_a_wildcard_in_a_selector_is_refused_unless_it_is_stored_already(ctx, client):
    spec = {"target": {"selector": {"matchLabels": {"team": "ml-*"}}}}
    response = await review(client, stored(POLICY, spec))
    assert "'ml-*' is not a valid label value" in response["status"]["message"]
    ctx.cache.put(POLICY, old := stored(POLICY, spec, 2))
    assert (await review(client, stored(POLICY, spec | {"mode": "Audit"}, 3), old))["allowed"]


async def test_nothing_is_answered_from_an_empty_cache(client, synced, monkeypatch):
    monkeypatch.setattr(protocol, "_SYNC_WAIT", 0)
    synced.clear()
    assert (await client.post("/validate", json={"request": {"uid": "42"}})).status == 503


@pytest.mark.parametrize(
    "body", [b"", b"[]", b"{}", b'{"request": 1}', pytest.param(b"[" * 100_000, id="deep")]
)
async def test_a_body_that_is_no_admission_review_is_a_bad_request(client, body):
    assert (await client.post("/validate", data=body)).status == 400


async def test_an_unknown_path_allows_nothing(client):
    assert (await client.post("/valdiate", json={"request": {"uid": "42"}})).status == 404
