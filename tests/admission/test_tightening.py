import pytest

from dgd_admission.admission.objectives import objectives_of
from dgd_admission.admission.tightening import tightening_warnings
from dgd_admission.api.live_status import LiveModel
from dgd_admission.api.policy import Tuning

OLD = {"mode": "Live", "ttft": "1s", "itl": "100ms"}
IDLE = {"offered": 0, "shedShare": 0, "idleTtftSeconds": 0.2, "idleItlSeconds": 0.025}
BUSY = IDLE | {"meanTtftSeconds": 0.576, "meanItlSeconds": 0.06, "onTimeShare": 0.962}
CHAT = {"name": "chat", "frontends": ["chat"], "priority": 1}
BATCH = {"name": "batch", "frontends": ["batch"], "ttft": "30s"}


def said(new, old=None, figures=BUSY):
    before, after = (
        objectives_of(Tuning.model_validate(OLD | (each or {})), ["chat", "batch"])
        for each in (old, new)
    )
    model = LiveModel.model_validate({"name": "m", "kvThreshold": 1} | figures)
    return [text.split(", so ")[0] for text in tightening_warnings(before, after, [model])]


@pytest.mark.parametrize(
    ("new", "text"),
    [
        ({"ttft": "100ms"}, "`ttft` 100 ms is below the 200 ms that an idle pool takes"),
        ({"ttft": "500ms"}, "`ttft` 500 ms is below the last minute's mean of 576 ms"),
        ({"itl": "20ms"}, "`itl` 20 ms is below the 25 ms that an idle pool takes"),
        (
            {"models": {"m": {"itl": "50ms"}}},
            "`itl` 50 ms is below the last minute's mean of 60 ms",
        ),
        (
            {"percentile": 99},
            "`percentile` 99 is above the 96.2% that were on time in the last minute",
        ),
    ],
)
def test_a_stricter_objective_is_warned_of_with_the_new_and_the_achieved_value(new, text):
    assert said(new) == [f"m: {text}"]


@pytest.mark.parametrize(
    ("new", "old"),
    [
        ({"ttft": "800ms"}, None),
        ({"percentile": 96}, None),
        ({"models": {"other": {"ttft": "1ms"}}}, None),
        ({"ttft": "150ms"}, {"ttft": "100ms"}),
        ({"ttft": "0.1s"}, {"ttft": "100ms"}),
        ({"percentile": 98}, {"percentile": 99}),
        ({"percentile": 99, "ttft": "2s"}, None),
        ({"ttft": "1ms", "models": {"m": {"ttft": "1s"}}}, None),
    ],
    ids=str,
)
def test_an_objective_that_is_achieved_or_no_stricter_gets_no_warning(new, old):
    assert said(new, old) == []


def test_a_newly_set_latency_counts_as_stricter():
    assert said({"itl": "50ms"}, {"itl": None})[0].startswith("m: `itl` 50 ms is below")


def test_an_objective_above_the_mean_is_warned_of_where_too_many_are_late_already():
    assert said({"ttft": "800ms"}, figures=BUSY | {"onTimeShare": 0.77}) == [
        "m: `percentile` 95 is above the 77% that were on time in the last minute under the "
        "looser objective"
    ]


def test_an_idle_graph_gets_a_warning_only_for_an_infeasible_objective():
    assert said({"ttft": "300ms", "percentile": 99.9}, figures=IDLE) == []
    assert len(said({"ttft": "100ms"}, figures=IDLE)) == 1


@pytest.mark.parametrize("name", ["batch", "renamed"])
def test_a_class_is_compared_with_its_own_requests(name):
    own = {"offered": 1, "shedShare": 0, "priority": 0, "kvThreshold": 1}
    figures = BUSY | {"classes": [own | {"name": "batch", "meanTtftSeconds": 12}]}
    new = {"classes": [CHAT, BATCH | {"name": name, "ttft": "5s"}]}
    assert said(new, {"classes": [CHAT, BATCH]}, figures) == [
        f"m, class {name}: `ttft` 5000 ms is below the last minute's mean of 12000 ms"
    ]


def test_a_first_class_is_compared_with_the_models_requests():
    assert said({"classes": [CHAT | {"ttft": "300ms"}, BATCH]}) == [
        "m, class chat: `ttft` 300 ms is below the last minute's mean of 576 ms"
    ]
