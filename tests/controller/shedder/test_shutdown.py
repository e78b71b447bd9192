"""A leader that stops leaves no frontend closed, since nobody may come after it."""

from dataclasses import replace

import pytest

from dgd_admission.api.live_status import Thresholds
from dgd_admission.controller.shedder.steering import Steering
from dgd_admission.shedding.shutdown import reopened
from tests.controller.shedder.test_by_class import add
from tests.controller.shedder.test_loop import holding
from tests.support.frontend import FIELDS

KV, TOKENS, _ = FIELDS
OPEN, CLOSED = Thresholds.of(0.4, 4000, None), Thresholds.of(0, 0, None)


@pytest.fixture
def choose(monkeypatch):
    """Sets the thresholds that the control law has chosen, for the highest class and by class."""
    health = Steering.health.fget

    def set_to(thresholds, **by_class):
        def chosen(steering):
            found = health(steering).items()
            return {m: replace(h, thresholds=thresholds, by_class=by_class) for m, h in found}

        monkeypatch.setattr(Steering, "health", property(chosen))

    return set_to


def limits(mock):
    return mock.thresholds["m"][KV], mock.thresholds["m"][TOKENS]


async def test_a_closed_class_is_left_with_half_of_the_highest_ones_thresholds(loop, choose):
    chat, batch = await add(loop, chat=1, batch=3)
    choose(OPEN, chat=OPEN, batch=CLOSED)
    await loop.run(3)
    posts = len(chat.posts)
    assert limits(batch) == (0, 0)

    await loop.shedder.reopen(loop.now + 1)

    assert (limits(chat), limits(batch), len(chat.posts)) == ((0.4, 4000), (0.2, 2000), posts)


async def test_a_leader_that_was_frozen_for_long_posts_nothing(loop, choose):
    _, batch = await add(loop, chat=1, batch=3)
    choose(OPEN, chat=OPEN, batch=CLOSED)
    await loop.run(3)
    await loop.shedder.reopen(loop.now + 15)
    assert limits(batch) == (0, 0)


async def test_an_audit_posts_nothing_when_it_stops(loop, choose):
    _, batch = await add(loop, chat=1, batch=3)
    choose(OPEN, chat=OPEN, batch=CLOSED)
    await loop.run(3, enforce=False)
    await loop.shedder.reopen(loop.now + 1)
    assert not batch.posts


@pytest.mark.parametrize("cause", ["SIGTERM", "the Lease runs out"])
def test_the_operator_reopens_a_frontend_as_it_stops_leading(standalone, choose, cause):
    choose(OPEN)
    frontend = holding(standalone)
    choose(CLOSED)
    standalone.run(2)
    assert limits(frontend) == (0, 0)

    standalone.stop_operator() if cause == "SIGTERM" else standalone.fail("Lease")
    standalone.run(12)

    assert limits(frontend) == (0.4, 4000)


def test_only_the_half_that_is_closed_changes():
    assert reopened(Thresholds.of(0.1, 0, None), OPEN, False) == Thresholds.of(0.1, 2000, None)
    assert reopened(CLOSED, Thresholds(), is_highest=False) == Thresholds.of(0.5, None, None)
