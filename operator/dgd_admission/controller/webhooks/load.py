"""Warns of a new limit that is below what its pool runs right now."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import fmean
from typing import NamedTuple

from dgd_admission.admission.decision import Decision
from dgd_admission.admission.plan import PoolPlan
from dgd_admission.api.limits import Limit
from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import DYNAMO_COMPONENT_LABEL, Json
from dgd_admission.clients.frontend import FrontendClient, FrontendError, root_url
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile.ownership import pods_of
from dgd_admission.graph.template import system_port
from dgd_admission.in_force.pod_state import is_ready

_SECONDS = 1.5
_MOST_POOLS = 10
_MOST_PODS = 4
"""A webhook cannot wait long, so it samples only this many pools, and pods of each pool."""


class Lowered(NamedTuple):
    graph: Key
    component: str
    limit: Limit
    value: int
    """Per rank."""
    ranks: int
    port: int
    about: str = ""
    """The prefix of the warning."""


def lowered(dgd: Json, before: Decision, after: Decision) -> Iterator[Lowered]:
    """Yields the tightest new limit of each pool that is to run fewer requests at once."""
    had = {pool.component.name: _tightest(pool) for pool in before.effective.pools}
    for pool in after.wanted.pools:
        name, worker, tightest = pool.component.name, pool.component.worker, _tightest(pool)
        if pool.audited or not (worker and tightest and pool.ranks) or name not in had:
            continue
        if (old := had[name]) is None or tightest[0] < old[0]:
            port = system_port(dgd, after.wanted.graph.shape, pool.component)
            yield Lowered(key_of(dgd), name, tightest[1], tightest[0], pool.ranks, port)


async def below_load(ctx: Context, limits: Sequence[Lowered]) -> list[str]:
    """Returns a warning for each limit below its pool's load, if the pool answers in time."""
    warnings: dict[Lowered, str] = {}

    async def compare(client: FrontendClient, new: Lowered) -> None:
        pods = [
            pod
            for pod in pods_of(ctx, new.graph)
            if pod["metadata"]["labels"].get(DYNAMO_COMPONENT_LABEL) == new.component
            if is_ready(pod) and pod["status"].get("podIP")
        ]
        found = await asyncio.gather(*(_running(client, p, new.port) for p in pods[:_MOST_PODS]))
        counts = [count for count in found if count is not None]
        if counts and (running := round(fmean(counts) / new.ranks)) > new.value:
            warnings[new] = (
                f"{new.about}{new.component}: {new.limit} {new.value} is below the {running} "
                "requests per rank that it runs right now, so the rest will queue or be refused"
            )

    if limits:
        with suppress(TimeoutError):
            async with FrontendClient() as client, asyncio.timeout(_SECONDS):
                await asyncio.gather(*(compare(client, each) for each in limits[:_MOST_POOLS]))
    return [warnings[each] for each in limits if each in warnings]


async def _running(client: FrontendClient, pod: Json, port: int) -> float | None:
    with suppress(FrontendError):
        return await client.running(root_url(pod["status"]["podIP"], port))
    return None


def _tightest(pool: PoolPlan) -> tuple[int, Limit] | None:
    stated = pool.stated
    values = {
        Limit.REQUEST_LIMIT: stated.get(Limit.REQUEST_LIMIT),
        Limit.MAX_NUM_ACTIVE_SEQS: stated.get(Limit.MAX_NUM_ACTIVE_SEQS),
        Limit.MAX_NUM_SEQS: pool.capacity if Limit.MAX_NUM_SEQS in stated else None,
    }
    return min(((n, limit) for limit, n in values.items() if n), key=lambda x: x[0], default=None)
