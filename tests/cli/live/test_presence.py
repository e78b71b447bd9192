"""What `status` says of the operator, and of the age of its figures."""

import asyncio
import json
from argparse import Namespace
from datetime import UTC, datetime, timedelta

import pytest

from dgd_admission.api.meta import timestamp
from dgd_admission.cli.live import status
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import DGD, POLICY
from tests.cli.live.test_overview import dgd, policy, pool, report
from tests.support.fake.clock import Clock

BUSY = {"offered": 7, "shedShare": 0.68, "onTimeShare": 0.964}
IDLE = {"offered": 0, "shedShare": 0}


def ago(seconds):
    return timestamp(datetime.now(UTC) - timedelta(seconds=seconds))


def lease(age, holder="operator-0"):
    return {"spec": {"holderIdentity": holder, "renewTime": ago(age), "leaseDurationSeconds": 15}}


class Api:
    """An API server that returns `leases` one by one, and then repeats the last Lease."""

    def __init__(self, *leases, figures=BUSY, named="ops/admission"):
        self.leases, self.asked = list(leases), set()
        model = {"name": "m", "kvThreshold": 0.3, **figures}
        live = {"name": "chat", "reason": "Shedding", "message": "requests are refused"}
        live |= {"models": [model], "measuredAt": ago(200), "desiredReplicas": {"decode": 3}}
        governing = policy()
        governing["spec"]["tuning"] = {"mode": "Live", "percentile": 99}
        governing["status"] |= {"tuning": {"graphs": [live]}}
        governing["status"] |= {"operatorLease": named} if named else {}
        pods = {"reason": "Serving", "replicas": 2, "serving": 2, "updated": 2}
        self.objects = {DGD: [dgd(admission=report(pool(rollout=pods)))], POLICY: [governing]}

    async def pages(self, kind, *_, **__):
        yield self.objects.get(kind, []), "1"

    async def watch(self, *_, **__):
        yield await asyncio.Future()

    async def get(self, _, *key):
        self.asked.add(key)
        found = self.leases.pop(0) if len(self.leases) > 1 else self.leases[0]
        if isinstance(found, ApiError):
            raise found
        return found


@pytest.fixture
def show(capsys):
    def run(api, output="text", watch=False):
        args = Namespace(
            name=None, all_namespaces=True, unprotected=False, output=output, watch=watch
        )
        clock.run(asyncio.wait([clock.loop.create_task(status._show(api, None, args))], timeout=30))
        return capsys.readouterr()

    clock = Clock()
    yield run
    clock.close()


def test_with_an_operator_the_figures_come_with_their_age(show):
    api = Api(lease(1))
    text, notes = show(api)
    assert "a/chat: Serving" in text
    assert "Live: Shedding: requests are refused" in text
    assert "the objective is 99% on time" in text
    assert " UTC, 3 min ago\n" in text
    assert (notes, api.asked) == ("", {("ops", "admission")})

    (graph,) = json.loads(show(api, "json").out)["graphs"]
    assert (graph["current"], graph["operator"]["running"]) == (True, True)
    assert graph["live"]["ageSeconds"] == pytest.approx(200, abs=10)


@pytest.mark.parametrize(
    "found", [lease(600), lease(1, holder=None), None], ids=["killed", "stopped", "uninstalled"]
)
def test_with_no_operator_nothing_is_presented_as_current(show, found):
    text = show(Api(found)).out
    assert text.startswith("No operator is running: its Lease ops/admission ")
    assert "a/chat: unknown, was Serving" in text
    assert "Live: unknown, was Shedding\n" in text
    assert " UTC, 3 min ago\n" in text
    assert "As last reported, 1 DGD" in text
    assert not [words for words in ("2/2", "are refused", "needs") if words in text]

    (graph,) = json.loads(show(Api(found), "json").out)["graphs"]
    assert (graph["current"], graph["operator"]["running"]) == (False, False)
    assert ("lastSeen" in graph["operator"]) == bool(found)


@pytest.mark.parametrize(
    "leases",
    [(lease(602), lease(602), lease(600)), (lease(3, holder=None), lease(0, "operator-1"))],
    ids=["our clock is wrong", "a standby takes over"],
)
def test_a_lease_that_is_renewed_meanwhile_shows_an_operator(show, leases):
    assert show(Api(*leases)).out.startswith("a/chat: Serving")


@pytest.mark.parametrize(
    ("found", "named"), [(ApiError(403, "forbidden"), "ops/admission"), (None, None)]
)
def test_without_a_readable_lease_status_notes_that_and_gives_even_an_idle_graphs_age(
    show, found, named
):
    api = Api(found, figures=IDLE, named=named)
    text, notes = show(api)
    assert notes.startswith("note: cannot tell whether the operator runs: ")
    assert text.startswith("a/chat: Serving")
    assert "3 min ago" in text
    assert json.loads(show(api, "json").out)["graphs"][0]["operator"]["running"] is None


def test_an_idle_graph_under_a_running_operator_needs_no_age(show):
    text = show(Api(lease(1), figures=IDLE)).out
    assert "Live: " in text
    assert "measured" not in text


def test_a_watch_notices_that_the_operator_has_gone(show):
    before, after = show(Api(lease(1), lease(1), lease(600)), watch=True).out.split("---")
    assert "No operator" not in before
    assert "No operator is running" in after
    assert "ago" not in before + after
