"""The warning for a limit that is below what a pool runs right now."""

import pytest

from tests.support.fake.graphs import graph, limiting, serving


def load_warnings(cluster, manifest, running=12):
    serving(cluster, 16).frontends.running = running
    return [warning for warning in cluster.apply(manifest) if "right now" in warning]


def test_a_policy_below_the_load_gets_both_numbers(either):
    assert load_warnings(either, limiting(8)) == [
        "DynamoGraphDeployment chat: aggregated: requestLimit 8 is below the 12 requests per rank "
        "that it runs right now, so the rest will queue or be refused"
    ]


def test_a_dgd_that_lowers_its_capacity_below_the_load_is_warned(either):
    (warning,) = load_warnings(either, graph("chat", "--max-num-seqs", "10"))
    assert warning.startswith("aggregated: maxNumSeqs 10 is below the 12")


@pytest.mark.parametrize(
    ("manifest", "running"),
    [(limiting(12), 12), (limiting(20), 30), (limiting(8, mode="Audit"), 12), (limiting(8), None)],
    ids=["enough", "raised", "audited", "no answer"],
)
def test_a_limit_that_is_not_below_the_load_gets_no_warning(standalone, manifest, running):
    assert load_warnings(standalone, manifest, running) == []
