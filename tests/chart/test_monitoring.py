"""The chart's PodMonitors and alerts. e2e runs the dashboard's queries."""

import re
from pathlib import Path

import prometheus_client
import yaml

from dgd_admission.api.tuning_status import TuningReason
from dgd_admission.controller.reconcile import metrics as _registers_those_of_graphs  # noqa: F401
from dgd_admission.controller.runtime import metrics
from dgd_admission.controller.shedder.metrics import COLLECTOR
from e2e.harness.chart import CHART, template
from e2e.host.commands import run
from e2e.host.programs import promtool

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
