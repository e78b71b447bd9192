"""Keeps a graph's ledgers. Unlike the control law's samples, they have only counted requests."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dgd_admission.admission.objectives import Objectives
from dgd_admission.controller.shedder.link import Link
from dgd_admission.shedding.catalog import ModelCatalog
from dgd_admission.shedding.causes import RefusalClues, is_reached
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.law import ControlState
from dgd_admission.shedding.ledger import Ledger, Outcomes
from dgd_admission.shedding.sample import SizeCount
from dgd_admission.shedding.sampling import counted_by

FOREIGN_TICKS, FOREIGN_SECONDS = 3, 15
"""Foreign writes in this many ticks within this time are reported. A tick undoes a single one."""


class CounterIncrement(NamedTuple):
    """What one tick adds to the counters."""

    model: str
    class_name: str
    outcomes: Outcomes
    sizes: tuple[SizeCount, ...]


class Accounts:
    def __init__(self) -> None:
        self.ledgers: dict[str, dict[str, Ledger]] = {}
        """By model and class."""
        self._suspects: dict[tuple[str, str], RefusalClues] = {}
        self._foreign: dict[str, tuple[float, ...]] = {}
        self._now = -math.inf

    def is_overwritten(self, model: str) -> bool:
        times = self._foreign.get(model, ())
        return len(times) == FOREIGN_TICKS and self._now - times[0] < FOREIGN_SECONDS

    def step(
        self,
        links: Sequence[Link],
        catalog: ModelCatalog,
        states: Mapping[str, ControlState],
        objectives: Objectives,
        now: float,
    ) -> list[CounterIncrement]:
        """Updates the ledgers. Call it after the posts, which detect foreign thresholds."""
        ledgers, suspects, entries = dict[str, dict[str, Ledger]](), {}, []
        for model, state in states.items():
            stated = {each.name: each.objective for each in objectives.classes_for(model)}
            ledgers[model], ranks = {}, state.estimate.last.pool.ranks if state.estimate.last else 1
            for name, objective in (stated or {"": objectives.strictest_for(model)}).items():
                own = [link for link in links if link.frontend.class_name == name]
                ledger = self.ledgers.get(model, {}).get(name) or Ledger(now, now)
                if any(link.frontend.serving for link in own) and not any(x.gain for x in own):
                    ledgers[model][name] = ledger  # An update would wrongly show no traffic.
                    continue
                sample = counted_by(model, catalog, [link.gain for link in own if link.gain])
                suspects[model, name] = found = _suspects(
                    model, own, state.estimate, sample.at_gate
                )
                lately = found.either(self._suspects.get((model, name), RefusalClues()))
                added = ledger.add(sample, objective, ranks, lately, now)
                # Counts that piled up while no frontend was read must not pass for recent load.
                ledgers[model][name] = added if ledger.is_current(now) else Ledger(now, now)
                entries.append(CounterIncrement(model, name, added.latest, sample.sizes))
        self.ledgers, self._suspects, self._now = ledgers, suspects, now
        self._foreign = {model: self._foreign.get(model, ()) for model in states}
        for model in {model for link in links for model in link.overwritten} & states.keys():
            self._foreign[model] = (*self._foreign[model], now)[-FOREIGN_TICKS:]
        return entries


def _suspects(
    model: str, links: Sequence[Link], estimate: Estimate, at_gate: float
) -> RefusalClues:
    ours = [link.posted_before[model] for link in links if model in link.posted_before]
    return RefusalClues(
        thresholds=any(each.can_refuse for each in ours),
        reached=any(is_reached(each, estimate) for each in ours),
        gate=at_gate > 0,
        foreign=any(model in link.overwritten for link in links),
    )
