"""The real client and kubeconfig loader, against servers on loopback."""

import asyncio
import json
import os
import ssl
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from dgd_admission.api.meta import timestamp
from dgd_admission.clients.kube import connection
from dgd_admission.clients.kube.api import connect
from dgd_admission.clients.kube.errors import ApiError, NotLeaderError
from dgd_admission.clients.kube.kinds import POD

EXEC_VERSION = "client.authentication.k8s.io/v1"
BUSY = {"status": 429, "headers": {"Retry-After": "0"}}


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def server():
    """It gives its `answers` first. Then it refuses all tokens but `token`, where that is set."""
    state = SimpleNamespace(requests=[], bodies=[], answers=[], token=None)

    async def answer(request):
        state.requests.append(request)
        state.bodies.append(await request.read())
        if state.answers:
            return web.json_response({"message": "not now"}, **state.answers.pop(0))
        if state.token and request.headers.get("Authorization") != f"Bearer {state.token}":
            return web.json_response({"message": "Unauthorized"}, status=401)
        return web.json_response({"metadata": {}})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with TestServer(app) as running:
        state.url = str(running.make_url(""))
        yield state


@pytest.fixture
def kubeconfig(tmp_path, server):
    def write(user, url=None, current="mine"):
        users = {"mine": user, "other": {"token": "of-another-user"}}
        content = {
            "current-context": current,
            "clusters": [{"name": "it", "cluster": {"server": url or server.url}}],
            "users": [{"name": name, "user": entry} for name, entry in users.items()],
            "contexts": [{"name": n, "context": {"cluster": "it", "user": n}} for n in users],
        }
        (tmp_path / "config").write_text(json.dumps(content))
        return str(tmp_path / "config")

    return write


@pytest.fixture
def plugin(tmp_path):
    """`user` runs a plugin that prints what was last `issue`d, and `runs` counts how often."""
    output, runs = tmp_path / "credential", tmp_path / "runs"

    def issue(token, seconds=3600):
        expires = timestamp(datetime.now(UTC) + timedelta(seconds=seconds))
        status = {"token": token, "expirationTimestamp": expires}
        output.write_text(
            json.dumps({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status})
        )

    script = ["-c", 'echo >>"$1"; cat "$0"', str(output), str(runs)]
    user = {"exec": {"apiVersion": EXEC_VERSION, "command": "sh", "args": script}}
    return SimpleNamespace(user=user, issue=issue, runs=lambda: len(runs.read_text()))


def get(api):
    return api.get(POD, "here", "pod")


def tokens(server):
    return [each.headers["Authorization"].removeprefix("Bearer ") for each in server.requests]


async def test_an_expiring_token_is_renewed_before_it_is_sent(server, kubeconfig, plugin):
    plugin.issue("first", seconds=1)
    async with connect(kubeconfig(plugin.user)) as api:
        plugin.issue("second")
        await asyncio.gather(*(get(api) for _ in range(3)))
        await get(api)
    assert (tokens(server), plugin.runs()) == (["second"] * 4, 2)


async def test_a_refused_token_is_renewed_and_the_request_repeated(server, kubeconfig, plugin):
    plugin.issue("first")
    async with connect(kubeconfig(plugin.user)) as api:
        plugin.issue("second")
        server.token = "second"
        await api.patch(POD, "here", "pod", {"spec": {}})
    assert tokens(server) == ["first", "second"]
    assert server.bodies == [b'{"spec":{}}'] * 2


@pytest.mark.parametrize(
    "meanwhile",
    [
        {"user": {"token": "first"}},
        {"user": {"token": "first"}, "current": "other"},
        {"user": {"token": "for-another-cluster"}, "url": "http://other.invalid"},
        {"user": {"tokenFile": "missing"}},
    ],
    ids=["nothing", "another context", "another cluster", "a broken file"],
)
async def test_a_401_is_raised_if_the_token_cannot_be_renewed(server, kubeconfig, meanwhile):
    server.token = "second"
    async with connect(kubeconfig({"token": "first"})) as api:
        kubeconfig(**meanwhile)
        with pytest.raises(ApiError, match="Unauthorized"):
            await get(api)
    assert tokens(server) == ["first"]


