"""What the loop knows about a model, apart from the state of the control law."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from dgd_admission.api.live_status import Thresholds
from dgd_admission.shedding.ledger import RATE_SECONDS, Ledger, together
from dgd_admission.shedding.signals import MissingSignals
from dgd_admission.shedding.stuck import Stuck


@dataclass(frozen=True, slots=True)
class ModelHealth:
    thresholds: Thresholds = field(default_factory=Thresholds)
    """The thresholds to post: the control law's, or the last good ones during its warm-up."""
    stuck: Stuck = field(default_factory=Stuck)
    signals: MissingSignals = field(default_factory=MissingSignals)
    failure: str = ""
    """The type of the exception that has recently made the model's control law fail."""
    by_class: Mapping[str, Thresholds] = field(default_factory=dict)
    """The thresholds to post to each class's frontends, in place of `thresholds`."""
    ledgers: Mapping[str, Ledger] = field(default_factory=dict)
    """The ledgers by class. A graph with no classes has one, under the empty name."""
    overwritten: bool = False
    """Whether another client keeps setting the frontends' thresholds."""

    def of_class(self, name: str) -> Thresholds:
        return self.by_class.get(name, self.thresholds)

    @property
    def is_failing(self) -> bool:
        return together(self.ledgers.values(), RATE_SECONDS).mostly_failed

    def ledgers_of(self, classes: Iterable[str]) -> list[Ledger]:
        return [self.ledgers[name] for name in classes if name in self.ledgers]
