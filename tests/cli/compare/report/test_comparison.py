"""What a comparison concludes, and how it shows that."""

import json
import random
import re

import pytest

from dgd_admission.cli.compare.command import as_text
from dgd_admission.cli.compare.report.comparison import (
    Arm,
    Comparison,
    Difference,
    LoadLevel,
    run_order,
    significance,
)
from dgd_admission.cli.compare.report.figures import Run, Workload
from dgd_admission.cli.compare.report.page import render_page


def report(a, b, masked=None, name="none"):
    runs = {
        "a": [Run({"goodput": x, "kvUse/decode": 0.5}, masked) for x in a],
        "b": [Run({"goodput": x, "kvUse/decode": None}, None) for x in b],
    }
    arms = {"a": Arm(name, {"decode": {}}), "b": Arm("b.yaml", {"decode": {"requestLimit": 16}})}
    workload = Workload(256, 48, 5, 10, 1, 1.0, None)
    return Comparison(
        "prod", "chat", arms, workload, [LoadLevel("fixed", 4, runs), LoadLevel("above", 8)]
    )


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ([0.1, 0, 0.2], [3.5, 3.6, 3.4], Difference.B_HIGHER),
        ([2, 4, 6], [1, 3.1, 5], Difference.A_HIGHER),
        ([3.0, 3.6, 3.2], [3.6, 3.3, 3.9], Difference.UNCLEAR),
        ([100, 100, 100], [101, 101, 101], Difference.UNCLEAR),
        ([0, 0], [0, 0], Difference.UNCLEAR),
        ([0], [9], Difference.UNCLEAR),
        ([None, 1], [1, None], Difference.UNKNOWN),
    ],
)
def test_a_difference_is_clear_only_beyond_the_confidence_interval(a, b, verdict):
    assert significance(a, b) == verdict


@pytest.mark.parametrize("repeats", [2, 3, 6])
def test_equal_arms_differ_clearly_one_time_in_twenty(repeats):
    rng = random.Random(repeats)
    draws = ([[rng.gauss(10, 3) for _ in range(repeats)] for _ in "ab"] for _ in range(1000))
    assert 30 <= sum(significance(*draw) != Difference.UNCLEAR for draw in draws) <= 70


def test_the_arms_alternate_in_going_first():
    assert run_order(3) == [("a", 0), ("b", 0), ("b", 1), ("a", 1), ("a", 2), ("b", 2)]


def test_the_table_shows_spread_estimates_and_what_is_unknown():
    lines = [" ".join(line.split()) for line in as_text(report([0, 0.2], [3.4, 3.6])).split("\n")]
    assert "Goodput (req/s) 0.10 (0.00 to 0.20) 3.50 (3.40 to 3.60) B higher" in lines
    assert "KV cache use, decode (%, estimate) 50.0 unknown unknown" in lines
    assert "GPU use (%, estimate) unknown unknown unknown" in lines
    assert lines[-1] == "Fixed, 4 req/s. B has the higher goodput: 0.10 req/s for A, 3.50 for B."


def test_a_masked_run_gives_no_verdict():
    masked = report([0, 0.2], [3.4, 3.6], masked="it was late")
    assert masked.to_json()["loads"][0]["figures"]["goodput"]["verdict"] == Difference.MASKED
    assert "No conclusion, because the client masked the server: it was late" in as_text(masked)


def test_a_stopped_comparison_reports_the_repeats_that_both_arms_finished():
    result = json.loads(json.dumps(report([1, 9], [2]).to_json(), allow_nan=False))
    [load] = result["loads"]
    assert load["figures"]["goodput"] == {
        "a": {"mean": 1, "runs": [1]},
        "b": {"mean": 2, "runs": [2]},
        "verdict": "no clear difference",
        "estimate": False,
    }
    assert "One repeat shows no spread" in result["notes"][0]


def test_the_page_is_self_contained_and_its_bars_are_to_scale():
    page = render_page(report([1, 1], [3, 3], name="<script>$x</script>"))
    assert "&lt;script&gt;$x" in page
    assert not re.search(r"<script|\b(src|href)=|url\(|@import", page)
    a, b = map(float, re.findall(r'<rect [^>]*height="([\d.]+)"', page)[:2])
    assert b == pytest.approx(3 * a, rel=0.01)
