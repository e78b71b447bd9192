"""The queries behind the estimates, run by Prometheus' own engine."""

import json

import pytest

from dgd_admission.cli.compare.server import pool_queries
from e2e.host.commands import run
from e2e.host.programs import promtool

OURS = 'namespace="prod",pod="chat-decode-1"'
RENAMED = 'namespace="gpu",pod="dcgm",exported_namespace="prod",exported_pod="chat-decode-1"'


def assert_three_quarters(tmp_path, key, inputs):
    query = pool_queries("prod", ["chat-decode-1"], 60)[key]
    case = {
        "interval": "15s",
        "input_series": [{"series": name, "values": each} for name, each in inputs.items()],
        "promql_expr_test": [{"expr": query, "eval_time": "2m", "exp_samples": [{"value": 0.75}]}],
    }
    (tmp_path / "test.json").write_text(json.dumps({"tests": [case]}))
    assert "SUCCESS" in run(promtool(), "test", "rules", tmp_path / "test.json")


@pytest.mark.parametrize(
    ("key", "series", "value"),
    [
        ("gpuUse", f"DCGM_FI_DEV_GPU_UTIL{{{OURS}}}", 75),
        ("gpuUse", f"DCGM_FI_DEV_GPU_UTIL{{{RENAMED}}}", 75),
        ("kvUse", f"sglang:token_usage{{{OURS}}}", 0.75),
    ],
)
def test_a_pools_use_is_a_share_of_its_own_pods_only(tmp_path, key, series, value):
    inputs = {series: value, series.replace("chat-decode-1", "chat-decode-10"): 0}
    assert_three_quarters(tmp_path, key, {name: f"{n}+0x8" for name, n in inputs.items()})


def test_queue_delay_is_the_queues_length_over_the_rate_of_admission(tmp_path):
    gate = "dynamo_backend_admission_request"
    inputs = {f"{gate}_queue_count{{{OURS}}}": "3+0x8", f"{gate}_admit_total{{{OURS}}}": "0+60x8"}
    assert_three_quarters(tmp_path, "queueDelay", inputs)
