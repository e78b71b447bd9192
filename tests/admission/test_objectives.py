"""What `tuning.classes` and `tuning.models` mean in one graph."""

import pytest

from dgd_admission.admission.objectives import Objective, objectives_of, strictest
from dgd_admission.api.policy import Tuning


def objectives(frontends, *classes, **tuning):
    written = {"mode": "Live", "ttft": "1s", "classes": classes} | tuning
    return objectives_of(Tuning.model_validate(written), frontends.split())


def of(name, priority=0, frontends=None, **fields):
    return {"name": name, "frontends": (frontends or name).split(), "priority": priority, **fields}


@pytest.mark.parametrize(
    ("frontends", "classes", "expected"),
    [
        ("a b", [], {}),
        ("x y", [of("a"), of("b")], {}),
        ("a b", [of("a"), of("b", 1)], {"b": "b", "a": "a"}),
        ("a b", [of("b"), of("a")], {"b": "b", "a": "a"}),
        ("a b x", [of("a", -1), of("b")], {"b": "b x", "a": "a"}),
        ("a b", [of("a", 0, "a b"), of("b", 1)], {"b": "b", "a": "a"}),
        ("a b", [of("a", 0, "a b"), of("b")], {"a": "a b"}),
        ("a x", [of("a", -1)], {"a": "a x"}),
        ("b c x", [of("a", 2), of("b", 1), of("c")], {"b": "b x", "c": "c"}),
        ("b x", [of("a", 1), of("b")], {"a": "x", "b": "b"}),
        ("b", [of("a", 1), of("b")], {"b": "b"}),
    ],
    ids=[
        *("no classes", "none is here", "highest first", "equals as listed"),
        *("unlisted joins the highest", "listed twice", "listed twice among equals"),
        *("the only class is the highest", "an absent class is ignored"),
        *("unlisted comes before the lowest", "only the lowest"),
    ],
)
def test_each_frontend_is_in_one_class(frontends, classes, expected):
    found = objectives(frontends, *classes)
    assert [(each.name, " ".join(each.frontends)) for each in found.classes] == [*expected.items()]
    for name in frontends.split():
        holder = next((key for key, members in expected.items() if name in members.split()), "")
        assert found.class_of(name) == holder


def test_the_highest_classes_count_as_demand_and_others_only_if_they_opt_in():
    classes = of("absent", 9), of("a", 1), of("b", 1), of("c", countsAsDemand=True), of("d")
    found = objectives("a b c d", *classes).classes
    assert [each.name for each in found if each.counts_as_demand] == ["a", "b", "c"]


def test_each_latency_comes_from_the_class_then_the_model_then_the_policy():
    models = {"big": {"ttft": "4s"}}
    found = objectives("a b", of("a", itl="20ms"), of("b", ttft="1m"), itl="50ms", models=models)

    def held(model):
        return [each.objective for each in found.classes_for(model)]

    assert held("big") == [Objective(4, 0.02), Objective(60, 0.05)]
    assert held("other") == held(None) == [Objective(1, 0.02), Objective(60, 0.05)]
    assert found.strictest_for("big") == Objective(4, 0.02)


def test_without_classes_a_model_has_its_own_objective():
    found = objectives("a", models={"big": {"itl": "1s"}})
    assert (found.strictest_for("big"), found.strictest_for(None)) == (
        Objective(1, 1),
        Objective(1),
    )
    assert found.classes_for("big") == ()


def test_a_latency_that_nobody_states_has_no_objective():
    assert strictest([Objective(2), Objective(), Objective(1)]) == Objective(1, None)
    assert objectives("x", of("a", itl="1s"), ttft=None).strictest_for(None) == Objective()
