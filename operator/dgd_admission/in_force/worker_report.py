"""What a worker reports: the limits in its log, and what it registered for discovery."""

import re
from collections.abc import Iterator
from typing import Self

from dgd_admission.admission.dialects import Dialect
from dgd_admission.api.limits import Limit
from dgd_admission.api.meta import annotations_of, digest
from dgd_admission.api.names import REPORT_ANNOTATION, Json
from dgd_admission.api.stored import Stored

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_GATE_LINE = re.compile(r"Backend admission (?:gate created|limits updated)")
_DISPATCHER = re.compile(r"TCP server with dispatcher \(concurrency=(\d{1,9}), queue=(\d{1,9})\)")
_TCP_QUEUE = 40000
"""The dispatcher's own default, which the legacy gate always replaces."""
_FIELDS = {
    Limit.REQUEST_LIMIT: "engine_request_limit",
    Limit.WAITING_LIMIT: "engine_request_waiting_limit",
    Limit.QUEUE_LIMIT: "request_queue_limit",
}
_CARD_FIELDS = ("display_name", "context_length", "kv_cache_block_size", "checksum")


class Gate(Stored):
    dialect: Dialect
    limits: dict[Limit, int] = {}  # noqa: RUF012 - pydantic copies defaults
    """Per rank, except on the legacy gate, which counts per process."""


class Registration(Stored):
    instances: tuple[int, ...]
    capacity: int | None = None
    token_budget: int | None = None
    ranks: int | None = None
    kv_blocks: int | None = None
    """The KV blocks of one rank, or 0 if the engine does not know."""
    card: str | None = None
    """A digest of what frontends require to be equal across a pool."""


class WorkerReport(Stored):
    container: str
    """The ID of the container that made the report. A restarted container may have other limits."""
    gate: Gate | None = None
    registration: Registration | None = None
    unread: str | None = None
    """Why the log could not be fetched. Such a report is not stored."""

    @classmethod
    def of(cls, pod: Json) -> Self | None:
        return cls.from_text(annotations_of(pod).get(REPORT_ANNOTATION, ""))


def gate_in(log: str) -> Gate | None:
    """Returns the gate that a worker's log describes. The log may be text or JSON lines."""
    lines = [
        _COLOUR.sub("", line)
        for line in log.split("\n")
        if "Backend admission" in line or "with dispatcher" in line
    ]
    # The last line is the one in force: the first is written before the capacity is known.
    for line in filter(_GATE_LINE.search, reversed(lines)):
        found = {
            limit: re.search(rf'\b{name}(?:=|":)"?(?:Some\()?(\d{{1,9}})\b', line)
            for limit, name in _FIELDS.items()
        }
        limits = {limit: int(match[1]) for limit, match in found.items() if match}
        return Gate(dialect=Dialect.PER_RANK, limits=limits)
    for match in filter(None, map(_DISPATCHER.search, lines)):
        concurrency, queue = int(match[1]), int(match[2])
        if queue == _TCP_QUEUE:
            return Gate(dialect=Dialect.NONE)
        limits = {Limit.REQUEST_LIMIT: concurrency, Limit.QUEUE_LIMIT: queue + 1}
        return Gate(dialect=Dialect.LEGACY, limits=limits)
    return None


def registration_in(metadata: Json) -> Registration | None:
    """Reads a pod's DynamoWorkerMetadata. Returns None until it offers a model or an endpoint."""
    data = _mapping(_mapping(metadata, "spec"), "data")
    entries = [
        _mapping(_mapping(data, part), key)
        for part in ("model_cards", "endpoints")
        for key in sorted(_mapping(data, part))
    ]
    instances = {_number(entry, "instance_id") for entry in entries}
    if not entries:
        return None
    cards = (_mapping(entry, "card_json") for entry in entries if not entry.get("model_suffix"))
    card = next(filter(None, cards), {})
    runtime = _mapping(card, "runtime_config")
    return Registration(
        instances=tuple(sorted(instance for instance in instances if instance is not None)),
        capacity=_number(runtime, "max_num_seqs"),
        token_budget=_number(runtime, "max_num_batched_tokens"),
        ranks=_number(runtime, "data_parallel_size"),
        kv_blocks=_number(runtime, "total_kv_blocks"),
        card=digest(list(_card_identity(card))) if card else None,
    )


def offers_model(metadata: Json) -> bool:
    return bool(_mapping(_mapping(_mapping(metadata, "spec"), "data"), "model_cards"))


def _card_identity(value: object, depth: int = 0) -> Iterator[object]:
    if isinstance(value, dict) and depth < 6:
        for key in sorted(value):
            if key in _CARD_FIELDS:
                yield key, value[key]
            else:
                yield from _card_identity(value[key], depth + 1)


def _mapping(parent: Json, key: str) -> Json:
    """Reads defensively: the object is free-form, and any pod of the namespace can write it."""
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


def _number(parent: Json, key: str) -> int | None:
    value = parent.get(key)
    return value if type(value) is int and 0 <= value < 2**63 else None
