"""Chance is not taken for a change of traffic, and a change is not lost in a long window."""

import collections
import random

import pytest

from dgd_admission.tuning.steadiness import is_steady, sharpest_change, slice_seconds

TRIALS = 100


def share_steady(window, rate, then=1.0, seconds_ago=0):
    """Of windows with random arrivals, whose rate has grown by the factor `then`."""
    rng, step, steady = random.Random(0), slice_seconds(window, 5, rate), 0
    for _ in range(TRIALS):
        ago, counts = 0.0, collections.Counter()
        while ago < window + step:
            counts[ago // step] += 1
            ago += rng.expovariate(rate * (then if ago < seconds_ago else 1))
        rates = {-index * step: counts[index] / step for index in range(window // step)}
        steady += is_steady(sharpest_change([rates]).drift, sum(rates.values()) * step)
    return steady / TRIALS


@pytest.mark.parametrize(("window", "rate"), [(60, 2), (60, 10), (900, 0.2), (900, 3)])
def test_random_arrivals_at_one_rate_are_steady(window, rate):
    assert share_steady(window, rate) >= 0.95


@pytest.mark.parametrize(("window", "seconds_ago"), [(60, 31), (300, 31), (900, 31), (900, 800)])
def test_tripled_traffic_is_not_steady_wherever_in_the_window_it_began(window, seconds_ago):
    assert share_steady(window, 2.6, then=3, seconds_ago=seconds_ago) == 0
