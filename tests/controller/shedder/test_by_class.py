"""The loop of a graph with classes, or with an objective for each model, on mock frontends."""

import pytest

from dgd_admission.admission.objectives import GraphClass, Objective, Objectives
from dgd_admission.api.live_status import LiveClass, LiveModel
from dgd_admission.api.tuning_status import TuningStatus
from dgd_admission.controller.shedder.graph import GraphShedder
from dgd_admission.shedding.class_state import PRESENT_SECONDS
from tests.support.frontend import FIELDS

KV, TOKENS, _ = FIELDS
OBJECTIVE = Objective(1, 0.1)


def ranked(*names):
    """Takes the classes in order of priority. Each class has the component of its name."""
    classes = (GraphClass(name, (name,), priority=-place) for place, name in enumerate(names))
    return Objectives(OBJECTIVE, classes=tuple(classes))


async def add(loop, **offered):
    """A pod for each name, with that many requests a second. All share their router load."""
    loop.objectives = ranked("chat", "batch")
    for name, rate in offered.items():
        mock = await loop.add(name, filler=False)
        mock.offered, mock.active, mock.booked_by_others = rate, 4, 4 * (len(offered) - 1)
    return list(loop.mocks.values())


def offered(loop, name):
    return loop.shedder.states["m"].sharing.classes[name].traffic.offered.value


def new_leader(loop, batch_share=0.11):
    classes = tuple(
        LiveClass(name=name, priority=-place, kv_threshold=share, offered=1, shed_share=0)
        for place, (name, share) in enumerate({"chat": 0.33, "batch": batch_share}.items())
    )
    stored = LiveModel(name="m", kv_threshold=0.33, offered=2, shed_share=0, classes=classes)
    loop.shedder = GraphShedder(loop.client, loop.record, [stored])


async def test_the_frontends_of_each_class_get_its_thresholds(loop):
    chat1, chat2, batch = await add(loop, chat1=1, chat2=1, batch=3)
    await loop.run(8)
    chosen = loop.shedder.states["m"].by_class
    assert chat1.kv_share() == chat2.kv_share() == chosen["chat"].kv_share
    assert batch.kv_share() == chosen["batch"].kv_share < chosen["chat"].kv_share
    assert batch.thresholds["m"][TOKENS] == chosen["batch"].prefill_tokens


async def test_the_pods_of_a_class_are_summed(loop):
    await add(loop, chat1=1, chat2=2, batch=7)
    await loop.run(4)
    assert (offered(loop, "chat"), offered(loop, "batch")) == pytest.approx((3, 7))
    assert loop.shedder.states["m"].estimate.traffic.offered.value == pytest.approx(10)


async def test_an_unread_pod_is_taken_to_be_like_its_class_and_not_like_a_flood(loop):
    _, unread, _ = await add(loop, chat1=1, chat2=1, batch=40)
    await loop.run(6)
    unread.shows_metrics = False
    await loop.run(20)
    assert (offered(loop, "chat"), offered(loop, "batch")) == pytest.approx((2, 40))


@pytest.mark.parametrize(("lost", "other"), [("chat", "batch"), ("batch", "chat")])
async def test_an_unread_class_neither_inflates_another_nor_lifts_its_thresholds(loop, lost, other):
    await add(loop, chat=3, batch=3)
    await loop.run(10)
    before = dict(loop.mocks[other].thresholds["m"])
    loop.mocks[lost].shows_metrics = False
    for _ in range(int(PRESENT_SECONDS) + 10):
        await loop.run(1)
        assert offered(loop, other) == pytest.approx(3)
        assert all(loop.mocks[other].thresholds["m"][key] <= before[key] for key in (KV, TOKENS))

    loop.mocks[lost].shows_metrics = True
    await loop.run(3)
    assert loop.shedder.health["m"].by_class == loop.shedder.states["m"].by_class


