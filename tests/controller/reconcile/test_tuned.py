"""Tuned limits belong to the policy that made them, and give way to a person's number."""

import pytest

from dgd_admission.api.names import TUNED_ANNOTATION
from dgd_admission.clients.kube.kinds import DGD, POLICY
from tests.support.fake.graphs import graph, limiting, pod_names, request_limits

APPLY = {"mode": "Apply", "ttft": "1s"}


@pytest.fixture
def tuned(either):
    """Stores tuned limits without naming their policy, as an older release did."""
    either.apply(limiting(10, tuning=APPLY), graph())
    annotations = {TUNED_ANNOTATION: '{"aggregated": {"requestLimit": 20}}'}
    either.patch(DGD, "chat", {"metadata": {"annotations": annotations}})
    either.settle()
    assert request_limits(either) == [20, 20]
    return either


@pytest.mark.parametrize(("name", "limit"), [("chat", 40), ("another", 10)])
def test_tuned_limits_do_not_return_under_a_later_policy(tuned, name, limit):
    tuned.delete(POLICY, "chat")
    tuned.settle()
    tuned.apply(limiting(limit, name, target={"name": "chat"}, tuning=APPLY))
    tuned.settle()
    assert request_limits(tuned) == [limit, limit]


def test_a_new_number_in_the_policy_wins_and_the_apply_shows_both(tuned):
    warnings = tuned.apply(limiting(12, tuning=APPLY))
    tuned.settle()
    assert any("requestLimit 20 -> 12" in warning for warning in warnings)
    assert request_limits(tuned) == [12, 12]


def test_leaving_apply_shows_the_old_and_the_new_value(tuned):
    assert any("requestLimit 20 -> 10" in warning for warning in tuned.apply(limiting(10)))


def test_tuned_limits_outlast_other_edits_and_a_replacement_of_policy_and_dgd(tuned):
    before = pod_names(tuned)
    tuned.delete(POLICY, "chat")
    tuned.apply(limiting(10, tuning=APPLY | {"itl": "50ms"}))
    tuned.replace(graph())
    tuned.settle()
    assert pod_names(tuned) == before
