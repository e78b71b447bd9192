"""The objective that the `maximum` of cluster policies requires of a graph."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from dgd_admission.admission.objectives import Latency
from dgd_admission.api.cluster_policy import maximums_of
from dgd_admission.api.meta import FieldPath
from dgd_admission.api.policy import ModelObjective, Policy, TrafficClass, Tuning, seconds

_Part = TypeVar("_Part", Tuning, ModelObjective, TrafficClass)


class Longest(NamedTuple):
    duration: str
    policy: Policy

    def __str__(self) -> str:
        return f"the maximum of {self.duration} that policy {self.policy.ref} sets"


Required: TypeAlias = Mapping[Latency, Longest]


def required_objective(
    policies: Sequence[Policy], audited: bool = False, pinned: Mapping[str, Mapping[str, str]] = {}
) -> Required:
    """Returns each latency's lowest ceiling, from the enforcing or else the `audited` policies.

    `pinned` has, by policy, the ceilings that still count if that policy is under `Audit`.
    """
    stated = [(policy, dict(maximum)) for policy, maximum in maximums_of(policies, audited)]
    stated += [(each, dict(pinned.get(str(each.ref), {}))) for each in policies if each.audits]
    found: dict[Latency, Longest] = {}
    for policy, maximum in stated:
        for latency in Latency:
            duration, known = maximum.get(latency), found.get(latency)
            if duration and not (known and seconds(known.duration) <= seconds(duration)):
                found[latency] = Longest(duration, policy)
    return found


def requiring(policies: Sequence[Policy], required: Required) -> Policy:
    """Returns the ceiling's policy with the ceiling as its objective, for a graph that has none."""
    owners = [longest.policy for longest in required.values()]
    tuning = Tuning.model_validate({name.value: each.duration for name, each in required.items()})
    return min(owners, key=policies.index).with_tuning(tuning)


def bounded(policy: Policy, required: Required) -> Policy:
    """Returns the policy with the ceiling in place of each latency that is higher or unset."""
    if not (required and (tuning := policy.spec.tuning)):
        return policy
    unset = {key.value: required[key].duration for key in required if not getattr(tuning, key)}
    models = {name: _lowered(model, required) for name, model in tuning.models.items()}
    classes = tuple(_lowered(each, required) for each in tuning.classes)
    parts = unset | {"models": models, "classes": classes}
    return policy.with_tuning(_lowered(tuning, required).model_copy(update=parts))


def too_lenient(tuning: Tuning, required: Required) -> Iterator[tuple[FieldPath, str, Longest]]:
    """Yields each latency that is above the ceiling, with its path in the policy."""
    root = ("spec", "tuning")
    parts: dict[FieldPath, Tuning | ModelObjective | TrafficClass] = {root: tuning}
    parts |= {(*root, "models", name): model for name, model in tuning.models.items()}
    parts |= {(*root, "classes", at): each for at, each in enumerate(tuning.classes)}
    for path, part in parts.items() if tuning.acts else ():
        for latency in _above(part, required):
            yield (*path, latency.value), getattr(part, latency), required[latency]


def _lowered(part: _Part, required: Required) -> _Part:
    return part.model_copy(
        update={each.value: required[each].duration for each in _above(part, required)}
    )


def _above(part: Tuning | ModelObjective | TrafficClass, required: Required) -> Iterator[Latency]:
    for latency, longest in required.items():
        stated = getattr(part, latency)
        if stated and round(seconds(stated) - seconds(longest.duration), 9) > 0:
            yield latency
