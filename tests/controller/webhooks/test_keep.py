"""Which writes get a DGD's tuned limits back."""

import pytest

from dgd_admission.api.names import INJECTED_ANNOTATION as INJECTED
from dgd_admission.api.names import MANAGER
from dgd_admission.api.names import TUNED_ANNOTATION as TUNED
from dgd_admission.api.names import TUNED_FOR_ANNOTATION as TUNED_FOR
from dgd_admission.api.names import TUNER_STATE_ANNOTATION as STATE
from dgd_admission.controller.webhooks.keep import keep_tuning


@pytest.mark.parametrize(
    ("before", "after", "writer", "stored"),
    [
        ({TUNED, TUNED_FOR, STATE, "old"}, {"new"}, "kubectl", {TUNED, TUNED_FOR, STATE, "new"}),
        ({TUNED, STATE}, set(), "kubectl", {TUNED, STATE}),
        ({TUNED, INJECTED}, set(), "kubectl", {TUNED}),
        ({TUNED, TUNED_FOR, STATE}, {TUNED_FOR}, "kubectl", {TUNED_FOR}),
        ({TUNED, INJECTED}, {INJECTED}, "kubectl", {INJECTED}),
        ({TUNED}, set(), "kubectl", set()),
        ({TUNED, TUNED_FOR}, set(), MANAGER, set()),
    ],
)
def test_tuned_limits_are_restored_only_if_a_write_drops_all_our_annotations(
    before, after, writer, stored
):
    old, new = (
        {"metadata": {"annotations": dict.fromkeys(keys, "{}")}} for keys in (before, after)
    )
    patch = keep_tuning({"oldObject": old, "object": new, "options": {"fieldManager": writer}})
    assert set(patch[0]["value"] if patch else after) == stored
