"""The reconciler's write, and each way in which it can fail. e2e has the rest."""

from unittest.mock import ANY, AsyncMock, Mock

import pytest

from dgd_admission.api.limits import Limit
from dgd_admission.api.meta import key_of
from dgd_admission.api.names import REVISION_ANNOTATION
from dgd_admission.clients.kube.api import ApiError
from dgd_admission.companion.mutation import mutated
from dgd_admission.controller.cache.store import Cache
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile import companion
from dgd_admission.controller.reconcile.results import full_result, graph_result
from dgd_admission.controller.reconcile.workers import Reports, WorkerPod
from dgd_admission.controller.runtime.settings import OperatingMode, Settings
from dgd_admission.controller.webhooks.mutate import mutate
from dgd_admission.in_force.worker_report import Gate, WorkerReport
from dgd_admission.injection.edit import strip
from tests.support.builders import QUEUE, dgd, plan_of, policy, worker

FIRST, SECOND = policy(defaults={"requestLimit": 4}), policy(defaults={"requestLimit": 8})
METADATA = {"name": "chat", "namespace": "default", "uid": "u", "resourceVersion": "7"}


@pytest.fixture
def ctx():
    return Context(AsyncMock(), Cache(), Settings(), OperatingMode.COMPANION, Mock(), Mock())


def stored(under=FIRST, **fields):
    return mutated(None, dgd(worker(**fields)) | {"metadata": METADATA | {"generation": 3}}, under)


async def sync(ctx, obj, wanted):
    return await companion.sync(ctx, obj, plan_of(strip(obj), wanted), lambda: True)


def request_limit(outcome):
    return outcome.given.pools[0].limits[Limit.REQUEST_LIMIT].value


def events(ctx):
    return [call.args[0]["reason"] for call in ctx.api.create.await_args_list]


async def test_the_write_is_one_annotation_guarded_by_the_resource_version(ctx):
    ctx.api.patch.return_value = stored(SECOND)
    ctx.api.patch.return_value["metadata"]["generation"] = 4

    outcome = await sync(ctx, stored(), SECOND)

    [call] = ctx.api.patch.await_args_list
    [metadata] = call.args[-1].values()
    assert metadata == {"resourceVersion": "7", "annotations": {REVISION_ANNOTATION: ANY}}
    assert (outcome.reason, request_limit(outcome)) == ("Applied", 8)


async def test_a_dgd_that_has_its_limits_is_not_written(ctx):
    draining = policy(defaults={"requestLimit": 4}, rollout={"drain": True})
    partly_by_hand = stored(draining, pod={"terminationGracePeriodSeconds": 90})

    assert (await sync(ctx, stored(), FIRST)).reason == "Applied"
    assert (await sync(ctx, partly_by_hand, draining)).reason == "Applied"
    assert not ctx.api.mock_calls


def unanswered():
    obj = stored()
    obj["metadata"]["annotations"][REVISION_ANNOTATION] = "0"
    return obj


@pytest.mark.parametrize(
    ("answer", "reason", "said"),
    [
        (ApiError(409, "conflict"), "Starting", "changed meanwhile"),
        (ApiError(403, "frozen"), "WriteRefused", "refused\nfrozen"),
        (stored(), "Starting", "yet to see this policy"),
        (unanswered(), "WriteRefused", "webhook was not called"),
    ],
)
async def test_a_write_that_does_not_land_is_reported_and_tried_again(ctx, answer, reason, said):
    ctx.api.patch.side_effect = [answer]

    outcome = await sync(ctx, stored(), SECOND)

    assert (outcome.reason, request_limit(outcome), outcome.changing) == (reason, 4, False)
    assert said in outcome.message
    assert outcome.recheck
    assert not events(ctx)


async def test_limits_stay_where_the_dgd_would_break_without_them_and_an_event_says_so(ctx):
    obj = stored(env={QUEUE: "8"})

    outcome = await sync(ctx, obj, None)
    ctx.results[key_of(obj)] = graph_result(obj, None, outcome.reason, outcome.message)
    await sync(ctx, obj, None)

    assert "queue-without-engine-limit" in outcome.message
    assert events(ctx) == ["InvalidLimits"]
    ctx.api.patch.assert_not_awaited()


async def test_no_event_quotes_a_refusal_which_may_hold_any_value_of_the_dgd(ctx):
    ctx.api.patch.side_effect = ApiError(422, 'Invalid value: "HF_TOKEN=abc"')

    outcome = await sync(ctx, stored(), None)

    assert events(ctx) == ["WriteRefused"]
    assert "HF_TOKEN" not in str(ctx.api.create.await_args)
    assert "HF_TOKEN" in outcome.message


@pytest.mark.parametrize(("generation", "changing"), [(1, False), (3, True)])
async def test_a_new_leader_counts_an_unsettled_graph_as_changing(ctx, generation, changing):
    obj = stored() | {"status": {"state": "pending"}}
    obj["metadata"]["generation"] = generation
    selecting = policy(defaults={"requestLimit": 4}, target={"selector": {}})

    assert (await sync(ctx, obj, selecting)).changing == changing


async def in_force(ctx, obj, wanted, running, may_change=True):
    """The verdict on a pod that reports the limits of the policy `running`."""
    gate = Gate(dialect="per-rank", limits=plan_of(strip(obj), running).pools[0].stated)
    pod = WorkerPod({"metadata": {"name": "pod"}}, "", WorkerReport(container="c", gate=gate))
    plan = plan_of(strip(obj), wanted)
    outcome = await companion.sync(ctx, obj, plan, lambda: may_change)
    return full_result(obj, plan, outcome, Reports({"worker": [pod]}, None)).pools[0].in_force


@pytest.mark.parametrize("may_change", [False, True])
@pytest.mark.parametrize("under", [None, FIRST])
async def test_limits_that_have_yet_to_land_are_not_in_force(ctx, under, may_change):
    ctx.api.patch.side_effect = ApiError(409, "conflict")
    verdict = await in_force(ctx, stored(under), SECOND, under, may_change)
    assert (verdict.status, verdict.reason) == ("Unknown", "RollingOut")


async def test_an_audit_confirms_the_limits_that_the_dgd_has(ctx):
    auditing = policy(mode="Audit", defaults={"requestLimit": 8})
    assert (await in_force(ctx, stored(), auditing, FIRST)).status == "True"


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        ({"state": "pending", "rollingUpdate": {"phase": "InProgress"}}, "RollingOut"),
        ({"state": "pending"}, "RollingOut"),
        ({"state": "successful"}, "LimitsDiffer"),
    ],
)
async def test_old_pods_are_no_fault_in_a_rollout_that_the_dgds_author_began(ctx, status, reason):
    selecting = policy(defaults={"requestLimit": 8}, target={"selector": {}})
    obj = stored(selecting) | {"status": status}
    ctx.results[key_of(obj)] = Mock()

    assert (await in_force(ctx, obj, selecting, FIRST)).reason == reason


@pytest.mark.parametrize(("under", "denied"), [(None, False), (FIRST, True)])
def test_an_unreadable_update_is_denied_only_where_it_would_lose_limits(ctx, under, denied):
    old = stored(under)
    request = {
        "namespace": "default",
        "oldObject": old,
        "object": old | {"spec": {"components": 1}},
    }

    verdict = mutate(ctx, request)

    assert (bool(verdict.denials), verdict.patch) == (denied, [])
