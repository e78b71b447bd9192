"""Restoring a policy after other writers, lost responses and a killed process."""

import copy

import jsonpatch
import pytest

from dgd_admission.api.meta import Key
from dgd_admission.cli.compare import override
from dgd_admission.cli.compare.override import PolicyOverride
from dgd_admission.clients.kube.api import ApiError

KEY = Key("default", "chat")
OWNERS = [{"manager": "helm"}]


def spec(limit):
    return {"target": {"name": "chat"}, "decode": {"requestLimit": limit}}


class Server:
    """One policy, with the API server's defaults, generations and field owners."""

    def __init__(self):
        metadata = {"generation": 1, "managedFields": OWNERS}
        self.policy = {"metadata": metadata, "spec": spec(1) | {"mode": "Enforce"}}
        self.loses_an_answer = False

    async def get(self, *_):
        return copy.deepcopy(self.policy)

    async def create(self, policy):
        self.policy = policy
        policy["metadata"]["generation"] = 1
        return policy

    async def delete(self, *_):
        self.policy = None

    async def patch(self, _kind, _namespace, _name, patch):
        if isinstance(patch, dict):
            self.policy["metadata"] |= patch["metadata"]
        else:
            patched = jsonpatch.apply_patch(self.policy, patch)
            self.policy["metadata"] = patched["metadata"]
            self.edit(patched["spec"])
        if self.loses_an_answer:
            self.loses_an_answer = False
            raise ApiError(0, "no answer")
        return await self.get()

    def edit(self, new):
        if (new := {"mode": "Enforce"} | new) != self.policy["spec"]:
            self.policy["spec"] = new
            self.policy["metadata"]["generation"] += 1
            self.policy["metadata"]["managedFields"] = [{"manager": "another"}]

    @property
    def state(self):
        metadata, limit = self.policy["metadata"], self.policy["spec"]["decode"]["requestLimit"]
        return limit, metadata["annotations"], metadata["managedFields"] == OWNERS


@pytest.fixture
async def lent(monkeypatch):
    monkeypatch.setattr(override, "_RETRY_SECONDS", 0)
    lent = PolicyOverride(Server(), KEY, generation=1)
    await lent.set(spec(2))
    return lent


async def restore(server):
    return await PolicyOverride(server, KEY, None, may_have_written=True).restore()


async def test_restore_finishes_the_job_of_a_killed_comparison(lent):
    await lent.set(spec(3))
    assert await restore(lent.api) == "Restored policy chat."
    assert lent.api.state == (1, {}, True)


async def test_restore_keeps_an_edit_that_came_after_the_kill(lent):
    lent.api.edit(spec(9))
    assert '"requestLimit": 1' in await restore(lent.api)
    assert lent.api.state == (9, {}, False)


async def test_an_edit_during_the_comparison_stays(lent):
    lent.api.edit(spec(9))
    assert "as someone else changed it" in await lent.restore()
    assert lent.api.state == (9, {}, False)


@pytest.mark.parametrize("switches_again", [False, True])
async def test_the_original_spec_is_restored_even_if_its_annotation_is_lost(lent, switches_again):
    lent.api.policy["metadata"]["annotations"] = {}
    if switches_again:
        await lent.set(spec(3))
    await lent.restore()
    assert lent.api.state == (1, {}, True)


async def test_a_lost_response_does_not_stop_the_restoration(lent):
    lent.api.loses_an_answer = True
    assert await lent.restore() == "Restored policy chat."
    assert lent.api.state == (1, {}, True)


async def test_a_switch_whose_response_was_lost_is_reverted(lent):
    lent.api.loses_an_answer = True
    with pytest.raises(ApiError):
        await lent.set(spec(3))
    await lent.restore()
    assert lent.api.state == (1, {}, True)


async def test_a_temporary_policy_is_deleted_after_any_number_of_switches():
    lent = PolicyOverride.of(Server(), KEY, current=None)
    for limit in (2, 3):
        await lent.set(spec(limit))
    await lent.restore()
    assert lent.api.policy is None
