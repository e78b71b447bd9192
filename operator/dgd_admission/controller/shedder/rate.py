"""Stores a graph's measured prefill rate in its DGD. The reconciler takes it to the frontends."""

import asyncio
import logging
import math
from collections.abc import Mapping

from dgd_admission.admission.live import POLICY_FILE_VARIABLE
from dgd_admission.admission.router_file import MAX_RATE, MeasuredRate, StoredRate, stored_rate
from dgd_admission.api.meta import Key, annotations_of
from dgd_admission.api.names import ORIGINAL_ANNOTATION, PREFILL_RATE_ANNOTATION, Json
from dgd_admission.api.policy import Policy
from dgd_admission.api.reasons import ReadyReason
from dgd_admission.clients.kube.errors import ApiError, NotLeaderError
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.controller.context import Context
from dgd_admission.controller.memory.results import GraphResult
from dgd_admission.injection.stored import read_stored
from dgd_admission.shedding.law import ControlState
from dgd_admission.shedding.setup import Measuring
from dgd_admission.shedding.sizing import Measurement, due

log = logging.getLogger(__name__)

EVENT_REASON = "PrefillRateMeasured"
PAUSE_SECONDS = 60
"""The least time between two writes, in case they are refused or somebody keeps undoing them."""
_AT_REST = (ReadyReason.RESTART_NEEDED, ReadyReason.LIMITS_NOT_WRITTEN)
"""With these reasons a graph is not ready, but none of its pods is about to change."""


class RateKeeper:
    def __init__(self, ctx: Context, key: Key) -> None:
        self._ctx, self._key = ctx, key
        self._writing: asyncio.Task[None] | None = None
        self._written_at = -math.inf

    def tick(self, states: Mapping[str, ControlState], now: float) -> None:
        """Stores the rate when due, in the background so that the thresholds never wait for it."""
        if self._writing and not self._writing.done():
            return
        if finished := self._writing:
            self._writing = None
            finished.result()
        dgd, result = self._ctx.cache.get(DGD, self._key), self._ctx.results.get(self._key)
        if not (dgd and result and result.live and (measuring := result.live.measuring)):
            return
        if now - self._written_at < PAUSE_SECONDS:
            return
        old = stored_rate(dgd)
        known = None
        if old and old.workers == measuring.workers:
            known = Measurement(old.rate.prefill_rate, old.rate.bytes_per_token)
        found = due(known, states, now, measuring.by_header)
        if found and self._is_at_rest(dgd, result) and not self._is_compared(result.live.policy):
            self._written_at = now
            self._writing = asyncio.create_task(self._store(dgd, _new_rate(dgd, measuring, found)))

    def close(self) -> None:
        if self._writing:
            self._writing.cancel()

    def _is_at_rest(self, dgd: Json, result: GraphResult) -> bool:
        """Whether the measured workers already run the current DGD and policies."""
        reason = result.readiness.reason
        return (
            (reason.ready or reason in _AT_REST)
            and result.generation == dgd["metadata"]["generation"]
            and result.policies == self._ctx.cache.ranked_policies(dgd)
        )

    def _is_compared(self, policy: Policy) -> bool:
        """Whether `dgd-admission compare` is using the policy. A rollout would spoil its run."""
        stored = self._ctx.cache.stored_policy(Key(*policy.ref))
        return bool(stored and ORIGINAL_ANNOTATION in annotations_of(stored))

    async def _store(self, dgd: Json, new: StoredRate) -> None:
        text = new.model_dump_json(by_alias=True, exclude_none=True)
        try:
            stored = await self._ctx.annotate(dgd, {PREFILL_RATE_ANNOTATION: text})
            message = f"{_describe(stored_rate(dgd), new)}. {self._consequence(stored)}"
            await self._ctx.event(stored, "Normal", EVENT_REASON, message)
        except NotLeaderError:
            return  # The loop is about to end.
        except ApiError as error:
            if error.conflict or error.not_found:
                self._written_at = -math.inf
            else:
                where = {"kind": DGD.kind, "object": str(self._key)}
                log.warning("could not store the prefill rate: %s", error, extra=where)

    def _consequence(self, dgd: Json) -> str:
        ctx = self._ctx
        stored = read_stored(dgd, ctx.config_maps.last(self._key), ctx.found_by(self._key))
        decision = ctx.mode.preview(ctx, dgd, None)(stored, ctx.cache.ranked_policies(dgd))
        names = [
            restart.component
            for restart in decision.restarts
            if any(change.field == POLICY_FILE_VARIABLE for change in restart.changes)
        ]
        if not names:
            return "No frontend is replaced for that"
        restarts = f"To admit by prompt size, Live restarts the pods of {', '.join(names)}"
        return "; ".join([restarts, *decision.risks])


def _new_rate(dgd: Json, measuring: Measuring, found: Measurement) -> StoredRate:
    old = stored_rate(dgd)
    return StoredRate(
        rate=MeasuredRate(
            prefill_rate=min(found.prefill_rate, MAX_RATE),
            bytes_per_token=found.bytes_per_token and min(found.bytes_per_token, MAX_RATE),
            serial=max(measuring.serial, old.rate.serial if old else 0) + 1,
        ),
        uid=dgd["metadata"]["uid"],
        workers=measuring.workers,
        first_ttft=old.first_ttft if old else measuring.ttft,
    )


def _describe(old: StoredRate | None, new: StoredRate) -> str:
    text = f"a rank prefills {new.rate.prefill_rate:g} tokens a second"
    if new.rate.bytes_per_token:
        text += f", and a token takes {new.rate.bytes_per_token:g} bytes"
    if old is None:
        return text
    whose = "the earlier workers'" if old.workers != new.workers else "the stored"
    return f"{text}; {whose} rate was {old.rate.prefill_rate:g}"
