"""One reconcile of a graph. It reads the cache, can run again at any time, and ends in a status."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from dgd_admission.admission.choose import identity_of, rank_policies
from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import MANAGER, Json
from dgd_admission.api.reasons import Readiness, ReadyReason
from dgd_admission.clients.kube.errors import ApiError, NotLeaderError
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.controller.context import Context
from dgd_admission.controller.memory.results import GraphResult
from dgd_admission.controller.reconcile.history import with_history
from dgd_admission.controller.reconcile.protection import with_protection
from dgd_admission.controller.reconcile.results import bare_result
from dgd_admission.controller.runtime.queue import RECONCILE_TIMEOUT
from dgd_admission.graph.model import GraphError

_QUIET_RACES = 3
_REPORTING_SECONDS = 15
"""The part of a reconcile's time that is reserved for reporting a timeout."""


async def reconcile_graph(ctx: Context, key: Key) -> float | None:
    """Returns the seconds until the next reconcile, or None if watch events are enough."""
    dgd = ctx.cache.get(DGD, key)
    if dgd is None or dgd["metadata"].get("deletionTimestamp"):
        ctx.forget_graph(key)
        _enqueue_policies(ctx, key)
        return None
    if ctx.mode.runs_pods and dgd.get("status", {}).get("managedBy") != MANAGER:
        return 1  # Another CRD serves this DGD now, so the mode is about to change.
    try:
        async with asyncio.timeout(RECONCILE_TIMEOUT - _REPORTING_SECONDS):
            result, recheck = await ctx.mode.reconcile(ctx, dgd)
    except GraphError as error:
        ctx.slots.release(key)
        message = f"nothing is changed: {error}"
        result, recheck = _failed(ctx, dgd, Readiness(ReadyReason.INVALID_GRAPH, message)), None
    except NotLeaderError:
        raise
    except Exception as error:
        memory = ctx.memory(dgd)
        memory.races += _is_race(error)
        if not (_is_race(error) and ctx.results.get(key)) or memory.races > _QUIET_RACES:
            with suppress(ApiError):
                await _publish(ctx, dgd, _failed(ctx, dgd, _readiness_after(error)))
        raise
    ctx.memory(dgd).races = 0
    await _publish(ctx, dgd, result)
    return recheck


async def _publish(ctx: Context, dgd: Json, result: GraphResult) -> None:
    """The result is stored last, because the mode may compare it with the previous one."""
    result = await with_history(ctx, dgd, with_protection(ctx, dgd, result))
    try:
        await ctx.mode.report(ctx, dgd, result)
    finally:
        ctx.results.publish(result)
        _enqueue_policies(ctx, result.key)


def _enqueue_policies(ctx: Context, key: Key) -> None:
    """A suspended policy may have had the graph until now, whatever that policy targets."""
    for policy in (*ctx.cache.policies(key), *ctx.cache.suspended_policies(key.namespace)):
        ctx.enqueue_policy(Key(*policy.ref))


def _failed(ctx: Context, dgd: Json, readiness: Readiness) -> GraphResult:
    """Returns the result of a failed reconcile, with the pools as they were last known."""
    key = key_of(dgd)
    ctx.slots.wait(key, None)
    result = bare_result(dgd, rank_policies(identity_of(dgd), ctx.cache.policies(key)), readiness)
    last = ctx.results.get(key)
    return replace(result, pools=last.pools, progress=last.progress) if last else result


def _is_race(error: Exception) -> bool:
    """Whether the cache was a moment behind, in which case the next reconcile follows at once."""
    return isinstance(error, ApiError) and (error.conflict or error.not_found)


def _readiness_after(error: Exception) -> Readiness:
    if isinstance(error, ApiError):
        answer = f"answered with HTTP status {error.status}" if error.status else "did not answer"
        message = f"the API server {answer}, and the request will be repeated"
        return Readiness(ReadyReason.RETRYING, message, error.message)
    if isinstance(error, TimeoutError):
        return Readiness(ReadyReason.RETRYING, "the reconcile took too long, and will be repeated")
    message = f"dgd-admission failed on this DGD with a {type(error).__name__}; its log says where"
    return Readiness(ReadyReason.INTERNAL_ERROR, message)