@pytest.mark.parametrize(
    ("answers", "requests", "fails"),
    [
        ([BUSY, BUSY | {"status": 503}], 3, False),
        ([BUSY] * 20, 11, True),
        ([{"status": 429}], 1, True),
        ([BUSY | {"status": 403}], 1, True),
    ],
)
async def test_a_request_is_retried_after_retry_after(server, kubeconfig, answers, requests, fails):
    server.answers += answers
    async with connect(kubeconfig({})) as api:
        [result] = await asyncio.gather(get(api), return_exceptions=True)
    assert (len(server.requests), isinstance(result, ApiError)) == (requests, fails)


async def test_a_write_is_not_repeated_once_the_lease_is_lost(server, kubeconfig):
    server.answers.append(BUSY)
    async with connect(kubeconfig({})) as api:
        api.may_write = lambda: not server.requests
        with pytest.raises(NotLeaderError):
            await api.delete(POD, "here", "pod")
    assert len(server.requests) == 1


async def test_a_delete_states_its_preconditions(server, kubeconfig):
    async with connect(kubeconfig({})) as api:
        await api.delete(POD, "here", "pod", uid="u", resource_version="7")
    assert json.loads(server.bodies[0])["preconditions"] == {"uid": "u", "resourceVersion": "7"}


async def test_requests_are_made_as_the_user_whom_the_kubeconfig_names(server, kubeconfig):
    user = {"as": "jo", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.io/y": ["z"]}}
    async with connect(kubeconfig(user)) as api:
        await get(api)
    sent = server.requests[0].headers.items()
    assert [(name[12:], value) for name, value in sent if name.startswith("Impersonate-")] == [
        ("User", "jo"),
        ("Uid", "7"),
        ("Group", "a"),
        ("Group", "b"),
        ("Extra-x.io%2Fy", "z"),
    ]


async def test_the_environments_proxy_is_used_and_its_password_never_shown(kubeconfig, monkeypatch):
    asked = []

    async def refuse(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1") as proxy:
        port = proxy.sockets[0].getsockname()[1]
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter2@127.0.0.1:{port}")
        async with connect(kubeconfig({}, "https://cluster.invalid:6443")) as api:
            with pytest.raises(ApiError, match=r"the proxy answered 407 Who$"):
                await get(api)
    assert asked[0].startswith(b"CONNECT cluster.invalid:6443 ")
    assert b"Proxy-Authorization: Basic" in asked[0]


@pytest.mark.parametrize(
    ("url", "proxied"),
    [
        ("https://cluster.invalid", True),
        ("https://198.51.100.1:6443", True),
        ("http://cluster.invalid", False),
        ("https://192.0.2.7:6443", False),
        ("https://api.inside.invalid", False),
        ("https://localhost:6443", False),
        ("https://127.0.0.1:6443", False),
        ("https://[::1]:6443", False),
    ],
)
def test_which_servers_are_behind_the_proxy(monkeypatch, url, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", ".inside.invalid,192.0.2.0/24")
    assert connection.proxy_for(url) == ("http://127.0.0.1:3128" if proxied else None)


async def test_certificates_are_verified_but_not_by_the_strict_rules(kubeconfig, monkeypatch):
    made, default = [], ssl.create_default_context

    def as_in_python_3_13(**options):
        made.append(default(**options))
        made[-1].verify_flags |= ssl.VERIFY_X509_STRICT
        return made[-1]

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    async with connect(kubeconfig({})):
        [context] = made
    assert not context.verify_flags & ssl.VERIFY_X509_STRICT
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)


async def test_a_kubeconfig_that_is_not_yaml_gets_a_message(tmp_path):
    (tmp_path / "config").write_text("users: [")
    with pytest.raises(ApiError, match="set KUBECONFIG"):
        async with connect(str(tmp_path / "config")):
            pass
