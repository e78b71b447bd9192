"""One graph's tick: read the frontends, step the control law, and post. It needs no cluster."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dgd_admission.admission.objectives import Objectives
from dgd_admission.api.live_status import LiveModel, Thresholds
from dgd_admission.api.policy import MAX_MODELS
from dgd_admission.clients.frontend import (
    FrontendClient,
    FrontendError,
    HangError,
    NoConnectionError,
)
from dgd_admission.controller.shedder.accounts import Accounts, CounterIncrement
from dgd_admission.controller.shedder.link import Frontend, Link, Record
from dgd_admission.controller.shedder.steering import Steering
from dgd_admission.shedding import coverage
from dgd_admission.shedding.catalog import ModelCatalog, catalog_of
from dgd_admission.shedding.coverage import Loads, Unseen
from dgd_admission.shedding.health import ModelHealth
from dgd_admission.shedding.law import ControlState
from dgd_admission.shedding.reading import STARTED, PoolLayout, ScrapePair
from dgd_admission.shedding.sampling import GraphScrapes
from dgd_admission.shedding.shutdown import is_closed, reopened

TICK_SECONDS = 1.0
_SHUTDOWN_SECONDS = 3
"""For this long after its last tick, a leader can be sure that no new leader has started."""


@dataclass(frozen=True)
class TickInputs:
    objectives: Objectives
    frontends: tuple[Frontend, ...]
    layout: PoolLayout = field(default_factory=PoolLayout)
    enforce: bool = True
    models: frozenset[str] = frozenset()
    """The models that the DGD names, which are never mistaken for LoRA adapters."""
    by_header: bool = False
    """Whether a guard puts each request's size in a header, so bytes per token must be measured."""
    sized_ttft: float = 0.0
    """The `ttft` for which the router's size classes were computed."""


