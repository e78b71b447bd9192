"""Creating one of a graph's objects without taking over a foreign one, and how a write can fail."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from dgd_admission.api.meta import key_of
from dgd_admission.api.names import Json
from dgd_admission.api.reasons import Readiness, ReadyReason
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import kind_of
from dgd_admission.controller.context import Context

_NO_SUCH_VERSION = "1"
_REPLACED_WHOLE = ("rules", "selector", "subjects")


class Setback(NamedTuple):
    """A write that failed, and that blocks no other write."""

    readiness: Readiness
    """With a ready reason, the message is only listed among the findings."""
    recheck: float | None = None


class RefusedError(Exception):
    """An object cannot be written, and trying again at once would not help."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.readiness = Readiness(ReadyReason.WRITE_REFUSED, message, detail)


class NotYetError(Exception):
    """Something that is being deleted stands in the way."""


def title(obj: Json) -> str:
    return f"{obj['kind']} {obj['metadata']['name']}"


@contextmanager
def refusals(obj: Json) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.namespace_terminating:
            raise NotYetError("the namespace is being deleted") from error
        # Somebody's webhook can stay down for hours, and the status should show that.
        if error.refused or error.webhook_down:
            raise RefusedError(f"the API server refused {title(obj)}", error.message) from error
        raise


async def create(ctx: Context, obj: Json) -> tuple[Json, bool]:
    """Creates an object, or fetches the existing one of that name. Also returns whether it is new.

    An apply with an impossible `resourceVersion` can create an object, but cannot take one over.
    """
    try:
        metadata = obj["metadata"] | {"resourceVersion": _NO_SUCH_VERSION}
        return await ctx.api.apply(obj | {"metadata": metadata}), True
    except ApiError as error:
        if (error.conflict or error.invalid) and (
            other := await ctx.api.get(kind_of(obj), *key_of(obj))
        ):
            return other, False
        raise


def contains(live: object, wanted: object) -> bool:
    """Whether `live` has all of `wanted`. The API server and others may have added to it."""
    if live == wanted:
        return True
    if isinstance(wanted, dict) and isinstance(live, dict):
        return all(
            live.get(key) == value if key in _REPLACED_WHOLE else contains(live.get(key), value)
            for key, value in wanted.items()
        )
    if isinstance(wanted, list) and isinstance(live, list):
        return all(any(contains(item, value) for item in live) for value in wanted)
    return False
