"""Which silent workers are named, and which are only slow."""

import asyncio
import socket

import pytest

from dgd_admission.clients.frontend import FrontendClient, FrontendError, root_url
from dgd_admission.controller.shedder.checkup import CheckedWorker, Checkup
from dgd_admission.shedding import reading
from dgd_admission.shedding.reading import MetricSeries, ScrapePair
from dgd_admission.shedding.unresponsive import Activity, CheckResult, activity_of, diagnosis
from tests.support.frontend import MockFrontend

QUIET = Activity(False, frozenset(), {})
TOKENS = Activity(True, frozenset({"7"}), {"7": 0})


def silence(backlog=500, complete=True):
    return Activity(True, frozenset(), {"7": backlog}, complete)


class WatchedWorker:
    """One worker, which also stands in for the client that asks it."""

    def __init__(self):
        self.checkup, self.now, self.asked, self.answer = Checkup(self), 0, 0, CheckResult.BUSY
        self.worker = CheckedWorker("w-0", "first", root_url("127.0.0.1", 9090), ("7",))

    async def health(self, _):
        self.asked += 1
        return CheckResult.IDLE if self.answer == CheckResult.BUSY else self.answer

    async def running(self, _):
        return float(self.answer == CheckResult.BUSY)

    async def run(self, seconds, seen, answer=CheckResult.BUSY):
        """Returns every message that the status has had meanwhile."""
        self.answer, messages = answer, set()
        for _ in range(seconds):
            self.now += 1
            self.checkup.tick([self.worker], seen, self.now)
            await asyncio.sleep(0)
            messages |= {self.message} - {None}
        return messages

    @property
    def message(self):
        return (diagnosis(self.checkup.vitals) or (None, None))[1]


@pytest.fixture
async def watched():
    made = WatchedWorker()
    assert not await made.run(10, TOKENS)
    return made


@pytest.mark.parametrize("answer", [CheckResult.NONE, CheckResult.UNREACHABLE])
async def test_a_worker_that_answers_nothing_is_named_until_it_answers(watched, answer):
    await watched.run(6, silence(), answer)
    assert "the worker pod w-0" in watched.message
    await watched.run(60, QUIET, answer)
    assert watched.message
    await watched.run(2, QUIET, CheckResult.IDLE)
    assert not watched.message


async def test_two_lost_health_checks_name_nobody(watched):
    assert not await watched.run(3, silence(), CheckResult.NONE)
    assert watched.asked == 3
    assert not await watched.run(30, silence())


async def test_a_long_prefill_is_not_a_hang(watched):
    assert not await watched.run(900, silence(backlog=100_000))


async def test_a_slow_engine_is_not_a_hang(watched):
    for _ in range(10):
        assert not await watched.run(45, silence(backlog=0)) | await watched.run(1, TOKENS)


async def test_a_first_request_may_take_any_time():
    assert not await WatchedWorker().run(900, silence())


async def test_a_worker_that_is_still_loading_is_never_asked():
    watched = WatchedWorker()
    watched.worker = watched.worker._replace(ready=False)
    assert not await watched.run(60, silence(), CheckResult.NONE)
    assert watched.asked == 0


async def test_a_network_policy_is_not_a_hang():
    assert not await WatchedWorker().run(900, silence(), CheckResult.UNREACHABLE)


async def test_an_engine_that_hangs_behind_a_healthy_process_is_named_later(watched):
    assert not await watched.run(70, silence())
    await watched.run(10, silence(backlog=90_000))
    assert "The health checks still pass" in watched.message
    await watched.run(1, TOKENS)
    assert not watched.message


async def test_router_load_that_the_worker_does_not_have_is_not_a_hang(watched):
    assert not await watched.run(300, silence(), CheckResult.IDLE)


async def test_tokens_may_pass_a_frontend_that_cannot_be_read(watched):
    assert not await watched.run(300, silence(complete=False))


async def test_an_abandoned_request_does_not_count_against_the_next(watched):
    await watched.run(10, silence())
    await watched.run(600, QUIET, CheckResult.IDLE)
    assert not await watched.run(30, silence())


async def test_metrics_that_hang_alone_are_not_a_hang(watched):
    async def running(_):
        raise FrontendError

    watched.running = running
    assert not await watched.run(300, silence())


async def test_neither_a_worker_that_sends_tokens_nor_an_idle_graph_is_asked_again(watched):
    await watched.run(60, TOKENS)
    await watched.run(60, QUIET)
    assert watched.asked == 1


async def test_a_restarted_container_starts_with_a_clean_record(watched):
    await watched.run(10, silence(), CheckResult.NONE)
    watched.worker = watched.worker._replace(container="second")
    assert not await watched.run(1, silence())


def test_activity_comes_from_the_gauges_of_each_worker():
    def page(gap):
        ranks = [(reading.LAST_GAP, "1", gap), (reading.LAST_GAP, "2", 0.02)]
        ranks += [(reading.BLOCKS, "2", 9), (reading.TOKENS, "2", 700), (reading.BLOCKS, "3", 0)]
        series = [MetricSeries(name, {"worker_id": worker}, value) for name, worker, value in ranks]
        return reading.read([*series, MetricSeries(reading.OPEN, {"model": "m"}, 2)])

    seen = activity_of([ScrapePair(page(0.02), page(0.03))], frontends=2)
    assert seen == Activity(True, frozenset({"1"}), {"2": 700}, complete=False)


async def test_the_client_tells_silence_from_a_refusal_and_from_any_reply():
    server = await MockFrontend().listen()
    # The kernel takes connections for a process that is stopped, as it does here.
    with socket.create_server(("127.0.0.1", 0)) as stopped:
        url = root_url(*stopped.getsockname())
        async with FrontendClient() as client:
            assert await client.health(server.url) == CheckResult.IDLE
            assert await client.health(url) == CheckResult.NONE
            stopped.close()
            assert await client.health(url) == CheckResult.UNREACHABLE
    await server.close()
