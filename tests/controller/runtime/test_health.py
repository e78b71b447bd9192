from types import SimpleNamespace

import pytest

from dgd_admission.controller.runtime.health import DEAD_AFTER, UNREADY_AFTER, LoopHealth


@pytest.fixture
def clock():
    return SimpleNamespace(now=0.0)


@pytest.fixture
def health(clock):
    return LoopHealth(lambda: clock.now)


def test_a_silent_watch_fails_readiness_and_then_liveness(health, clock):
    health.watch_beat("watch of pods")
    clock.now = UNREADY_AFTER + 1
    assert (health.stale_watches(), health.stalled()) == (["watch of pods"], [])
    clock.now = DEAD_AFTER + 1
    assert health.stalled() == ["watch of pods"]
    health.watch_beat("watch of pods")
    assert (health.stale_watches(), health.stalled()) == ([], [])


def test_a_stuck_worker_fails_liveness_and_an_idle_one_does_not(health, clock):
    health.beat("stuck worker")
    health.beat("idle worker")
    health.rest("idle worker")
    clock.now = DEAD_AFTER + 1
    assert health.stalled() == ["stuck worker"]


def test_an_api_server_outage_restarts_nothing(health, clock):
    health.watch_beat("watch of pods")
    clock.now = 10 * DEAD_AFTER
    health.outage()
    assert health.stalled() == []
    clock.now += DEAD_AFTER + 1
    assert health.stalled() == ["watch of pods"]


def test_a_loops_name_does_not_make_it_a_watch(health, clock):
    health.beat("watchdog")
    health.watch_beat("pods")
    clock.now = UNREADY_AFTER + 1
    assert health.stale_watches() == ["pods"]
