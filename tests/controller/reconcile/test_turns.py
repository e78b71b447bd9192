from unittest.mock import AsyncMock, Mock

import pytest

from dgd_admission.api.meta import Key
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.controller.cache.store import Cache
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile import turns
from dgd_admission.controller.runtime.settings import OperatingMode, Settings


@pytest.mark.parametrize(("other", "granted"), [({}, False), ({"deletionTimestamp": "now"}, True)])
def test_a_graph_not_yet_looked_at_holds_up_a_turn_unless_it_is_being_deleted(other, granted):
    ctx = Context(AsyncMock(), Cache(), Settings(), OperatingMode.STANDALONE, Mock(), Mock())
    metadata = {"namespace": "default", "name": "other", "resourceVersion": "1", **other}
    ctx.cache.put(DGD, {"metadata": metadata, "spec": {}})
    assert turns.claim(ctx, Key("default", "chat"), None) == granted