class GraphShedder:
    def __init__(
        self,
        client: FrontendClient,
        record: Record,
        known: Iterable[LiveModel] = (),
        count: Callable[[Sequence[CounterIncrement]], None] = lambda _: None,
    ) -> None:
        self.troubles: dict[str, str] = {}
        """Why a serving frontend could not be read or set in the last tick, by its name."""
        self.foreign_writes = 0
        self._client = client
        self._record = record
        self._count = count
        self._steering = Steering(known)
        self._accounts = Accounts()
        self._links: dict[str, Link] = {}
        self._loads: Loads = {}
        self._catalog = ModelCatalog()
        self._last_tick: tuple[TickInputs, float] | None = None
        self._last_open: dict[str, Thresholds] = {}
        """By model, the highest class's last thresholds that were not closed."""

    @property
    def states(self) -> Mapping[str, ControlState]:
        return self._steering.states

    @property
    def health(self) -> Mapping[str, ModelHealth]:
        accounts = self._accounts
        return {
            model: replace(
                health,
                ledgers=accounts.ledgers.get(model, {}),
                overwritten=accounts.is_overwritten(model),
            )
            for model, health in self._steering.health.items()
        }

    @property
    def pairs(self) -> list[ScrapePair]:
        return [link.pair for link in self._links.values() if link.pair]

    def close(self) -> None:
        """Ends the requests that run in the background. None of them changes a frontend."""
        for link in self._links.values():
            link.close()

    async def reopen(self, now: float) -> None:
        """Reopens every closed frontend at shutdown, because no further tick may come."""
        if not self._last_tick or now - self._last_tick[1] > _SHUTDOWN_SECONDS:
            return
        target = self._last_tick[0]
        lower = {c.name for c in target.objectives.classes if not target.objectives.is_highest(c)}

        async def post(link: Link) -> None:
            highest = link.frontend.class_name not in lower
            if wanted := {
                model: reopened(has, self._last_open.get(model, Thresholds()), highest)
                for model, has in self._wanted(target, link.frontend.class_name).items()
                if is_closed(has) or is_closed((link.posted_before | link.posted).get(model, has))
            }:
                await link.post(wanted, self._record)

        try:
            await _each(
                [link for link in self._links.values() if link.posted_before or link.posted], post
            )
        finally:
            self.close()

    async def tick(self, target: TickInputs, now: float) -> None:
        """Runs one tick. After an internal error it posts the last good thresholds, then raises."""
        self._last_tick = target, now
        links = self._follow(target.frontends)
        unread = await _each(links, lambda link: link.read(target.by_header))
        try:
            self._step(target, links, unread, now)
        finally:
            self._last_open = {
                model: self._last_open.get(model, Thresholds()) if is_closed(has) else has
                for model, has in self._wanted(target, "").items()
            }
            away = (HangError, NoConnectionError)
            reached = []
            for link in links:
                if target.enforce and not isinstance(unread.get(link.frontend.name), away):
                    reached.append(link)
                else:
                    link.skip_post(keeps_ours=target.enforce)
            unset = await _each(reached, lambda link: self._post(link, target))
            self.foreign_writes += sum(len(link.overwritten) for link in links)
            self._count(
                self._accounts.step(links, self._catalog, self.states, target.objectives, now)
            )
        errors = unset | unread
        self.troubles = {
            name: str(error)
            for name, error in errors.items()
            if isinstance(error, FrontendError) and self._links[name].frontend.serving
        }
        for error in (*unset.values(), *unread.values()):
            if not isinstance(error, FrontendError):
                raise error

    def _follow(self, frontends: Iterable[Frontend]) -> list[Link]:
        old, self._links = self._links, {}
        for frontend in frontends:
            link = old.get(frontend.name)
            if link and link.frontend.urls == frontend.urls:
                old.pop(frontend.name).frontend = frontend
            else:
                link = Link(self._client, frontend)
            self._links[frontend.name] = link
        for link in old.values():
            link.close()
        return list(self._links.values())

    def _step(
        self, target: TickInputs, links: Sequence[Link], unread: Mapping[str, Exception], now: float
    ) -> None:
        readings = [link.latest for link in links if link.current]
        pairs = {link.frontend.name: link.pair for link in links if link.pair}
        if readings:
            owners = self._catalog.owners
            self._catalog = catalog_of(readings, pairs.values(), target.models, owners)
        models = list(self._catalog.names)[:MAX_MODELS] if readings else []
        registered = {name for reading in readings for name in reading.totals}
        self._steering.follow(models, None if unread else registered)

        unseen = {
            link.frontend.name: _why_unseen(link.frontend, unread.get(link.frontend.name))
            for link in links
            if not link.pair
        }
        classes, missed = self._cover(target, pairs, unseen)
        view = None
        if scale := coverage.scale(self._loads, pairs):
            others = [self._links[name].latest for name in coverage.carrying(self._loads, pairs)]
            # At a frontend's first reading, its requests may have been running for a long time.
            others += [link.latest for link in links if link.current and not link.pair]
            leaving = [link.latest for link in links if link.pair and not link.frontend.serving]
            view = GraphScrapes(
                list(pairs.values()),
                self._catalog,
                target.layout,
                scale,
                others,
                leaving,
                classes,
                target.sized_ttft,
                missed,
            )
        for model in list(self.states):
            if self._accounts.is_overwritten(model):
                self._steering.forget_demand(model)  # More replicas would not end such refusals.
            seen = view if model in models else None
            self._steering.step(model, seen, target.objectives, self._enforced(model, links), now)

    def _cover(
        self, target: TickInputs, pairs: Mapping[str, ScrapePair], unseen: Mapping[str, Unseen]
    ) -> tuple[dict[str, tuple[list[ScrapePair], float]], bool]:
        """Updates the frontends' loads. Returns the view's `classes` and `misses_a_class`.

        An unread frontend is estimated from the other frontends of its class, never from another
        class.
        """
        loads: dict[str, float] = {}
        classes, missed = {}, False
        for class_name in dict.fromkeys(frontend.class_name for frontend in target.frontends):
            names = {f.name for f in target.frontends if f.class_name == class_name}
            own = {name: pair for name, pair in pairs.items() if name in names}
            lost = {name: why for name, why in unseen.items() if name in names}
            loads |= (found := coverage.step(self._loads, own, lost))
            if not class_name:
                continue
            if scale := coverage.scale(found, own):
                classes[class_name] = list(own.values()), scale
            elif coverage.carrying(found, own) or Unseen.SERVING in lost.values():
                missed = True
        self._loads = loads
        return classes, missed

    def _enforced(self, model: str, links: Sequence[Link]) -> bool:
        """Whether every frontend that took requests for the model had our thresholds."""
        names = self._catalog.names.get(model, ())
        lacking = [link for link in links if model not in link.posted or model in link.overwritten]
        return len(lacking) < len(links) and not any(
            link.pair.gained(name, STARTED) for link in lacking if link.pair for name in names
        )

    def _wanted(self, target: TickInputs, class_name: str) -> dict[str, Thresholds]:
        sharing = 1 if target.layout.shared_load else sum(f.serving for f in target.frontends)
        wanted = {}
        for model, health in self._steering.health.items():
            thresholds = health.of_class(class_name)
            if sharing > 1 and thresholds.token_limit:
                share = thresholds.token_limit // sharing
                thresholds = thresholds.model_copy(update={"prefill_tokens": share})
            if model not in self._catalog.adapters:
                wanted[model] = thresholds
        return wanted

    async def _post(self, link: Link, target: TickInputs) -> None:
        await link.post(self._wanted(target, link.frontend.class_name), self._record)


def _why_unseen(frontend: Frontend, error: Exception | None) -> Unseen:
    if error is None:
        return Unseen.FRESH
    if isinstance(error, NoConnectionError):
        return Unseen.DOWN
    return Unseen.SERVING if frontend.serving else Unseen.LEAVING


async def _each(
    links: Sequence[Link], work: Callable[[Link], Awaitable[None]]
) -> dict[str, Exception]:
    """Works on all frontends at once, and returns the errors by frontend."""
    errors: dict[str, Exception] = {}

    async def attempt(link: Link) -> None:
        try:
            await work(link)
        except Exception as error:  # One frontend's fault must not stop the others.
            errors[link.frontend.name] = error

    if len(links) == 1:
        await attempt(links[0])  # This saves a task, and so two iterations of the event loop.
    else:
        await asyncio.gather(*map(attempt, links))
    return errors
