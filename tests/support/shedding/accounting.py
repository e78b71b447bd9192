"""What the operator would report of the simulated world."""

import math
from dataclasses import replace

from dgd_admission.admission.objectives import DEFAULT_PERCENTILE
from dgd_admission.shedding import figures, law
from dgd_admission.shedding.causes import RefusalClues, is_reached
from dgd_admission.shedding.health import ModelHealth
from dgd_admission.shedding.ledger import NOTHING, Ledger


class Accounting:
    """Runs the law on a world once a second, and keeps its ledger."""

    def __init__(self, world, objective, percentile=DEFAULT_PERCENTILE, audits=False):
        self.world, self.objective, self.percentile = world, objective, percentile
        world.kv_share = math.inf
        self.audits, self.state = audits, law.ControlState()
        self.ledger, self.total, self._suspects = (
            Ledger(world.now, world.now),
            NOTHING,
            RefusalClues(),
        )

    def run(self, until):
        world = self.world
        while world.now < until:
            sample, posted = (
                replace(world.sample(), enforced=not self.audits),
                self.state.thresholds,
            )
            self.state = law.step(
                self.state, sample, self.objective, world.now, (), self.percentile
            )
            ours, estimate = posted.can_refuse and not self.audits, self.state.estimate
            suspects = RefusalClues(ours, is_reached(posted, estimate), sample.at_gate > 0)
            lately, self._suspects = suspects.either(self._suspects), suspects
            self.ledger = self.ledger.add(
                sample, self.objective, sample.pool.ranks, lately, world.now
            )
            self.total = self.total.plus(self.ledger.latest)
            if not self.audits:
                chosen = self.state.thresholds
                world.kv_share, world.tokens = chosen.kv_share, chosen.prefill_tokens
            world.run_until(world.now + 1)
        return self

    @property
    def status(self):
        health = ModelHealth(self.state.thresholds, ledgers={"": self.ledger})
        return figures.model_of(
            "m", self.state, health, audited=self.percentile if self.audits else None
        )
