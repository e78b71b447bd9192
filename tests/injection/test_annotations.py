"""Which of our annotations come back after a write that drops some of them."""

import pytest

from dgd_admission.api.names import INJECTED_ANNOTATION as INJECTED
from dgd_admission.api.names import SETTLED_ANNOTATION as SETTLED
from dgd_admission.api.names import TUNED_ANNOTATION as TUNED
from dgd_admission.api.names import TUNER_STATE_ANNOTATION as STATE
from dgd_admission.injection.annotations import lost_annotations


@pytest.mark.parametrize(
    ("before", "after", "restored"),
    [
        ({INJECTED, SETTLED, "users"}, set(), {SETTLED}),
        ({INJECTED, SETTLED, TUNED, STATE}, {TUNED}, {SETTLED, STATE}),
        ({INJECTED, SETTLED, TUNED, STATE}, {INJECTED}, set()),
        ({TUNED, STATE}, set(), {TUNED, STATE}),
        ({STATE}, set(), set()),
    ],
)
def test_a_replace_is_undone_and_a_deliberate_removal_is_not(before, after, restored):
    old, new = ({"metadata": {"annotations": {k: k for k in keys}}} for keys in (before, after))

    assert lost_annotations(old, new, "kubectl") == {key: key for key in restored}
