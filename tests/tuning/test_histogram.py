from math import inf

import pytest

from dgd_admission.tuning.histogram import share_within, summed


def test_pods_with_the_same_edges_add_up_exactly():
    assert summed([{0: 0, 1: 2, inf: 3}, {0: 0, 1: 4, inf: 4}]) == {0: 0, 1: 6, inf: 7}


def test_a_pod_counts_also_at_the_edges_that_only_another_has():
    both = summed([{0.5: 0, 2: 10, inf: 10}, {0.4: 0, 1: 30, 3: 30, inf: 30}])

    counts = [both[edge] for edge in sorted(both)]
    assert counts == sorted(counts)
    assert share_within(both, 1) == pytest.approx((5 + 30) / 40)
    assert share_within(both, 2) == 1


def test_idle_pods_add_nothing():
    assert summed([{1: 0, inf: 0}]) == {}
