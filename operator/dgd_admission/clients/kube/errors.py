"""Classifies failed requests. This is the only place that parses the API server's messages."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import NamedTuple, Self

from dgd_admission.api.names import Json
from dgd_admission.clients.kube.wire import decode

_REFUSALS = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)
# The API server answers both with a 500, and gives neither a code.
_WEBHOOK_DOWN = "failed calling webhook"
_MISTYPED_APPLY = "failed to create typed patch object"


class StatusCause(NamedTuple):
    """An entry of a Status's `details.causes`."""

    reason: str
    field: str
    message: str


class ApiError(Exception):
    """A request that failed. `status` is the HTTP status, or 0 where there was no answer."""

    def __init__(
        self, status: int, message: str, reason: str = "", causes: Sequence[StatusCause] = ()
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.reason = reason
        self.causes = tuple(causes)

    @classmethod
    def from_status(cls, status: Json) -> Self:
        causes = [
            StatusCause(*(cause.get(name, "") for name in StatusCause._fields))
            for cause in (status.get("details") or {}).get("causes") or ()
        ]
        return cls(status["code"], str(status["message"]), status.get("reason", ""), causes)

    @classmethod
    def from_response(cls, code: int, body: bytes) -> Self:
        """Reads an error response, which is not a Status if it comes from a proxy."""
        try:
            return cls.from_status(decode(body) | {"code": code})
        except (ValueError, KeyError, TypeError, AttributeError):
            return cls(code, body.decode(errors="replace").strip()[:500] or f"HTTP status {code}")

    @property
    def not_found(self) -> bool:
        return self.status == HTTPStatus.NOT_FOUND

    @property
    def conflict(self) -> bool:
        """The object exists already, or is not the one that a precondition names."""
        return self.status == HTTPStatus.CONFLICT

    @property
    def invalid(self) -> bool:
        """A field has a wrong value, or a JSON patch's `test` has failed."""
        return self.status == HTTPStatus.UNPROCESSABLE_ENTITY

    @property
    def expired(self) -> bool:
        """The resource version is too old to watch or list from."""
        return self.status == HTTPStatus.GONE

    @property
    def refused(self) -> bool:
        """The same request would fail again, until a person changes something."""
        mistyped = self._internal and _MISTYPED_APPLY in self.message
        return self.status in _REFUSALS or mistyped

    @property
    def transient(self) -> bool:
        """The server is unreachable, busy or failing. A write may have succeeded anyway."""
        failing = self.status >= HTTPStatus.INTERNAL_SERVER_ERROR and not self.refused
        return failing or self.status in (0, HTTPStatus.TOO_MANY_REQUESTS)

    @property
    def namespace_terminating(self) -> bool:
        """The namespace is being deleted. This implies `refused`."""
        return any(cause.reason == "NamespaceTerminating" for cause in self.causes)

    @property
    def webhook_down(self) -> bool:
        """A webhook cannot be called. This implies `transient`, though it can last for hours."""
        return self._internal and _WEBHOOK_DOWN in self.message

    @property
    def _internal(self) -> bool:
        return self.status == HTTPStatus.INTERNAL_SERVER_ERROR


class NotLeaderError(Exception):
    """A write by a replica that does not hold the Lease. It was not sent."""
