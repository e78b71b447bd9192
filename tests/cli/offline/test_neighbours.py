"""The commands on files, where a frontend finds the workers of another DGD."""

import json

import pytest

from dgd_admission.admission import neighbours
from dgd_admission.graph.model import Neighbour
from dgd_admission.standalone.naming import scope_prefix
from tests.support import dgds
from tests.support.builders import frontend, worker

RULE = "live-without-kv-router"
TEXT = "--embedding-worker"
OWN_ROUTER = f"{TEXT} --router-mode round-robin"
LIVE = dgds.policy("chat", tuning={"mode": "Live", "ttft": "1s", "itl": "50ms", "bySize": False})
CHAT = dgds.dgd("chat", frontend(), worker())
GLOBAL = {"globalDynamoNamespace": True}


def files(*manifests):
    return {f"{index}.json": json.dumps(each) for index, each in enumerate(manifests)}


def other(name, flags=TEXT, **fields):
    return dgds.dgd(name, worker(flags, name="vectors", **fields))


@pytest.mark.parametrize(
    ("neighbour", "found"),
    [
        (other("chat-vectors"), True),
        (other("chat.vectors"), True),
        (other("chat2"), True),
        (other("chat-omni", "--omni"), True),
        (other("search", env={"DYN_NAMESPACE": "default-chat"}), True),
        (other("search", f"{TEXT} --namespace default-chat"), True),
        (other("search", f"{TEXT} --endpoint dyn://default-chat.vectors.generate"), True),
        (other("chat-vectors", OWN_ROUTER, tag="1.4.0"), True),
        (other("chat-vectors", OWN_ROUTER), False),
        (other("chat-vectors", ""), False),
        (other("chat-vectors", env={"DYN_NAMESPACE": "apart"}), False),
        (dgds.dgd("chat-vectors", worker(TEXT) | GLOBAL), False),
        (other("cha"), False),
        (other("chat-vectors") | {"metadata": {"name": "chat-vectors", "namespace": "b"}}, False),
    ],
)
def test_check_names_a_neighbour_that_may_take_text(check, neighbour, found):
    result = check(files(LIVE, CHAT, neighbour))
    named = f"vectors in DGD {neighbour['metadata']['name']}"
    assert [named in f["message"] for f in result.findings if f["rule"] == RULE] == [True] * found


def test_an_old_frontend_ignores_the_neighbours_own_router(check):
    chat = dgds.dgd("chat", frontend(tag="1.4.0"), worker())
    assert RULE in check(files(LIVE, chat, other("chat-vectors", OWN_ROUTER))).rules


def test_render_finds_neighbours_by_name_prefix_except_for_standalone_mode(cli):
    written = files(LIVE, CHAT, other("chat-vectors"))
    out = cli("render", ".", files=written).out
    assert ("round-robin" in out, "DYN_ROUTER_REPLICA_SYNC" in out) == (True, False)
    assert "DYN_ROUTER_REPLICA_SYNC" in cli("render", "--workloads", ".").out
    joining = other("search", env={"DYN_NAMESPACE": scope_prefix("default", "chat")})
    result = cli("render", "--workloads", ".", files=files(LIVE, CHAT, joining))
    assert (result.code, "DYN_ROUTER_REPLICA_SYNC" in result.out) == (0, False)


def test_finding_neighbours_does_not_scan_the_whole_namespace():
    looks = []

    class Scope(str):
        def startswith(self, prefix):
            looks.append(prefix)
            return super().startswith(prefix)

    names = [f"chat-{number}" for number in range(1000)]
    around = neighbours.Neighbourhood(Neighbour("a", False, Scope(f"a-{n}"), n, "w") for n in names)
    found = {name: around.found_by("a", name, f"a-{name}") for name in ("chat", *names)}
    assert [each.graph for each in (*found["chat"], *found["chat-1"])] == ["chat-0", "chat-10"]
    assert not found["chat-999"]
    assert len(looks) <= 2 * len(found)


@pytest.mark.parametrize(
    ("manifests", "line", "protects"),
    [
        ([CHAT], "for which frontend gets the kv router", True),
        ([CHAT, other("chat-vectors")], f"Live cannot meet `ttft` in worker [{RULE}]", False),
        ([dgds.dgd("chat", worker())], "Live cannot meet the objective in any pool", False),
        (
            [dgds.dgd("chat", frontend(envFrom=[{"configMapRef": {"name": "c"}}]), worker())],
            "Live may be unable to meet `ttft` in worker",
            False,
        ),
        (
            [dgds.dgd("chat", frontend("--router-mode kv"), worker(), worker(TEXT, name="text"))],
            "Live meets the objective in worker,",
            True,
        ),
    ],
)
def test_explain_shows_which_objectives_live_can_meet(cli, manifests, line, protects):
    out = cli("explain", ".", files=files(LIVE, *manifests)).out
    assert (line in out, "Live meets" in out) == (True, protects)
