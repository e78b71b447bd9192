"""The record of which policies' settings are in force in a graph.

Editing a policy overwrites its earlier settings, which `Audit` and `suspend` must leave in force.
So each graph has this record: in its status in standalone mode, or else in an annotation.
"""

from contextlib import suppress

from pydantic import Field, ValidationError

from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import ENFORCED_ANNOTATION, MANAGER, Json
from dgd_admission.api.policy import Duration, PolicyRef, Rollout, Tuning, TuningMode
from dgd_admission.api.stored import Stored


class EnforcedTuning(Stored):
    """The `tuning` that is in force."""

    policy: str = Field(description="The policy that set it.")
    spec: Json = Field(description="Its fields, as far as they differ from the defaults.")
    ceilings: dict[str, dict[str, Duration]] = Field(
        default={}, description="By policy, the `ttft` and `itl` that its `maximum` required."
    )
    stated: str | None = Field(
        default=None, description="With `ceilings`, a digest of the `tuning` that they overrule."
    )

    @classmethod
    def of(cls, policy: PolicyRef, tuning: Tuning) -> "EnforcedTuning":
        spec = tuning.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        return cls(policy=str(policy), spec={"mode": tuning.mode.value} | spec)

    @property
    def tuning(self) -> Tuning | None:
        """None where a later release wrote what this one cannot read."""
        with suppress(ValidationError):
            return Tuning.model_validate(self.spec)
        return None

    @property
    def live(self) -> Tuning | None:
        return self.tuning if self.spec.get("mode") == TuningMode.LIVE else None


class EnforcedCeiling(Stored):
    """A `maximum` that lowered a limit which a pool now has."""

    policy: str = Field(description="The policy that set it.")
    value: int = Field(description="Its value at that time.")


class EnforcedRollout(Stored):
    """The `rollout` that is in force."""

    policy: str = Field(description="The policy that set it.")
    spec: Json | None = Field(default=None, description="The fields that the policy set.")

    @property
    def rollout(self) -> Rollout | None:
        """None where the fields are not on record, or cannot be read."""
        with suppress(ValidationError):
            return Rollout.model_validate(self.spec)
        return None


class Enforced(Stored):
    """The policies whose settings are in force in a DGD."""

    pools: dict[str, tuple[str, ...]] = Field(
        default={},
        description="By pool, the policy that sets its limits. Until a change has reached all of "
        "the pool's pods, the policies that set the earlier limits follow.",
    )
    rollout: EnforcedRollout | None = Field(default=None, description="The `rollout` in force.")
    tuning: EnforcedTuning | None = Field(default=None, description="The `tuning` in force.")
    maximum: dict[str, EnforcedCeiling] = Field(
        default={}, description="By limit, the ceiling from which a pool has its value."
    )
    suspended: tuple[str, ...] = Field(
        default=(),
        description="The suspended policies that have set the DGD's limits or `tuning`. They keep "
        "the DGD until they are resumed, whatever they set or target by then.",
    )

    def gave_tuning(self, policy: PolicyRef) -> bool:
        return self.tuning is not None and self.tuning.policy == str(policy)

    @property
    def sources(self) -> set[str]:
        """The policies that gave limits or `tuning`."""
        tuning = [self.tuning.policy] if self.tuning else []
        return set(self.suspended).union(tuning, *self.pools.values())

    def gave_anything(self, policy: PolicyRef) -> bool:
        return str(policy) in self.sources

    def to_annotation(self) -> str | None:
        return self.model_dump_json(by_alias=True, exclude_defaults=True) if self != NONE else None


NONE = Enforced()


def acting_spec(record: EnforcedTuning | None) -> Json | None:
    """Returns the recorded `tuning`, or None if it does not change what a graph admits."""
    return record.spec if record and (tuning := record.tuning) and tuning.acts else None


def stored_record(dgd: Json) -> Enforced | None:
    """Returns the DGD's record, or None if the record is missing or unreadable."""
    if status := _our_status(dgd):
        return Enforced.or_none(status.get("enforced"))
    return Enforced.from_text(annotations_of(dgd).get(ENFORCED_ANNOTATION, ""))


def enforced_in(dgd: Json) -> Enforced:
    """Returns the DGD's record. An earlier release's status has none, but names the policies."""
    if record := stored_record(dgd):
        return record
    with suppress(ValidationError, KeyError, TypeError):
        pools = _our_status(dgd)["admission"]["pools"]
        return Enforced(pools={p["component"]: (p["policy"],) for p in pools if "policy" in p})
    return NONE


def _our_status(dgd: Json) -> Json:
    status = dgd.get("status")
    return status if isinstance(status, dict) and status.get("managedBy") == MANAGER else {}
