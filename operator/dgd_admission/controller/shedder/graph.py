"""The loop of one graph: read its frontends, step the law, and post. It knows no cluster."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from yarl import URL

from dgd_admission.api.live_status import LiveModel, Thresholds
from dgd_admission.clients.frontend import FrontendError, Frontends, NotFoundError
from dgd_admission.shedding import law, memory
from dgd_admission.shedding.law import Objective, State
from dgd_admission.shedding.reading import NAMES, Layout, Reading, continues, read, sample_of

TICK_SECONDS = 1.0
MAX_MODELS = 64
_CLOSED = "its admin API is closed"


@dataclass(frozen=True)
class Frontend:
    name: str
    url: URL
    serving: bool = True
    """One that is starting or draining is looked after too, and is not missed."""
    original: Mapping[str, Thresholds] | None = None
    """The thresholds that it had before our first post, by model. None until that is on record."""


@dataclass(frozen=True)
class Target:
    objective: Objective
    frontends: tuple[Frontend, ...]
    layout: Layout = field(default_factory=Layout)
    enforce: bool = True


Record = Callable[[Frontend, Mapping[str, Thresholds]], Awaitable[None]]
"""Keeps a frontend's original thresholds where they outlive us, or raises `FrontendError`."""


class GraphShedder:
    def __init__(self, client: Frontends, record: Record, known: Iterable[LiveModel] = ()) -> None:
        self.states: dict[str, State] = {model.name: memory.recall(model) for model in known}
        self.troubles: dict[str, str] = {}
        """Why a serving frontend could not be read or set in the last tick, by its name."""
        self.foreign_writes = 0
        self._client = client
        self._record = record
        self._readings: dict[str, Reading] = {}
        self._posted: dict[str, dict[str, Thresholds]] = {}

    async def tick(self, target: Target, now: float) -> None:
        troubles: dict[str, str] = {}

        async def attempt(frontend: Frontend, work: Awaitable[None]) -> None:
            try:
                await work
            except FrontendError as error:
                if frontend.serving:
                    troubles[frontend.name] = str(error)

        readings: dict[str, Reading] = {}
        await asyncio.gather(*(attempt(f, self._read(f, readings)) for f in target.frontends))
        self._step(target, readings, now)
        posted, self._posted = self._posted, {}
        if target.enforce:
            reached = [f for f in target.frontends if f.name in readings]
            await asyncio.gather(
                *(attempt(f, self._post(f, target, posted.get(f.name, {}))) for f in reached)
            )
        self.troubles = troubles

    async def _read(self, frontend: Frontend, readings: dict[str, Reading]) -> None:
        readings[frontend.name] = read(await self._client.metrics(frontend.url, NAMES))

    def _step(self, target: Target, readings: dict[str, Reading], now: float) -> None:
        earlier, self._readings = self._readings, readings
        pairs = [
            (earlier[name], reading)
            for name, reading in readings.items()
            if name in earlier and continues(earlier[name], reading)
        ]
        paired = {id(later) for _, later in pairs}
        frontends = sum(f.serving or id(readings.get(f.name)) in paired for f in target.frontends)
        models = sorted({model for reading in readings.values() for model in reading.models})
        # A frontend that has just started knows no model, and takes nothing away.
        for model in models[:MAX_MODELS]:
            state = self.states.get(model, State())
            if pairs:
                sample = sample_of(model, pairs, frontends, target.layout)
                enforced = any(model in posted for posted in self._posted.values())
                state = law.step(state, replace(sample, enforced=enforced), target.objective, now)
            self.states[model] = replace(state, at=now)
        if models and len(readings) == len(target.frontends):
            self.states = {model: self.states[model] for model in models[:MAX_MODELS]}

    async def _post(
        self, frontend: Frontend, target: Target, posted: Mapping[str, Thresholds]
    ) -> None:
        try:
            found = await self._client.thresholds(frontend.url)
        except NotFoundError as error:
            raise FrontendError(_CLOSED) from error
        models = [m for m in self._readings[frontend.name].models if m in self.states]
        original = frontend.original or {}
        if new := {m: found.get(m, Thresholds()) for m in models if m not in original}:
            original = {**original, **new}
            await self._record(frontend, original)
        for model in models:
            # A restart, or a rollout's new workers, bring the original values back.
            ours = (posted.get(model), original[model])
            self.foreign_writes += model in posted and found.get(model, Thresholds()) not in ours
            thresholds = self.states[model].thresholds
            if not target.layout.shared_bookings and thresholds.token_limit:
                share = thresholds.token_limit // max(sum(f.serving for f in target.frontends), 1)
                thresholds = thresholds.model_copy(update={"prefill_tokens": share})
            with contextlib.suppress(NotFoundError):  # Its workers have gone, or are not there yet.
                await self._client.set_thresholds(frontend.url, model, thresholds)
                self._posted.setdefault(frontend.name, {})[model] = thresholds


async def give_back(client: Frontends, frontend: Frontend) -> None:
    """Sets the thresholds that a frontend started with."""
    for model, thresholds in (frontend.original or {}).items():
        with contextlib.suppress(NotFoundError):
            await client.set_thresholds(frontend.url, model, thresholds)
