"""The shedder's requests to one frontend pod, and what it remembers of the pod between ticks."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace

from yarl import URL

from dgd_admission.api.live_status import Thresholds
from dgd_admission.clients.admin_api import AdminApi
from dgd_admission.clients.frontend import FrontendClient, FrontendError, HangError, NotFoundError
from dgd_admission.shedding.catalog import catalog_of, tracked_workers
from dgd_admission.shedding.reading import (
    BATCH_TOKENS,
    NAMES,
    Scrape,
    ScrapePair,
    continues,
    gain,
    read,
)

_PATIENCE_SECONDS = 0.2
"""How long the first tick of a frontend waits for its separate admin port."""
_DISCOVERY_TICKS = 15
"""How often a frontend before 1.7 is asked which of the workers on its page still exist."""


@dataclass(frozen=True)
class Frontend:
    name: str
    url: URL
    """The URL of the clients' port, which also serves the metrics."""
    serving: bool = True
    """False while it starts or drains. It then still gets thresholds, but errors go unreported."""
    original: Mapping[str, Thresholds] | None = None
    """Its thresholds before our first post, by model. None until they are recorded on the pod."""
    admin_url: URL | None = None
    """Where newer Dynamo releases serve the admin API. With None, only `url` is tried."""
    class_name: str = ""
    """Empty where the graph has no classes."""
    record_damaged: bool = False
    """Whether the pod's record of `original` is unreadable. Its thresholds are then ours."""

    @property
    def urls(self) -> tuple[URL, URL | None]:
        return self.url, self.admin_url


Record = Callable[[Frontend, Mapping[str, Thresholds]], Awaitable[None]]
"""Stores a frontend's original thresholds beyond this process, or raises `FrontendError`."""


class Link:
    def __init__(self, client: FrontendClient, frontend: Frontend) -> None:
        self.frontend = frontend
        self.latest = Scrape()
        self.current = False
        """Whether `latest` is of this tick."""
        self.pair: ScrapePair | None = None
        self.gain: ScrapePair | None = None
        """Like `pair`, but it starts at the last page that was read, however long ago."""
        self.posted: dict[str, Thresholds] = {}
        """The thresholds that the frontend accepted in the last tick, by model."""
        self.posted_before: dict[str, Thresholds] = {}
        """The latest thresholds that it accepted in earlier ticks, by model."""
        self.overwritten: frozenset[str] = frozenset()
        """The models whose thresholds somebody else had set when the last tick posted."""
        self._original: dict[str, Thresholds] = {}
        self._counted: Scrape | None = None
        self._client = client
        self._admin = AdminApi(client, frontend.url, frontend.admin_url, _PATIENCE_SECONDS)
        self._probe: asyncio.Task[HangError | None] | None = None
        self._hang = HangError()
        self._listed: frozenset[str] = frozenset()
        self._gone: frozenset[str] = frozenset()
        self._ticks = 0

    def close(self) -> None:
        self._admin.forget()
        if self._probe:
            self._probe.cancel()

    async def read(self, with_guard: bool = False) -> None:
        """Scrapes the frontend. After a hang it is probed in the background, and delays no tick."""
        earlier = self.latest if self.current else None
        self.current, self.pair, self.gain = False, None, None
        self.posted_before |= self.posted
        if self._probe and not self._probe.done():
            raise HangError(*self._hang.args)
        probe, self._probe = self._probe, None
        try:
            if probe and (hang := probe.result()):
                raise hang
            reading = read(await self._client.metrics(self.frontend.url, NAMES))
        except HangError as error:
            self._hang, self._probe = error, asyncio.create_task(self._still_hangs())
            raise
        reading = await self._without_departed(reading)
        if with_guard and (admin := self.frontend.admin_url):
            reading = replace(reading, body_bytes=await self._client.body_bytes(admin))
        self.gain, self._counted = (
            gain(self._counted, reading) if self._counted else (None, reading)
        )
        if earlier and continues(earlier, reading):
            self.pair = ScrapePair(earlier, reading)
        else:
            self._admin.forget()
        self.latest, self.current = reading, True

    def skip_post(self, keeps_ours: bool) -> None:
        """Records that this tick posts nothing. `keeps_ours`: our earlier thresholds remain."""
        self.posted, self.overwritten = {}, frozenset()
        self.posted_before = self.posted_before if keeps_ours else {}

    async def post(self, wanted: Mapping[str, Thresholds], record: Record) -> None:
        """Posts the wanted thresholds, even if they look unchanged.

        The workers of a new Dynamo namespace start with the original values, and the frontend lists
        only the thresholds of the first namespace.
        """
        posted, self.posted, self.overwritten = self.posted, {}, frozenset()
        found = await self._admin.thresholds()
        models = [m for m in wanted if m in found or (self.current and m in self.latest.totals)]
        original = self.frontend.original or {}
        # If the record is lost, our own thresholds must not be recorded as the original ones.
        own = ({} if self.frontend.record_damaged else found) | self._original
        if new := {m: own.get(m, Thresholds()) for m in models if m not in original}:
            original = {**original, **new}
            await record(self.frontend, original)
        self._original |= original
        # A restart, or a rollout's new workers, bring the original values back.
        known = [model for model in models if model in posted and model in found]
        self.overwritten = frozenset(m for m in known if found[m] not in (posted[m], original[m]))
        for model in models:
            with contextlib.suppress(NotFoundError):  # The model has no workers right now.
                batch_tokens = self.latest.value(model, BATCH_TOKENS)
                self.posted[model] = await self._admin.set(model, wanted[model], batch_tokens)

    async def _still_hangs(self) -> HangError | None:
        try:
            await self._client.metrics(self.frontend.url, NAMES)
        except FrontendError as error:
            return error if isinstance(error, HangError) else None
        return None

    async def _without_departed(self, reading: Scrape) -> Scrape:
        """Drops departed workers, whose gauges can stay on the page for good before Dynamo 1.7."""
        if reading.workers or len(listed := tracked_workers(reading)) < 2:
            return reading
        self._ticks += 1
        if listed != self._listed or self._ticks % _DISCOVERY_TICKS == 0:
            self._listed = listed
            with contextlib.suppress(FrontendError):
                present = set(map(str, await self._client.discovered(self.frontend.url)))
                self._gone = listed - present if listed & present else frozenset()
        return reading.without(self._gone) if self._gone else reading


async def restore_thresholds(client: FrontendClient, frontend: Frontend) -> None:
    """Restores the thresholds that a frontend had before `Live`."""
    admin = AdminApi(client, frontend.url, frontend.admin_url, patience=None)
    try:
        await admin.thresholds()
        reading = Scrape()
        with contextlib.suppress(FrontendError):
            reading = read(await client.metrics(frontend.url, NAMES))
        # An earlier release's record can list a LoRA adapter, with values that were ours. Base
        # models are set last, so that their values win.
        original = frontend.original or {}
        adapters = catalog_of([reading]).adapters
        for model in sorted(original, key=lambda name: name not in adapters):
            with contextlib.suppress(NotFoundError):
                await admin.set(model, original[model], reading.value(model, BATCH_TOKENS))
    finally:
        admin.forget()
