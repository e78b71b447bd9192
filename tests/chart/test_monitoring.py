"""The chart's PodMonitors and alerts. e2e runs most of the dashboard's queries."""

import re
from pathlib import Path
from string import Template

import prometheus_client
import yaml

from dgd_admission.api.tuning_status import TuningReason
from dgd_admission.controller.reconcile import metrics as _registers_those_of_graphs  # noqa: F401
from dgd_admission.controller.runtime import metrics
from dgd_admission.controller.shedder.metrics import COLLECTOR
from e2e.harness.chart import CHART, template
from e2e.host.commands import run
from e2e.host.programs import promtool
from hack import dashboard

ALERTS = (CHART / "files" / "alerts.yaml").read_text()
KINDS = ("PodMonitor", "PrometheusRule", "ConfigMap")


def monitoring(**values):
    return [obj for obj in template(**values) if obj["kind"] in KINDS]


def test_the_default_release_needs_no_prometheus_operator():
    assert monitoring() == []


def test_each_part_carries_the_labels_and_keeps_to_the_watched_namespaces():
    parts = {name: {"enabled": True} for name in ("podMonitors", "alerts", "dashboard")}
    objects = monitoring(monitoring={**parts, "labels": {"release": "7"}}, watchNamespaces=["a"])
    by_name = {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects}
    assert [obj["metadata"]["labels"]["release"] for obj in objects] == ["7"] * 4
    graphs = by_name["PodMonitor", "dgd-admission-graphs"]
    assert graphs["spec"]["namespaceSelector"] == {"matchNames": ["a"]}
    assert by_name["PrometheusRule", "dgd-admission"]["spec"] == yaml.safe_load(ALERTS)


def test_the_alerts_fire_when_they_should():
    assert "SUCCESS" in run(promtool(), "test", "rules", Path(__file__).parent / "alerts_test.yaml")


def test_the_alerts_name_metrics_and_reasons_that_the_operator_has():
    metrics.TUNED_POLICIES.labels(TuningReason.IDLE)
    exported = {family.name for family in prometheus_client.REGISTRY.collect()}
    assert {family.name for family in COLLECTOR.collect()} <= exported
    named = re.findall(r"dgd_admission_\w+", ALERTS + (CHART / "files/dashboard.json").read_text())
    assert {name.removesuffix("_total") for name in named} <= exported
    stopped = set(re.search(r'reason=~"(.*)"', ALERTS)[1].split("|"))
    assert stopped == {reason for reason in TuningReason if reason.needs_attention}


def test_the_dashboard_tells_the_classes_apart(tmp_path):
    series = {'dgd_admission_live_shed_share{namespace="a", graph="plain", model="m"}': "0.2+0x9"}
    series['dgd_admission_live_shed_share{namespace="a", graph="g", model="m"}'] = "0.8+0x9"
    for name, highest, rate, shed in (("chat", "true", 2, 0.1), ("batch", "false", 9, 0.9)):
        own = f'namespace="a", graph="g", class="{name}"'
        member = f'{own}, component="{name}", highest="{highest}"'
        series[f"dgd_admission_live_frontend_class{{{member}}}"] = "1+0x9"
        series[f'dgd_admission_live_class_shed_share{{{own}, model="m"}}'] = f"{shed}+0x9"
        for pod in "ab":
            labels = f'namespace="a", dgd="g", dgd_component="{name}", pod="{name}-{pod}"'
            series[f"dynamo_frontend_requests_started_total{{{labels}}}"] = f"0+{60 * rate}x9"
    expected = {
        "Offered by class": {'{class="chat"}': 4, '{class="batch"}': 18},
        "Share refused by class": {
            '{model="m", class="chat"}': 0.1,
            '{model="m", class="batch"}': 0.9,
        },
        "Most refused under Live": {
            '{namespace="a", graph="g"}': 0.1,
            '{namespace="a", graph="plain"}': 0.2,
        },
    }
    panels = (*dashboard.FLEET_PANELS, *dashboard.CLASS_PANELS)
    queries = {q: expected.get(panel.title, {}) for panel in panels for q in panel.queries.values()}
    assert "SUCCESS" in evaluate(tmp_path, series, queries)


def test_the_dashboard_sums_the_share_on_time_and_the_refusals_over_pods(tmp_path):
    series = {'dgd_admission_live_objective_percentile{namespace="a", graph="g"}': "95+0x9"}
    rates = {("chat", "a"): (1, 1, 0), ("chat", "b"): (2, 0, 1), ("batch", "b"): (4, 0, 8)}
    for (name, pod), (on_time, late, refused) in (rates | {("idle", "b"): (0, 0, 0)}).items():
        own = f'namespace="a", graph="g", model="m", class="{name}", pod="{pod}"'
        counters = {"on_time": on_time, "late": late, "refused": refused}
        for counter, rate in counters.items():
            labels = f'{own}, cause="size"' if counter == "refused" else own
            series[f"dgd_admission_live_{counter}_requests_total{{{labels}}}"] = f"0+{60 * rate}x9"
    percentile = {'{graph="g"}': 0.95}
    expected = {
        "Live: share on time": [{'{model="m"}': 0.875}, percentile],
        "Live: refusals by cause": [{'{cause="size"}': 9}],
        "Share on time by class": [
            {'{model="m", class="chat"}': 0.75, '{model="m", class="batch"}': 1},
            percentile,
        ],
        "Refusals by class and cause": [
            {
                f'{{class="{c}", cause="size"}}': n
                for c, n in (("chat", 1), ("batch", 8), ("idle", 0))
            }
        ],
    }
    panels = {panel.title: panel for panel in (*dashboard.PANELS, *dashboard.CLASS_PANELS)}
    queries = {
        query: samples
        for title, each in expected.items()
        for query, samples in zip(panels[title].queries.values(), each, strict=True)
    }
    assert "SUCCESS" in evaluate(tmp_path, series, queries)


def evaluate(folder, series, queries):
    """Has promtool compare each of the dashboard's queries with the samples that it should give."""
    checks = [
        {
            "expr": Template(query).safe_substitute(namespace="a", dgd="g", __rate_interval="5m"),
            "eval_time": "9m",
            "exp_samples": [
                {"labels": labels, "value": value} for labels, value in samples.items()
            ],
        }
        for query, samples in queries.items()
    ]
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
    (path := folder / "test.yaml").write_text(yaml.safe_dump({"tests": [test]}))
    return run(promtool(), "test", "rules", path)
