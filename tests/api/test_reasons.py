from pathlib import Path

import pytest

from dgd_admission.api.reasons import InForceReason, ReadyReason

PAGE = (Path(__file__).parents[2] / "docs/reference/conditions.md").read_text()


@pytest.mark.parametrize("reason", ReadyReason)
def test_the_conditions_page_gives_each_reason_its_state(reason):
    state = "ready" if reason.ready else "stalled" if reason.stalled else "waiting"
    assert f"| `{reason}` | {state} |" in PAGE


@pytest.mark.parametrize("reason", InForceReason)
def test_the_conditions_page_explains_each_reason_of_in_force(reason):
    assert f"| `{reason}` |" in PAGE.partition("## InForce")[2]
