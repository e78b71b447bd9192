"""The objective that the `maximum` of the cluster's policies requires, and bounds."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from dgd_admission.api.cluster_policy import maximums_of
from dgd_admission.api.meta import FieldPath
from dgd_admission.api.policy import ModelObjective, Policy, TrafficClass, Tuning, seconds

Half: TypeAlias = Literal["ttft", "itl"]
HALVES: tuple[Half, ...] = ("ttft", "itl")
_Part = TypeVar("_Part", Tuning, ModelObjective, TrafficClass)


class Longest(NamedTuple):
    duration: str
    policy: Policy

    def __str__(self) -> str:
        return f"the maximum of {self.duration} that policy {self.policy.ref} sets"


Required: TypeAlias = Mapping[Half, Longest]


def required_objective(policies: Iterable[Policy], audited: bool = False) -> Required:
    """The shortest for each half, of the policies that enforce or else of those that audit."""
    found: dict[Half, Longest] = {}
    for policy, maximum in maximums_of(policies, audited):
        for half in HALVES:
            duration, known = getattr(maximum, half), found.get(half)
            if duration and not (known and seconds(known.duration) <= seconds(duration)):
                found[half] = Longest(duration, policy)
    return found


def requiring(policies: Sequence[Policy], required: Required) -> Policy:
    """Where no policy holds an objective, the ceiling's own policy holds the ceiling."""
    owners = [longest.policy for longest in required.values()]
    tuning = Tuning.model_validate({half: longest.duration for half, longest in required.items()})
    return min(owners, key=policies.index).with_tuning(tuning)


def bounded(policy: Policy, required: Required) -> Policy:
    """The policy with no latency above the ceiling, and with each half that it leaves out."""
    if not (required and (tuning := policy.spec.tuning)):
        return policy
    unset = {half: each.duration for half, each in required.items() if not getattr(tuning, half)}
    models = {name: _lowered(model, required) for name, model in tuning.models.items()}
    classes = tuple(_lowered(each, required) for each in tuning.classes)
    parts = unset | {"models": models, "classes": classes}
    return policy.with_tuning(_lowered(tuning, required).model_copy(update=parts))


def too_lenient(tuning: Tuning, required: Required) -> Iterator[tuple[FieldPath, str, Longest]]:
    """Each latency above the ceiling, with its place in the policy."""
    root = ("spec", "tuning")
    parts: dict[FieldPath, Tuning | ModelObjective | TrafficClass] = {root: tuning}
    parts |= {(*root, "models", name): model for name, model in tuning.models.items()}
    parts |= {(*root, "classes", at): each for at, each in enumerate(tuning.classes)}
    for path, part in parts.items() if tuning.acts else ():
        for half in _above(part, required):
            yield (*path, half), getattr(part, half), required[half]


def _lowered(part: _Part, required: Required) -> _Part:
    return part.model_copy(
        update={half: required[half].duration for half in _above(part, required)}
    )


def _above(part: Tuning | ModelObjective | TrafficClass, required: Required) -> Iterator[Half]:
    for half, longest in required.items():
        stated = getattr(part, half)
        if stated and round(seconds(stated) - seconds(longest.duration), 9) > 0:
            yield half
