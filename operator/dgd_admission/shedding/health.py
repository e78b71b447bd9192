"""What the loop knows of a model beside the state of its law."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from dgd_admission.api.live_status import Thresholds
from dgd_admission.shedding.blind import Blind
from dgd_admission.shedding.ledger import RATE_SECONDS, Ledger, together
from dgd_admission.shedding.stuck import Stuck


@dataclass(frozen=True, slots=True)
class Health:
    thresholds: Thresholds = field(default_factory=Thresholds)
    """Those to post. They are the law's, or the last good ones while the law starts afresh."""
    stuck: Stuck = field(default_factory=Stuck)
    blind: Blind = field(default_factory=Blind)
    failure: str = ""
    """The kind of error that has lately kept the model's law from stepping."""
    by_class: Mapping[str, Thresholds] = field(default_factory=dict)
    """Those to post to each class's frontends, in place of `thresholds`."""
    ledgers: Mapping[str, Ledger] = field(default_factory=dict)
    """By class. The one ledger of a graph with no classes has the empty name."""
    overwritten: bool = False
    """Whether somebody else keeps setting the frontends' thresholds."""

    def of_class(self, name: str) -> Thresholds:
        return self.by_class.get(name, self.thresholds)

    @property
    def is_failing(self) -> bool:
        return together(self.ledgers.values(), RATE_SECONDS).mostly_failed

    def ledgers_of(self, classes: Iterable[str]) -> list[Ledger]:
        return [self.ledgers[name] for name in classes if name in self.ledgers]
