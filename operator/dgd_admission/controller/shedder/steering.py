"""Steps each model's control law, and keeps the last good thresholds if a step fails."""

import logging
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from dgd_admission.admission.objectives import Objectives
from dgd_admission.api.live_status import LiveClass, LiveModel, Thresholds
from dgd_admission.shedding import law, memory, signals, stuck
from dgd_admission.shedding.demand import Demand
from dgd_admission.shedding.health import ModelHealth
from dgd_admission.shedding.law import ControlState
from dgd_admission.shedding.sampling import GraphScrapes, observe
from dgd_admission.shedding.shutdown import is_closed
from dgd_admission.shedding.traffic import clamp

log = logging.getLogger(__name__)

FAILURES = 3
"""After this many failures in a row, the status reports them and the state starts afresh."""
FAILURE_SECONDS = 15
"""How long the status names a failure after its last occurrence."""
_WARM_UP_TICKS = 5
"""The ticks with traffic that a fresh state needs before its thresholds replace the last good."""


@dataclass
class _Model:
    health: ModelHealth = field(default_factory=ModelHealth)
    failures: int = 0
    failed_at: float = -math.inf
    warm_up: int = 0
    priorities: Mapping[str, int] = field(default_factory=dict)
    """The priority of each class at the time when `health.by_class` was chosen."""
    ceiling: ModelHealth | None = None
    """While a class's frontends cannot be read, the thresholds from before that began."""


class Steering:
    def __init__(self, known: Iterable[LiveModel]) -> None:
        self.states: dict[str, ControlState] = {}
        """The state of each model that has workers."""
        self._absent: dict[str, ControlState] = {}
        self._models: dict[str, _Model] = {}
        for stored in known:
            self._recall(stored)

    @property
    def health(self) -> dict[str, ModelHealth]:
        return {name: self._models[name].health for name in self.states}

    def follow(self, served: Collection[str], registered: Collection[str] | None) -> None:
        """Sets aside the state of a model that has no worker, and drops it once no page names it.

        Without `registered` some frontend was not read, and nothing is taken away.
        """
        for name in served:
            if name not in self.states:
                self.states[name] = self._absent.pop(name, ControlState())
                self._models.setdefault(name, _Model())
        if registered is not None and served:
            for name in [name for name in self.states if name not in served]:
                self._absent[name] = self.states.pop(name)
            for name in [name for name in self._absent if name not in registered]:
                del self._absent[name], self._models[name]

    def step(
        self,
        name: str,
        view: GraphScrapes | None,
        objectives: Objectives,
        enforced: bool,
        now: float,
    ) -> None:
        """Steps one model. Without a `view`, only the state's clock advances."""
        model = self._models[name]
        if model.health.failure and now - model.failed_at >= FAILURE_SECONDS:
            model.health = replace(model.health, failure="")
        priorities = {each.name: each.priority for each in objectives.classes}
        if priorities != model.priorities:
            # Thresholds chosen for the old priorities could keep a promoted class low.
            model.health = replace(model.health, by_class={})
            model.priorities, model.ceiling = priorities, None
        try:
            if view:
                self._step(name, view, objectives, enforced, now)
        except Exception as error:  # One model's fault must not stop the others.
            if now - model.failed_at >= FAILURE_SECONDS:
                log.exception("could not find the thresholds of the model %s", name)
            model.failures, model.failed_at = model.failures + 1, now
            if model.failures >= FAILURES:
                model.health = replace(model.health, failure=type(error).__name__)
        self.states[name] = replace(self.states[name], at=now)

    def forget_demand(self, name: str) -> None:
        self.states[name] = replace(self.states[name], demand=Demand())

    def _step(
        self, name: str, view: GraphScrapes, objectives: Objectives, enforced: bool, now: float
    ) -> None:
        model = self._models[name]
        # During a warm-up, or under a ceiling, the control law's thresholds are not posted.
        own = not (model.warm_up or model.ceiling)
        health, seen = model.health, observe(name, view, enforced and own)
        try:
            objective, classes = objectives.strictest_for(name), objectives.classes_for(name)
            state = law.step(
                self.states[name], seen.sample, objective, now, classes, objectives.percentile
            )
            thresholds, by_class = state.thresholds, state.by_class
        except Exception:
            if (model.failures + 1) % FAILURES == 0:
                self.states[name], model.warm_up = ControlState(), _WARM_UP_TICKS
            raise
        self.states[name] = state
        if seen.sample.offered or seen.sample.active:
            model.failures, model.warm_up = 0, max(model.warm_up - 1, 0)
        elif any(map(is_closed, (health.thresholds, *health.by_class.values()))):
            model.warm_up = 0  # A threshold of 0 must not wait for traffic that it refuses.
        model.ceiling = (model.ceiling or health) if view.misses_a_class else None
        if model.ceiling and classes:
            by_class = _capped(by_class, model.ceiling, objectives)
            thresholds = by_class.get(classes[0].name, thresholds)
        model.health = ModelHealth(
            health.thresholds if model.warm_up else thresholds,
            # A frontend that was not read may run what the workers seem to lack.
            stuck.step(health.stuck, seen) if view.scale == 1 else health.stuck,
            signals.step(health.signals, seen, bool(view.leaving)),
            health.failure,
            health.by_class if model.warm_up else by_class,
        )

    def _recall(self, stored: LiveModel) -> None:
        """The stored thresholds bridge the ticks in which the estimate is learned again."""
        by_class = {each.name: _thresholds_in(each) for each in stored.classes or ()}
        health = ModelHealth(_thresholds_in(stored), by_class=by_class)
        limits = any(each != Thresholds() for each in (health.thresholds, *by_class.values()))
        priorities = {each.name: each.priority for each in stored.classes or ()}
        warm_up = _WARM_UP_TICKS * limits
        self._models[stored.name] = _Model(health, warm_up=warm_up, priorities=priorities)
        self.states[stored.name] = memory.recall(stored)


def _capped(
    by_class: Mapping[str, Thresholds], ceiling: ModelHealth, objectives: Objectives
) -> dict[str, Thresholds]:
    """Caps the thresholds, or the other classes would get the capacity of an unread class."""
    found = dict(by_class)
    for each in objectives.classes:
        most, chosen = ceiling.of_class(each.name), by_class.get(each.name)
        # The highest class has a threshold of 0 only briefly, so that value is no cap.
        if chosen and not (is_closed(most) and objectives.is_highest(each)):
            tokens = min(chosen.prefill_tokens, most.prefill_tokens)
            found[each.name] = Thresholds.of(min(chosen.kv_share, most.kv_share), tokens, None)
    return found


def _thresholds_in(stored: LiveModel | LiveClass) -> Thresholds:
    tokens = stored.prefill_tokens_threshold
    return Thresholds.of(clamp(stored.kv_threshold, 0, 1), tokens and max(tokens, 0), None)