async def test_the_thresholds_of_the_others_still_fall_while_a_class_is_unread(loop):
    chat, batch = await add(loop, chat=3, batch=3)
    await loop.run(10)
    before, chat.shows_metrics, batch.itl = batch.kv_share(), False, 0.2
    await loop.run(15)
    assert batch.kv_share() < before


async def test_the_router_load_of_an_unread_class_is_not_taken_for_leftovers(loop):
    chat, batch = await add(loop, chat=3, batch=3)
    await loop.run(10)
    batch.shows_metrics, chat.active = False, 0
    await loop.run(3)
    state = loop.shedder.states["m"]
    assert (state.sampled_at, state.estimate.leftover.kv_share) == (loop.now, 0)


async def test_a_new_leader_keeps_the_thresholds_of_each_class_while_it_warms_up(loop):
    chat, batch = await add(loop, chat=3, batch=3)
    new_leader(loop)
    for _ in range(5):
        await loop.run(1)
        assert (chat.kv_share(), batch.kv_share()) == (0.33, 0.11)
    await loop.run(2)
    assert batch.kv_share() == loop.shedder.states["m"].by_class["batch"].kv_share != 0.11


async def test_a_class_that_was_stored_as_closed_opens_on_an_idle_pool(loop):
    _, batch = mocks = await add(loop, chat=0, batch=0)
    for mock in mocks:
        mock.active = mock.booked_by_others = 0
    new_leader(loop, batch_share=0)
    await loop.run(3)
    assert batch.kv_share() > 0


async def test_stored_thresholds_do_not_keep_a_class_low_that_has_become_the_highest(loop):
    chat, batch = await add(loop, chat=3, batch=3)
    new_leader(loop)
    await loop.run(2)
    loop.objectives = ranked("batch", "chat")
    await loop.run(1)
    assert batch.kv_share() == 0.33 >= chat.kv_share()


async def test_a_change_of_priorities_takes_effect_on_the_next_tick(loop):
    chat, batch = await add(loop, chat=3, batch=3)
    await loop.run(10)
    assert batch.kv_share() < chat.kv_share()
    loop.objectives = ranked("batch", "chat")
    await loop.run(1)
    assert chat.kv_share() < batch.kv_share()


@pytest.mark.parametrize("warming_up", [False, True])
async def test_without_the_classes_all_frontends_are_alike_on_the_next_tick(loop, warming_up):
    chat, batch = await add(loop, chat=3, batch=3)
    if warming_up:
        new_leader(loop)
    await loop.run(2 if warming_up else 10)
    assert chat.thresholds != batch.thresholds
    loop.objectives = Objectives(OBJECTIVE)
    await loop.run(1)
    assert chat.thresholds == batch.thresholds
    assert chat.kv_share() < 1


async def test_each_model_is_controlled_by_its_own_objective(loop):
    mock = await loop.add("a", models=("m", "strict", "same"))
    loop.objectives = Objectives(OBJECTIVE, {"strict": Objective(itl=0.07), "same": Objective()})
    await loop.run(6)
    assert mock.kv_share("strict") < mock.kv_share("m") == mock.kv_share("same") < 1


async def test_a_status_from_before_there_were_classes_gives_all_of_them_its_thresholds(loop):
    learned = {"stepCost": [0.02, 0.004, 0.0001], "values": {"promptTokens": 256, "kvTrim": 1.1}}
    model = {"name": "m", "kvThreshold": 0.25, "prefillTokensThreshold": 900, "learned": learned}
    conclusion = {"reason": "Shedding", "message": "requests for m are refused"}
    graph = {"name": "chat", "models": [model | {"offered": 9, "shedShare": 0.5}], **conclusion}
    (stored,) = TuningStatus.model_validate({"graphs": [graph], **conclusion}).graphs
    chat, batch = await add(loop, chat=3, batch=3)
    loop.shedder = GraphShedder(loop.client, loop.record, stored.models)
    await loop.run(3)
    assert chat.thresholds == batch.thresholds
    assert (chat.kv_share(), chat.thresholds["m"][TOKENS]) == (0.25, 900)
    await loop.run(6)
    assert batch.kv_share() < chat.kv_share()
