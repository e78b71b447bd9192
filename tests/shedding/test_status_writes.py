from datetime import UTC, datetime

import pytest

from dgd_admission.api.live_status import LiveClass, LiveModel
from dgd_admission.api.tuning_status import GraphAdvice
from dgd_admission.shedding import status_writes

FIGURES = {"offered": 7, "shed_share": 0.45, "on_time_share": 0.96, "kv_threshold": 0.3}
NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def graph(reason="Shedding", message="takes 310 ms", replicas=2, **figures):
    model = LiveModel(name="m", **FIGURES | figures)
    return GraphAdvice(
        name="chat",
        reason=reason,
        message=message,
        models=(model,),
        desired_replicas={"worker": replicas},
        measured_at=NOON,
    )


@pytest.mark.parametrize(
    "change",
    [
        {"offered": 9},
        {"shed_share": 0.55},
        {"on_time_share": 0.93},
        {"on_time_share": None},
        {"would_shed_share": 0.2},
        {"refused_by": {"limit": 1}},
        {"replicas": 3},
        {"reason": "Holding"},
        {"message": "has no cache"},
    ],
    ids=str,
)
def test_a_change_that_would_mislead_is_significant(change):
    assert status_writes.differs_significantly(graph(), graph(**change))


def test_noise_is_not_significant():
    wavering = {"offered": 7.6, "shed_share": 0.48, "on_time_share": 0.97, "kv_threshold": 0.5}
    assert not status_writes.differs_significantly(
        graph(), graph(message="takes 325 ms", **wavering)
    )


def test_the_last_few_refusals_do_not_linger():
    assert status_writes.differs_significantly(graph(shed_share=0.01), graph(shed_share=0))


def test_a_change_in_a_small_class_is_significant():
    def classes(shed_share):
        return (LiveClass(name="chat", priority=1, **FIGURES | {"shed_share": shed_share}),)

    assert status_writes.differs_significantly(
        graph(classes=classes(0.1)), graph(classes=classes(0.3))
    )


def test_the_pause_between_writes_grows_with_the_fleet():
    assert [status_writes.pause_seconds(graphs) for graphs in (1, 100, 1000)] == [3, 20, 60]


def test_the_summary_weighs_each_graph_by_its_requests():
    busy = graph(offered=18, shed_share=0.5, on_time_share=0.9)
    low_load = graph(offered=1, shed_share=0, on_time_share=1)
    assert status_writes.summary_of([busy, low_load]).to_json() == {
        "offered": "19.0/s",
        "shed": "47%",
        "onTime": "91.0%",
        "measuredAt": "2030-01-01T12:00:00Z",
    }
    assert status_writes.summary_of([graph(offered=0, on_time_share=None)]).on_time is None
