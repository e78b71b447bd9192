"""No fault of ours lifts a threshold."""

from dataclasses import dataclass

import pytest

from dgd_admission.api.live_status import LiveModel, Thresholds
from dgd_admission.controller.shedder import graph, steering
from dgd_admission.controller.shedder.graph import GraphShedder
from dgd_admission.shedding import law
from dgd_admission.shedding.estimate import Estimate


@dataclass(frozen=True)
class Counted:
    """The state of a control law that finds `share` at its third step."""

    steps: int = 0
    share: float = 1.0
    at: float | None = None
    estimate = Estimate()

    @property
    def thresholds(self):
        return Thresholds(kv_share=self.share)

    @property
    def by_class(self):
        return {}


class Law:
    def __init__(self):
        self.share, self.fails = 0.3, lambda state, sample: False

    def step(self, state, sample, objective, now, classes, percentile):
        if self.fails(state, sample):
            raise ZeroDivisionError
        steps = getattr(state, "steps", 0) + bool(sample.offered)
        return Counted(steps, self.share if steps >= 3 else 1)


@pytest.fixture
def stub(monkeypatch):
    made = Law()
    monkeypatch.setattr(law, "step", made.step)
    monkeypatch.setattr(steering, "ControlState", Counted)
    return made


async def test_a_restarted_frontend_gets_the_last_good_thresholds(loop, stub):
    mock = await loop.add("a")
    await loop.run(5)
    stub.fails = lambda *_: True
    await loop.run(10)
    mock.restart()
    await loop.run(1)
    assert mock.kv_share() == 0.3
    assert loop.shedder.health["m"].failure == "ZeroDivisionError"


async def test_one_failure_keeps_the_state_and_is_not_reported(loop, stub):
    await loop.add("a")
    await loop.run(5)
    stub.fails = lambda *_: loop.now == 6
    await loop.run(2)
    assert (loop.shedder.states["m"].steps, loop.shedder.health["m"].failure) == (5, "")


async def test_a_state_that_keeps_failing_starts_afresh_behind_the_last_thresholds(loop, stub):
    mock = await loop.add("a")
    await loop.run(5)
    mock.posts, stub.share = [], 0.4
    stub.fails = lambda state, _: state.share == 0.3
    await loop.run(3)
    mock.active = mock.offered = 0
    await loop.run(20)
    assert mock.kv_share() == 0.3
    mock.active, mock.offered = 8, 3
    await loop.run(6)
    assert {post["active_decode_blocks_threshold"] for post in mock.posts} == {0.3, 0.4}
    assert not loop.shedder.health["m"].failure


async def test_one_models_failure_stops_no_other(loop, stub, monkeypatch):
    observe = steering.observe
    monkeypatch.setattr(steering, "observe", lambda m, *a: observe(m if m == "n" else None, *a))
    mock = await loop.add("a", models=("m", "n"))
    await loop.run(5)
    assert mock.kv_share("n") == 0.3
    assert [bool(health.failure) for health in loop.shedder.health.values()] == [True, False]


async def test_a_fault_outside_the_control_law_is_raised_after_the_posts(loop, stub, monkeypatch):
    mock = await loop.add("a")
    await loop.run(5)
    monkeypatch.setattr(graph, "catalog_of", None)
    mock.restart()
    with pytest.raises(TypeError):
        await loop.run(1)
    assert mock.kv_share() == 0.3


async def test_stored_thresholds_stay_until_a_fresh_control_law_has_chosen_new_ones(loop, stub):
    known = LiveModel(name="m", kv_threshold=0.2, offered=0, shed_share=0)
    mock, loop.shedder = await loop.add("a"), GraphShedder(loop.client, loop.record, [known])
    await loop.run(8)
    assert {post["active_decode_blocks_threshold"] for post in mock.posts} == {0.2, 0.3}
