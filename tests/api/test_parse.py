import pytest

from dgd_admission.api.parse import PolicyError, parse_policy


def policy(**spec):
    return {"metadata": {"name": "p"}, "spec": {"target": {"name": "chat"}, **spec}}


def problems(obj):
    with pytest.raises(PolicyError) as caught:
        parse_policy(obj)
    return [str(problem) for problem in caught.value.problems]


@pytest.mark.parametrize(
    ("spec", "path", "likely"),
    [
        ({"decode": {"requestLimt": 8}}, "decode.requestLimt", "requestLimit"),
        ({"decode": {"max_num_seqs": 8}}, "decode.max_num_seqs", "maxNumSeqs"),
        ({"default": {}}, "default", "defaults"),
        ({"components": {"a": {"QueueLimit": 1}}}, "components.a.QueueLimit", "queueLimit"),
        ({"tuning": {"ttft": "1s", "bounds": {"decoe": {}}}}, "tuning.bounds.decoe", "decode"),
    ],
)
def test_a_misspelt_field_is_refused_with_the_likely_name(spec, path, likely):
    assert problems(policy(**spec)) == [f"spec.{path}: unknown field; did you mean `{likely}`?"]


def test_an_unknown_field_with_no_near_match_gets_the_list_of_fields():
    [problem] = problems(policy(target={"zone": "a"}))
    assert problem == "spec.target.zone: unknown field; the fields here are name, selector"


def test_a_field_indented_too_little_is_refused():
    [problem] = problems(policy() | {"decode": {"requestLimit": 8}})
    assert problem.startswith("decode: unknown field")


def test_all_problems_come_at_once_and_each_only_once():
    spec = {
        "mode": "audit",
        "decode": {"requestLimit": "8", "queueLimit": -1, "maxNumSeqs": 0},
        "tuning": {"ttft": 1},
        "target": {"selector": {"matchExpressions": [{"key": "a"}]}},
    }
    assert problems(policy(**spec)) == [
        "spec.target.selector.matchExpressions[0].operator: is required",
        "spec.mode: must be 'Enforce' or 'Audit', not 'audit'",
        "spec.decode.requestLimit: must be `auto` or a whole number from 1 to 1000000, not '8'; "
        "remove the quotes",
        "spec.decode.queueLimit: must be `auto` or a whole number from 0 to 1000000, not -1",
        "spec.decode.maxNumSeqs: must be greater than or equal to 1, not 0",
        "spec.tuning.ttft: must be a duration such as 100ms, 1.5s or 30m, not 1",
    ]


def test_a_null_field_is_unset_as_on_the_api_server():
    parsed = parse_policy(policy(rollout=None, components=None, decode={"requestLimit": 4}))
    assert (parsed.spec.rollout.drain, parsed.spec.decode.request_limit) == (False, 4)


def live(*classes, **tuning):
    listed = [{"name": f"c{i}", "frontends": ["f"]} | each for i, each in enumerate(classes)]
    return policy(tuning={"mode": "Live", "ttft": "1s", "classes": listed} | tuning)


@pytest.mark.parametrize(
    ("obj", "said"),
    [
        (live({"priorty": 1}), ".classes[0].priorty: unknown field; did you mean `priority`?"),
        (live(models={"m": {"tftt": "1s"}}), ".models.m.tftt: unknown field; did you mean `ttft`?"),
        (live({"name": "a"}, {"name": "a"}), ": two of `classes` have the same name"),
        (live({"name": "Chat"}), ".classes[0].name: must be lower-case letters"),
        (live({"frontends": []}), ".classes[0].frontends: must have at least one"),
        (live(*[{}] * 17), ".classes: must have at most 16 entries"),
        (live({"frontends": "f"}), ".classes[0].frontends: must be a list"),
        (live({"weight": 0}), ".classes[0].weight: must be greater than or equal to 1"),
        (live({"itl": "0s"}), ".classes[0]: no request can meet"),
        (live(models={"m": {"ttft": "0s"}}), ".models.m: no request can meet"),
        (live(models={"m": {"ttft": 1}}), ".models.m.ttft: must be a duration"),
        (live({}, ttft=None), ": tuning needs an objective above zero"),
        (live({"ttft": "1s"}, ttft=None, mode="Recommend"), ": only `Live` reads the objectives"),
    ],
)
def test_a_mistake_in_a_class_or_model_is_refused_at_its_field(obj, said):
    [problem] = problems(obj)
    assert problem.startswith(f"spec.tuning{said}")


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (0.95, "not 0.95; write `percentile: 95`"),
        (0.999, "not 0.999; write `percentile: 99.9`"),
        ("95%", "not '95%'; write `percentile: 95`"),
        ("p99", "not 'p99'; write `percentile: 99`"),
        ("95", "not '95'; write `percentile: 95`"),
        (100, "not 100; no threshold keeps every request on time"),
        (5, "not 5"),
        (True, "not True"),
        (float("nan"), "not nan"),
        ([95], "not [95]"),
    ],
)
def test_a_bad_percentile_is_refused_with_what_to_write(value, said):
    expected = "spec.tuning.percentile: must be a number from 50 to 99.9"
    assert problems(live(percentile=value)) == [f"{expected}, {said}"]


@pytest.mark.parametrize("value", [50, 95, 99.9])
def test_a_percentile_may_be_whole_or_not(value):
    assert parse_policy(live(percentile=value)).live.percentile == value


def test_a_null_field_of_a_class_is_unset():
    assert parse_policy(live({"priority": None})).live.classes[0].priority == 0


def test_under_live_an_objective_in_one_class_or_model_is_enough():
    by_class = parse_policy(live({}, {"itl": "1s"}, ttft=None)).live
    by_model = parse_policy(live(models={"m": {"ttft": "1s"}}, ttft=None)).live
    assert by_class.has_itl
    assert not by_model.has_itl
