"""How the commands read objects that may be missing or forbidden."""

import pytest

from dgd_admission.cli.stored import optional_read
from dgd_admission.clients.kube.errors import ApiError


@pytest.mark.parametrize(
    ("status", "note"),
    [(403, "note: you may not read the cluster's policies, so they are left out\n"), (404, "")],
)
def test_forbidden_cluster_policies_get_a_note_and_missing_ones_none(capsys, status, note):
    with optional_read():
        raise ApiError(status, "no")
    assert capsys.readouterr().err == note


def test_any_other_failure_is_raised():
    with pytest.raises(ApiError), optional_read():
        raise ApiError(500, "no")
