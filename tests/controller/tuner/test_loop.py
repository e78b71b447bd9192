"""When the operator lets a decision of the tuner reach a DGD."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from dgd_admission.api.enforced import Enforced, EnforcedTuning
from dgd_admission.api.meta import Key
from dgd_admission.api.names import (
    DYNAMO_GRAPH_LABEL,
    POLICY_API_VERSION,
    POLICY_KIND,
    TUNED_ANNOTATION,
    TUNED_FOR_ANNOTATION,
)
from dgd_admission.api.parse import parse_policy
from dgd_admission.api.reasons import Readiness, ReadyReason
from dgd_admission.api.status import Verdict
from dgd_admission.api.tuning_status import GraphAdvice, TuningReason, TuningStatus
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import DGD, POD, POLICY
from dgd_admission.clients.prometheus_settings import PrometheusSettings
from dgd_admission.controller.app import MODES
from dgd_admission.controller.cache.store import Cache
from dgd_admission.controller.context import Context
from dgd_admission.controller.memory.results import GraphResult, PoolResult
from dgd_admission.controller.tuner import loop
from dgd_admission.tuning.steps import StepDecision
from tests.support.builders import dgd, frontend, worker

KEY = Key("default", "chat")
STEP = StepDecision(
    GraphAdvice(name="chat", reason=TuningReason.APPLIED, message=""), {TUNED_ANNOTATION: "{}"}
)


def metadata(version=1):
    return {**KEY._asdict(), "uid": "u", "generation": version, "resourceVersion": str(version)}


def policy(version=1, mode="Enforce", tuning="Apply"):
    spec = {"target": {"name": "chat"}, "mode": mode, "tuning": {"mode": tuning, "ttft": "1s"}}
    kind = {"apiVersion": POLICY_API_VERSION, "kind": POLICY_KIND}
    return {**kind, "metadata": metadata(version), "spec": spec}


def graph(version=1):
    return dgd(frontend(), worker()) | {"metadata": metadata(version)}


def result(reason="Serving", in_force="True", under=None):
    verdict = Verdict(status=in_force, reason="Any")
    pool = PoolResult("worker", "aggregated", "per-rank", None, {}, None, verdict)
    seen = parse_policy(under or policy())
    return GraphResult(KEY, 1, Readiness(ReadyReason(reason)), (seen,), seen, pools=(pool,))


@pytest.fixture
def ctx(monkeypatch):
    monkeypatch.setattr(loop, "evaluate", AsyncMock(return_value=STEP))
    settings = SimpleNamespace(prometheus=PrometheusSettings("http://127.0.0.1:1"))
    ctx = Context(AsyncMock(), Cache(), settings, MODES["companion"], Mock(), Mock())
    ctx.cache.put(POLICY, policy())
    ctx.cache.put(DGD, graph())
    ctx.results.publish(result())
    return ctx


async def reason_after_tuning(ctx):
    assert await loop.tune(ctx, KEY, ctx.cache.policy(KEY))
    ctx.enqueue_policy.assert_called_with(KEY)
    return ctx.results.tuner_advice[KEY].reason


async def test_a_step_is_one_guarded_patch_of_annotations_and_an_event(ctx):
    assert await reason_after_tuning(ctx) == TuningReason.APPLIED
    owner = {TUNED_FOR_ANNOTATION: '{"policy":"chat","replaces":{}}'}
    patch = {"metadata": {"resourceVersion": "1", "annotations": STEP.annotations | owner}}
    ctx.api.patch.assert_awaited_once_with(DGD, *KEY, patch, through=None)
    assert ctx.api.create.await_args.args[0]["reason"] == "Applied"


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        (result("RollingOut"), TuningReason.ROLLOUT_IN_PROGRESS),
        (result("RolloutHalted"), TuningReason.ROLLOUT_IN_PROGRESS),
        (result(in_force="False"), TuningReason.NOT_TUNABLE),
    ],
)
async def test_a_graph_that_is_not_at_rest_gets_no_step(ctx, state, reason):
    ctx.results.publish(state)
    assert await reason_after_tuning(ctx) == reason
    ctx.api.patch.assert_not_called()


async def test_a_dgd_that_the_reconciler_has_yet_to_see_gets_no_step(ctx):
    ctx.cache.put(DGD, graph(2))
    assert await reason_after_tuning(ctx) == TuningReason.ROLLOUT_IN_PROGRESS
    ctx.api.patch.assert_not_called()


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda ctx: ctx.cache.put(DGD, graph(2)),
        lambda ctx: ctx.cache.put(POLICY, policy(2, tuning="Recommend")),
        lambda ctx: ctx.results.publish(result("RollingOut")),
    ],
)
async def test_a_change_while_prometheus_is_read_cancels_the_step(ctx, meanwhile):
    loop.evaluate.side_effect = lambda *args, **kwargs: meanwhile(ctx) or STEP
    assert await reason_after_tuning(ctx) == TuningReason.ROLLOUT_IN_PROGRESS
    ctx.api.patch.assert_not_called()


@pytest.mark.parametrize(
    ("status", "reason"), [(409, TuningReason.ROLLOUT_IN_PROGRESS), (403, TuningReason.NOT_TUNABLE)]
)
async def test_a_step_that_was_not_written_is_not_reported_as_applied(ctx, status, reason):
    ctx.api.patch.side_effect = ApiError(status, "no")
    assert await reason_after_tuning(ctx) == reason


@pytest.mark.parametrize("spec", [{"mode": "Audit"}, {"tuning": "Recommend"}])
async def test_only_apply_under_enforce_may_step(ctx, spec):
    ctx.cache.put(POLICY, policy(2, **spec))
    assert not await loop.tune(ctx, KEY, ctx.cache.policy(KEY))
    ctx.results.publish(result(under=policy(2, **spec)))
    await reason_after_tuning(ctx)
    assert loop.evaluate.await_args.kwargs["may_apply"] is False


async def test_without_prometheus_the_chart_value_is_named(ctx):
    ctx.settings.prometheus = None
    assert await reason_after_tuning(ctx) == TuningReason.PROMETHEUS_NOT_CONFIGURED
    assert "prometheus.url" in ctx.results.tuner_advice[KEY].message


async def test_stored_advice_outlasts_a_restart_but_not_its_graph(ctx):
    ctx.forget()
    ctx.cache.put(POLICY, policy(2) | {"status": {"graphs": [{"name": "chat", "policy": "chat"}]}})
    assert not await loop.tune(ctx, KEY, ctx.cache.policy(KEY))
    ctx.cache.put(POLICY, policy(3) | {"status": {"graphs": []}})
    assert await reason_after_tuning(ctx) == TuningReason.NOT_ENOUGH_DATA


async def test_a_suspended_policy_takes_no_step(ctx):
    suspended = policy(2)
    suspended["spec"]["suspend"] = True
    ctx.cache.put(POLICY, suspended)
    ctx.results.publish(result(under=suspended))
    await reason_after_tuning(ctx)
    assert loop.evaluate.await_args.kwargs["may_apply"] is False


async def test_demand_lasts_as_long_as_the_advice_that_it_came_with(ctx):
    report = STEP.report.model_copy(update={"desired_replicas": {"worker": 3}})
    loop.evaluate.return_value = StepDecision(report, {})
    await reason_after_tuning(ctx)
    assert ctx.results.demand()[KEY] == {"worker": 3}
    ctx.results.publish(result("RollingOut"))
    await reason_after_tuning(ctx)
    assert not ctx.results.demand()[KEY]


async def test_no_demand_comes_from_advice_that_another_policys_tuning_overrides(ctx):
    report = STEP.report.model_copy(update={"desired_replicas": {"worker": 3}})
    loop.evaluate.return_value = StepDecision(report, {})
    await reason_after_tuning(ctx)
    other = EnforcedTuning(policy="other", spec={"mode": "Apply", "ttft": "1s"})
    ctx.results.publish(replace(result(), enforced=Enforced(tuning=other)))
    assert ctx.results.demand() == {}


async def test_the_tuner_and_the_shedder_keep_their_advice_apart(ctx):
    live = TuningStatus(reason=TuningReason.HOLDING, message="")
    ctx.results.live_advice[KEY] = live
    assert await reason_after_tuning(ctx) == TuningReason.APPLIED
    assert ctx.results.advice(parse_policy(policy())).reason == TuningReason.APPLIED
    assert ctx.results.advice(parse_policy(policy(tuning="Live"))) == live


async def test_a_pod_that_only_copies_the_labels_is_not_measured(ctx):
    ctx.mode = MODES["standalone"]
    ctx.cache.put(POD, {"metadata": metadata() | {"labels": {DYNAMO_GRAPH_LABEL: "chat"}}})
    await reason_after_tuning(ctx)
    assert loop.evaluate.await_args.args[2] == []


async def test_evidence_begins_anew_when_a_pod_has_been_scaled_away(ctx):
    for name in ("a", "b"):
        labels = {DYNAMO_GRAPH_LABEL: "chat"}
        ctx.cache.put(POD, {"metadata": metadata() | {"name": name, "labels": labels}})
    await reason_after_tuning(ctx)
    assert loop.evaluate.await_args.kwargs["pod_left"] == 0
    ctx.cache.remove(POD, Key("default", "b"), 2)
    await reason_after_tuning(ctx)
    assert loop.evaluate.await_args.kwargs["pod_left"] > 0
