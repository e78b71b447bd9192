from dgd_admission.controller.webhooks.restarts import warnings_for
from dgd_admission.standalone.revision import RevisionRecord
from tests.support.rendering import disaggregated, planned, rendered

NEW_LIMIT = {"decode": {"requestLimit": 5}}


def warned(before, after, **policy):
    records = filter(None, map(RevisionRecord.of, rendered(before)))
    return warnings_for({r.component: r for r in records}, after, planned(after, **policy))


def test_a_limit_names_its_pool_and_scaling_names_none():
    graph = disaggregated(2, 2)
    assert warned(graph, graph, **NEW_LIMIT) == ["this change restarts the pods of decode"]
    assert warned(graph, graph, mode="Audit", **NEW_LIMIT) == []
    assert warned(graph, disaggregated(2, 9)) == []


def test_a_new_model_names_everything():
    (warning,) = warned(disaggregated(2, 2), disaggregated(2, 2, "--block-size", "32"))
    assert warning.endswith("frontend, prefill, decode")


def test_a_pool_that_has_outgrown_the_migration_limit_names_the_frontend_too():
    (warning,) = warned(disaggregated(2, 2), disaggregated(2, 4), **NEW_LIMIT)
    assert warning.endswith("frontend, decode")


def test_a_single_pod_and_a_short_grace_period_are_risks_that_show_before_the_write():
    graph = disaggregated()
    graph["spec"]["components"][2]["podTemplate"]["spec"]["terminationGracePeriodSeconds"] = 30
    _, grace, gpu = warned(graph, graph, **NEW_LIMIT)
    assert grace.startswith("decode: a stream that outlasts the grace period of 30 s is cut")
    assert gpu.startswith("decode: its only pod needs a spare GPU")


def test_removing_a_restart_names_no_pool():
    graph = disaggregated()
    graph["spec"]["restart"] = {"id": "1"}
    assert warned(graph, disaggregated()) == []
