import pytest

from dgd_admission.api.tuning_status import TuningReason as Reason
from dgd_admission.shedding.protection import Protection, step

PROTECTS = Protection(protects=True)
FAULTS = [
    *(Reason.FRONTEND_UNREACHABLE, Reason.OBJECTIVE_NOT_HELD, Reason.LOOP_FAILING),
    *(Reason.FOREIGN_THRESHOLDS, Reason.NOT_TUNABLE),
]


def verdicts(state, *phases):
    """One for each second. A phase is a reason and its seconds."""
    reasons = [reason for reason, seconds in phases for _ in range(seconds)]
    return [(state := step(state, reason, now)).protects for now, reason in enumerate(reasons)]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_lasting_fault_ends_protection_until_a_minute_after_its_end(fault):
    seen = verdicts(PROTECTS, (fault, 100), (Reason.HOLDING, 70))
    assert seen == [True] * 30 + [False] * 130 + [True] * 10


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_changes_nothing(fault):
    assert all(verdicts(PROTECTS, *[(fault, 20), (Reason.SHEDDING, 20)] * 3))


@pytest.mark.parametrize(
    "reason", [Reason.SHEDDING, Reason.OUT_OF_REACH, Reason.REFUSED_BY_LIMIT, Reason.WORKERS_STUCK]
)
def test_thresholds_that_bind_protect_within_seconds(reason):
    assert verdicts(Protection(), (reason, 10)) == [False] * 5 + [True] * 5


def test_a_frontend_that_was_never_reached_protects_nothing():
    phases = (Reason.NOT_ENOUGH_DATA, 60), (Reason.HOLDING, 3), (Reason.FRONTEND_UNREACHABLE, 60)
    assert not any(verdicts(Protection(), *phases))


def test_a_graph_whose_frontends_are_away_keeps_its_verdict():
    assert all(verdicts(PROTECTS, (Reason.NOT_ENOUGH_DATA, 1000)))


def test_a_rollout_tolerates_an_unreachable_frontend_for_ten_minutes():
    assert verdicts(PROTECTS, (Reason.ROLLOUT_IN_PROGRESS, 601)) == [True] * 600 + [False]
