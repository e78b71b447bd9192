"""A client for one frontend's admin API, which finds its port and its token threshold's form."""

import asyncio
import contextlib

from yarl import URL

from dgd_admission.api.live_status import Thresholds
from dgd_admission.clients.frontend import (
    FrontendClient,
    FrontendError,
    InvalidRequestError,
    NotFoundError,
)

_LONGEST_PAUSE = 16
"""While neither port answers, the separate port is tried at least once in this many calls."""
_UNREPORTED_BATCH_TOKENS = 10_000_000
"""The batch size, in tokens, that a frontend assumes for a worker that reports none."""


class AdminApi:
    """Uses the separate admin port where that answers, and otherwise the clients' port.

    The separate port is tried in the background, because a NetworkPolicy may drop its packets. A
    call waits `patience` seconds for the first try, and not at all for later ones.
    """

    def __init__(
        self, client: FrontendClient, clients: URL, separate: URL | None, patience: float | None
    ) -> None:
        self._client, self._clients, self._separate = client, clients, separate
        self._patience = patience
        self._probe: asyncio.Task[bool] | None = None
        self.forget()

    def forget(self) -> None:
        """Makes the next call look for the port again, as after a restart of the frontend."""
        if self._probe:
            self._probe.cancel()
        self._root, self._probe = self._clients, None
        self._takes_tokens = True
        self._first, self._failures = True, 0

    async def thresholds(self) -> dict[str, Thresholds]:
        """Returns the thresholds by model. This call finds the port, so make it before `set`."""
        await self._find_port()
        try:
            found = await self._client.thresholds(self._root)
        except FrontendError as error:
            if self._root is self._clients:
                self._failures += 1
            else:
                self.forget()
            if isinstance(error, NotFoundError):
                raise FrontendError(self._closed()) from error
            raise
        self._failures = 0
        return found

    async def set(self, model: str, thresholds: Thresholds, batch_tokens: float) -> Thresholds:
        """Sets a model's thresholds, and returns them in the form that the frontend now lists."""
        if self._takes_tokens:
            with contextlib.suppress(InvalidRequestError):
                if await self._client.set_thresholds(self._root, model, thresholds):
                    return thresholds
        thresholds = thresholds.in_batches(batch_tokens or _UNREPORTED_BATCH_TOKENS)
        await self._client.set_thresholds(self._root, model, thresholds, tokens=False)
        self._takes_tokens = False
        return thresholds

    async def _find_port(self) -> None:
        if self._separate is None:
            return
        first, self._first = self._first, False
        due = self._failures.bit_count() == 1 or self._failures % _LONGEST_PAUSE == 0
        if not self._probe and (first or (self._failures and due)):
            self._probe = asyncio.create_task(self._answers(self._separate))
            await asyncio.wait([self._probe], timeout=self._patience if first else 0)
        if self._probe and self._probe.done():
            if self._probe.result():
                self._root = self._separate
            self._probe = None

    async def _answers(self, root: URL) -> bool:
        """Whether `root` lists thresholds. Another program on that port must never get a POST."""
        try:
            await self._client.thresholds(root)
        except FrontendError:
            return False
        return True

    def _closed(self) -> str:
        if self._separate is None:
            return "its admin API is closed"
        return f"its admin API answers on neither port {self._separate.port} nor the clients' port"
