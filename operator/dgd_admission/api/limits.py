"""The limits of a pool, and where each value comes from."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple, TypeAlias


class Limit(StrEnum):
    """The limits, named as in a policy: four of the engine, then three of Dynamo's gate."""

    MAX_NUM_SEQS = "maxNumSeqs"
    MAX_NUM_ACTIVE_SEQS = "maxNumActiveSeqs"
    MAX_NUM_QUEUED_REQS = "maxNumQueuedReqs"
    MAX_NUM_BATCHED_TOKENS = "maxNumBatchedTokens"
    REQUEST_LIMIT = "requestLimit"
    WAITING_LIMIT = "waitingLimit"
    QUEUE_LIMIT = "queueLimit"


SEQUENCE_LIMITS = (Limit.MAX_NUM_SEQS, Limit.MAX_NUM_ACTIVE_SEQS, Limit.MAX_NUM_QUEUED_REQS)
ENGINE_LIMITS = (*SEQUENCE_LIMITS, Limit.MAX_NUM_BATCHED_TOKENS)
GATE_LIMITS = (Limit.REQUEST_LIMIT, Limit.WAITING_LIMIT, Limit.QUEUE_LIMIT)
CAPACITY, ACTIVE_CAP, QUEUED_CAP, BUDGET = ENGINE_LIMITS
REQUEST, WAITING, QUEUE = GATE_LIMITS

SCOPES = {
    Limit.MAX_NUM_SEQS: "as the engine counts",
    Limit.MAX_NUM_ACTIVE_SEQS: "per engine",
    Limit.MAX_NUM_QUEUED_REQS: "across ranks",
    Limit.MAX_NUM_BATCHED_TOKENS: "as the engine counts",
    **dict.fromkeys(GATE_LIMITS, "per rank"),
}


class Origin(StrEnum):
    """Where a limit's value comes from, in order of falling precedence."""

    MANIFEST = "manifest"
    TUNED = "tuned"
    POLICY = "policy"
    DERIVED = "derived"
    DEFAULT = "default"


class Resolved(NamedTuple):
    """The effective value of a limit. None means unknown or, for a default, unlimited."""

    value: int | None
    origin: Origin


Limits: TypeAlias = Mapping[Limit, Resolved]

UNSET = Resolved(None, Origin.DEFAULT)
INJECTED_ORIGINS = (Origin.TUNED, Origin.POLICY, Origin.DERIVED)


def counts_requests(limits: Iterable[str]) -> bool:
    """Whether any limit is not the token budget. Only then are the gate's limits derived."""
    return any(limit != Limit.MAX_NUM_BATCHED_TOKENS for limit in limits)


def can_refuse(limits: Limits) -> bool:
    """Whether a limit is set that refuses requests, and does not only size a batch or a queue."""
    refusing = (Limit.REQUEST_LIMIT, Limit.WAITING_LIMIT, Limit.MAX_NUM_QUEUED_REQS)
    return any(limits.get(limit, UNSET).origin != Origin.DEFAULT for limit in refusing)
