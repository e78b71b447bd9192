"""The routes of manifests/classes on real Traefik, in front of real frontends.

The frontends have no guard, which would hide the admin routes whatever the gateway lets through.
"""

import contextlib
import http.client
import json
import time
from dataclasses import dataclass

import pytest
from yarl import URL

from e2e.demo import classes
from e2e.harness import graphs, load, metrics, spellings, traefik
from e2e.harness.manual import follow
from e2e.harness.release import Release
from e2e.host.wait import wait_until
from e2e.images import recipes

BY_HEADER, BY_HOST = "route-by-header.yaml", "route-by-host.yaml"
CHAT_HEADER, CHAT_HOST = {"x-traffic-class": "chat"}, {"Host": "chat.example.com"}
WAY_TO_CHAT = {BY_HEADER: ("shared", CHAT_HEADER), BY_HOST: ("trusted", CHAT_HOST)}
PROMPTS = {
    "/v1/completions": {"prompt": "Hello"},
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "Hello"}]},
}
OTHER_ROUTES = (*spellings.ROUTES, "metrics", "health", "live", "openapi.json", "docs")
THRESHOLD = json.dumps({"model": graphs.MODEL, "active_decode_blocks_threshold": 0.123}).encode()


@dataclass(frozen=True)
class Doors:
    listeners: dict[str, str]
    frontends: dict[str, str]
    """By class, and past the gateway."""

    def class_of(self, listener, headers, path="/v1/completions"):
        """The class whose frontend counts the request."""
        before = self._counts()
        with ask(self.listeners[listener], "POST", path, completion(path, 1), headers) as reply:
            assert reply.status == 200, reply.read()
            reply.read()
        (name,) = wait_until(
            lambda: [name for name, count in self._counts().items() if count > before[name]],
            "a frontend to count the request",
            timeout=30,
        )
        return name

    def _counts(self):
        pages = {name: read(url, "/metrics") for name, url in self.frontends.items()}
        counter = "dynamo_frontend_requests_total"
        return {name: metrics.total(page, counter) for name, page in pages.items()}


@contextlib.contextmanager
def ask(url, method, target, body=None, headers=None):
    """Sends the target as it is spelled, and follows no redirect."""
    connection = http.client.HTTPConnection(URL(url).host, URL(url).port, timeout=60)
    with contextlib.closing(connection):
        connection.request(
            method, target, body, {"Content-Type": "application/json", **(headers or {})}
        )
        yield connection.getresponse()


def read(url, path):
    with ask(url, "GET", path) as reply:
        assert reply.status == 200
        return reply.read().decode()


def completion(path, tokens):
    options = {"max_tokens": tokens, "ignore_eos": True, "stream": True}
    return json.dumps({"model": graphs.MODEL, **PROMPTS[path], **options})


@pytest.fixture(scope="module")
def doors(cluster, module_kube):
    kube = module_kube
    traefik.require_gateway_api(kube)
    Release(cluster).install(frontendGuard={"enabled": False})
    follow(kube, "classes.md", "graph.yaml")
    with traefik.gateway(kube, cluster.load(recipes.TRAEFIK)), contextlib.ExitStack() as stack:
        listeners = {
            name: stack.enter_context(cluster.expose(kube.namespace, traefik.NAME, port))
            for name, port in traefik.LISTENERS.items()
        }
        yield Doors(listeners, stack.enter_context(classes.exposed(cluster, kube)))


@pytest.fixture(scope="module", params=WAY_TO_CHAT)
def route(request, doors, module_kube):
    file = classes.MANIFESTS / request.param
    module_kube("apply", "--filename", file)
    wait_until(lambda: doors.class_of(*WAY_TO_CHAT[request.param]) == "chat", "the route")
    wait_until(lambda: doors.class_of("shared", {}), "the default route")
    yield request.param
    module_kube("delete", "--filename", file)


@pytest.mark.parametrize("path", PROMPTS)
def test_only_the_way_to_chat_leads_to_chat(doors, route, path):
    assert doors.class_of(*WAY_TO_CHAT[route], path) == "chat"

    others = [{}, {"x-traffic-class": "batch"}, {"x-traffic-class": "chatter"}, CHAT_HOST]
    ways = [("shared", headers) for headers in others]
    if route == BY_HOST:
        ways += [("shared", CHAT_HEADER), ("trusted", {"Host": "batch.example.com"})]
    assert [doors.class_of(*way, path) for way in ways] == ["batch"] * len(ways)


def test_every_client_can_list_the_models(doors, route):
    for listener, headers in (WAY_TO_CHAT[route], ("shared", {})):
        with ask(doors.listeners[listener], "GET", "/v1/models", headers=headers) as reply:
            assert [model["id"] for model in json.load(reply)["data"]] == [graphs.MODEL]


@pytest.mark.parametrize("path", PROMPTS)
def test_a_stream_arrives_as_it_is_made(doors, route, path):
    listener, headers = WAY_TO_CHAT[route]
    began = time.monotonic()
    with ask(doors.listeners[listener], "POST", path, completion(path, 200), headers) as reply:
        events = [(time.monotonic() - began, line) for line in reply if line.startswith(b"data:")]

    (first, _), *_, (last, end) = events
    assert end.strip() == b"data: [DONE]"
    assert first < last / 2


def test_no_other_path_reaches_a_frontend(doors, route):
    def targets(name):
        yield from (target for target in spellings.targets(name) if target.startswith("/"))
        for path in (*PROMPTS, "/v1/models"):
            for up in ("/..", "/%2e%2e", "%2f..", "/..;", "\\.."):
                yield f"{path}{up * path.count('/')}/{name}"

    def passes(listener, headers, method, target):
        body = THRESHOLD if method == "POST" else None
        with ask(doors.listeners[listener], method, target, body, headers) as reply:
            return reply.status != 400 and reply.read() != traefik.NO_ROUTE

    assert passes("shared", {}, "GET", "/v1/models")
    passed = [
        (listener, method, target)
        for listener, headers in (WAY_TO_CHAT[route], ("shared", {}))
        for name in OTHER_ROUTES
        for target in targets(name)
        for method in ("GET", "POST")
        if passes(listener, headers, method, target)
    ]
    assert passed == []


@pytest.mark.usefixtures("route")
def test_no_framing_of_a_request_reaches_the_admin_routes(doors):
    assert "thresholds" in read(doors.frontends["batch"], "/busy_threshold")

    assert spellings.answered(doors.listeners["shared"], THRESHOLD) == []
    load.wait_until_serving(doors.listeners["shared"])
