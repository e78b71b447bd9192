"""Which latencies Live holds in one graph, for each model and for each class of frontends."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from dgd_admission.api.policy import ModelObjective, TrafficClass, Tuning, seconds

DEFAULT_PERCENTILE = 95.0


@dataclass(frozen=True, slots=True)
class Objective:
    """In seconds. None: that half is not held."""

    ttft: float | None = None
    itl: float | None = None

    @classmethod
    def stated_in(cls, part: Tuning | ModelObjective | TrafficClass) -> Self:
        return cls(*(seconds(half) if half else None for half in (part.ttft, part.itl)))

    def over(self, weaker: "Objective") -> "Objective":
        return Objective(self.ttft or weaker.ttft, self.itl or weaker.itl)


def strictest(objectives: Collection[Objective]) -> Objective:
    """Each half by itself."""
    return Objective(
        min((each.ttft for each in objectives if each.ttft), default=None),
        min((each.itl for each in objectives if each.itl), default=None),
    )


@dataclass(frozen=True, slots=True)
class GraphClass:
    """A class that has frontends in the graph."""

    name: str
    frontends: tuple[str, ...]
    """The names of its components."""
    priority: int = 0
    weight: int = 1
    objective: Objective = Objective()
    counts_as_demand: bool = True


@dataclass(frozen=True)
class Objectives:
    default: Objective
    models: Mapping[str, Objective] = field(default_factory=dict)
    classes: tuple[GraphClass, ...] = ()
    """From the highest on, each with only the objective that it states itself."""
    percentile: float = DEFAULT_PERCENTILE
    """The percentage of admitted requests that must meet their objective."""

    def classes_for(self, model: str | None) -> tuple[GraphClass, ...]:
        """Each with its whole objective. None stands for a model with no objective of its own."""
        weaker = self._of_model(model)
        return tuple(replace(each, objective=each.objective.over(weaker)) for each in self.classes)

    def strictest_for(self, model: str | None) -> Objective:
        """Among all classes, or the model's objective where there are none."""
        objectives = [each.objective for each in self.classes_for(model)]
        return strictest(objectives or [self._of_model(model)])

    def is_highest(self, each: GraphClass) -> bool:
        """Whether no class comes before it. Several may share that priority."""
        return each.priority == self.classes[0].priority

    def class_of(self, component: str) -> str:
        """The empty name where there are no classes."""
        return next((each.name for each in self.classes if component in each.frontends), "")

    def _of_model(self, model: str | None) -> Objective:
        return self.models.get(model or "", Objective()).over(self.default)


def objectives_of(tuning: Tuning, frontends: Collection[str]) -> Objectives:
    """`frontends` has the names of the graph's frontend components."""
    return Objectives(
        Objective.stated_in(tuning),
        {name: Objective.stated_in(model) for name, model in tuning.models.items()},
        _classes(tuning, frontends),
        tuning.percentile or DEFAULT_PERCENTILE,
    )


def _classes(tuning: Tuning, frontends: Collection[str]) -> tuple[GraphClass, ...]:
    """A frontend that several classes list belongs to the highest of them."""
    ranked = sorted(tuning.classes, key=lambda each: -each.priority)
    listed = {name: each for each in reversed(ranked) for name in each.frontends}
    present = [each for each in ranked if any(listed.get(name) is each for name in frontends)]
    if not present:
        return ()
    # Where only the lowest class has a frontend here, the unlisted ones must still come before it.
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
