from itertools import pairwise
from math import exp, floor, log, log10

import pytest

from dgd_admission.admission.buckets import bucket_variables
from dgd_admission.admission.objectives import Objective


def edges_of(variables: dict[str, str]) -> list[float]:
    """As Dynamo makes them, without the first, which is 0."""
    low = log(float(variables.get("DYN_METRICS_TTFT_MIN", 0.001)))
    high = log(float(variables.get("DYN_METRICS_TTFT_MAX", 480)))
    steps = int(variables.get("DYN_METRICS_TTFT_COUNT", 18)) - 1
    exact = (exp(low + (high - low) * step / steps) for step in range(1, steps + 1))
    return [round(edge, 1 - floor(log10(edge))) for edge in exact]


def test_the_edge_formula_reproduces_dynamos_default_buckets():
    assert edges_of({})[7:10] == [0.47, 1.0, 2.2]


@pytest.mark.parametrize("scale", [0.001, 0.01, 0.1, 1])
def test_an_objective_of_two_digits_is_an_edge(scale):
    for ttft in (round(digits * scale, 3) for digits in range(10, 100)):
        assert ttft in edges_of(bucket_variables(Objective(ttft)))


@pytest.mark.parametrize("ttft", [0.125, 1.05, 1.234, 105])
def test_any_other_objective_has_an_edge_within_a_twentieth(ttft):
    assert min(abs(edge / ttft - 1) for edge in edges_of(bucket_variables(Objective(ttft)))) < 0.05


@pytest.mark.parametrize("ttft", [0.0001, 0.05, 0.3, 1, 30, 3600])
def test_the_buckets_are_few_and_fine_and_keep_dynamos_range(ttft):
    edges = edges_of(bucket_variables(Objective(ttft)))

    assert len(edges) < 60
    assert edges[0] < 0.002
    assert edges[-1] >= 480
    assert all(1 < high / low < 1.45 for low, high in pairwise(edges))


def test_a_second_objective_gets_a_nearby_edge_and_the_first_keeps_its_edge():
    edges = edges_of(bucket_variables(Objective(1), Objective(itl=0.05), Objective(0.3)))

    assert 1 in edges
    assert min(abs(edge / 0.3 - 1) for edge in edges) < 0.05


def test_an_objective_for_inter_token_latency_alone_changes_no_bucket():
    assert bucket_variables(Objective(itl=0.05)) == {}
