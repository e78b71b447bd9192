"""The objectives that Live must meet in one graph, by model and by class of frontends."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

from dgd_admission.api.policy import ModelObjective, TrafficClass, Tuning, seconds

DEFAULT_PERCENTILE = 95.0


class Latency(StrEnum):
    """The two latencies of an objective, named as their fields are."""

    TTFT = "ttft"
    ITL = "itl"


@dataclass(frozen=True, slots=True)
class Objective:
    """The longest latencies allowed, in seconds. None means that a latency has no objective."""

    ttft: float | None = None
    itl: float | None = None

    @classmethod
    def stated_in(cls, part: Tuning | ModelObjective | TrafficClass) -> Self:
        return cls(*(seconds(each) if each else None for each in (part.ttft, part.itl)))

    def over(self, fallback: "Objective") -> "Objective":
        return Objective(self.ttft or fallback.ttft, self.itl or fallback.itl)


def strictest(objectives: Collection[Objective]) -> Objective:
    """Returns the shortest `ttft` and the shortest `itl`, which may be of different objectives."""
    return Objective(
        min((each.ttft for each in objectives if each.ttft), default=None),
        min((each.itl for each in objectives if each.itl), default=None),
    )


@dataclass(frozen=True, slots=True)
class GraphClass:
    """A class that has frontends in the graph."""

    name: str
    frontends: tuple[str, ...]
    """The names of the class's frontend components."""
    priority: int = 0
    weight: int = 1
    objective: Objective = Objective()
    counts_as_demand: bool = True


@dataclass(frozen=True)
class Objectives:
    default: Objective
    models: Mapping[str, Objective] = field(default_factory=dict)
    classes: tuple[GraphClass, ...] = ()
    """Highest priority first, each with only the latencies that the class itself states."""
    percentile: float = DEFAULT_PERCENTILE
    """The percentage of admitted requests that must meet their objective."""

    def classes_for(self, model: str | None) -> tuple[GraphClass, ...]:
        """Returns the classes with inherited latencies filled in. None is any unlisted model."""
        base = self._of_model(model)
        return tuple(replace(each, objective=each.objective.over(base)) for each in self.classes)

    def strictest_for(self, model: str | None) -> Objective:
        """Returns the strictest objective of any class, or the model's if there are no classes."""
        objectives = [each.objective for each in self.classes_for(model)]
        return strictest(objectives or [self._of_model(model)])

    def is_highest(self, each: GraphClass) -> bool:
        """Whether the class has the highest priority, which several classes may share."""
        return each.priority == self.classes[0].priority

    def class_of(self, component: str) -> str:
        """Returns the name of a frontend's class, which is empty if there are no classes."""
        return next((each.name for each in self.classes if component in each.frontends), "")

    def _of_model(self, model: str | None) -> Objective:
        return self.models.get(model or "", Objective()).over(self.default)


def objectives_of(tuning: Tuning, frontends: Collection[str]) -> Objectives:
    """Resolves `tuning` for a graph whose frontend components have these names."""
    return Objectives(
        Objective.stated_in(tuning),
        {name: Objective.stated_in(model) for name, model in tuning.models.items()},
        _classes(tuning, frontends),
        tuning.percentile or DEFAULT_PERCENTILE,
    )


def _classes(tuning: Tuning, frontends: Collection[str]) -> tuple[GraphClass, ...]:
    """Assigns frontends to classes. A frontend that several list belongs to the highest."""
    ranked = sorted(tuning.classes, key=lambda each: -each.priority)
    listed = {name: each for each in reversed(ranked) for name in each.frontends}
    present = [each for each in ranked if any(listed.get(name) is each for name in frontends)]
    if not present:
        return ()
    # If only the lowest class has a frontend here, unlisted frontends must still come before it.
    only_lowest = present[0].priority == ranked[-1].priority < ranked[0].priority
    highest = ranked[0] if only_lowest else present[0]
    members = {
        each.name: tuple(name for name in frontends if listed.get(name, highest) is each)
        for each in ranked
    }
    found = [each for each in ranked if members[each.name]]
    return tuple(
        GraphClass(
            each.name,
            members[each.name],
            each.priority,
            each.weight,
            Objective.stated_in(each),
            each.counts_as_demand or each.priority == found[0].priority,
        )
        for each in found
    )
