"""Rollout states that only several failures in a row lead to."""

import copy
from dataclasses import replace

from dgd_admission.api.names import DYNAMO_COMPONENT_LABEL, REVISION_LABEL
from dgd_admission.in_force.pod_state import Phase, Replica
from dgd_admission.standalone.rollout.model_change import Move
from dgd_admission.standalone.rollout.scarcity import Scarcity
from dgd_admission.standalone.rollout.step import Desired, next_step
from tests.support.rendering import disaggregated
from tests.support.rollout_model import World

WAITING = (Replica("new", Phase.UNPLACED, cause="1 Insufficient nvidia.com/gpu"),)


def pools():
    step = World(gpus=4).want(disaggregated(2, 2)).settle().step
    by_name = {pool.name: pool for pool in step.pools}
    return by_name["prefill"], by_name["decode"]


def heading_elsewhere(pool):
    """With a new revision in another Dynamo namespace, whose pod has no place."""
    new = replace(pool.target, replicas=1, pods=WAITING).noting(scope="new", proven=False)
    return replace(pool, target=new, old=(pool.target,))


def test_a_namespace_may_be_serving_while_a_deployment_is_unreadable():
    prefill, decode = pools()
    decode = replace(decode, target=decode.target.noting(proven=False, served=0))
    move = Move([heading_elsewhere(prefill), heading_elsewhere(decode)], "new")
    kept = [move.without_dead_scopes(all_known)[0].old_replicas for all_known in (True, False)]
    assert kept == [0, 2]


def test_a_removed_pool_that_lacks_a_pod_keeps_the_rest_while_another_pool_awaits_a_gpu():
    prefill, decode = pools()
    owed = heading_elsewhere(replace(prefill, replicas=3))
    lacking = replace(decode.target, pods=decode.target.pods[:1])
    removed = replace(decode, replicas=0, removed=True, target=lacking, old=(decode.target,))
    assert Scarcity([owed, removed], 0, allow_downtime=False).stepped()[1] == removed


def in_new_namespace(revision, component, id_):
    template = copy.deepcopy(revision.record.template)
    template["metadata"]["labels"] |= {DYNAMO_COMPONENT_LABEL: component, REVISION_LABEL: id_}
    record = revision.record.model_copy(update={"template": template, "scope": "new"})
    return replace(revision, record=record)


def test_a_failing_pod_of_an_earlier_name_does_not_call_off_the_renamed_pools_move():
    old = pools()[1].target
    failing = in_new_namespace(old, "decode", "failing").noting(proven=False, served=0)
    failing = replace(failing, replicas=1, pods=(Replica("new", Phase.FAILING, cause="crashes"),))
    existing = {"decode": [old, failing], "renamed": [in_new_namespace(old, "renamed", "good")]}

    step = next_step(Desired({"renamed": 2}), existing)

    assert {pool.name: pool.target.replicas for pool in step.pools}["renamed"] == 2
