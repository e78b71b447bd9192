"""The input of the rules that check a worker."""

from dataclasses import dataclass

from dgd_admission.admission.findings import Finding, Rule, Severity
from dgd_admission.admission.hand_written import Written
from dgd_admission.admission.resolve import Resolution
from dgd_admission.admission.wanted import policy_field
from dgd_admission.api.limits import ENGINE_LIMITS, Limit, Origin
from dgd_admission.api.meta import FieldPath
from dgd_admission.api.policy import Policy
from dgd_admission.engines.values import Setting
from dgd_admission.graph.model import Worker

Place = Limit | Written | Setting


@dataclass(frozen=True)
class Case:
    """One pod template of one worker."""

    component: str
    worker: Worker
    policy: Policy | None
    resolution: Resolution
    router: str | None
    """The mode of the router in front of the pool, where it is known."""

    def value(self, limit: Limit) -> int | None:
        return self.resolution.limits[limit].value

    def is_set(self, limit: Limit) -> bool:
        return self.resolution.limits[limit].origin != Origin.DEFAULT

    def describe(self, limit: Limit) -> str:
        """Describes a limit's value and where it comes from, for a message."""
        resolution = self.resolution
        value, origin = resolution.limits[limit]
        if origin == Origin.MANIFEST:
            return str(resolution.sources[limit])
        if origin in (Origin.POLICY, Origin.TUNED):
            return self.describe_wanted(limit)
        return f"the {origin} {limit} of {value}"

    def describe_wanted(self, limit: Limit) -> str:
        value, origin = self.resolution.wanted[limit]
        if origin == Origin.POLICY and self.policy:
            field = policy_field(self.policy, self.component, self.worker, limit) or limit
            return f"{field} {value} of policy {self.policy.ref}"
        if origin == Origin.POLICY:
            return f"the {limit} of {value} that the pods currently run with"
        return f"the {origin} {limit} of {value}"

    def how_to_set(self, limit: Limit) -> str:
        """Names the flag, variable or policy field in which a user would change a limit."""
        if source := self.resolution.sources.get(limit):
            return source.name
        if self.resolution.wanted:
            return f"{limit} in the policy"
        flags = self.resolution.pod.settings.flags
        return self.resolution.variable(limit) or flags.get(limit, limit)

    def error(self, rule: Rule, place: Place, message: str, *subject: object) -> Finding:
        return Finding(rule, Severity.ERROR, self.component, *self._locate(place, message), subject)

    def warning(self, rule: Rule, place: Place, message: str) -> Finding:
        return Finding(rule, Severity.WARNING, self.component, *self._locate(place, message))

    def _locate(self, place: Place, message: str) -> tuple[FieldPath, str, str]:
        """Points to the setting or, for a limit that nobody wrote, to where it would go."""
        pod = self.resolution.pod
        found = self.resolution.sources.get(place) if isinstance(place, Limit) else place
        if found is not None:
            return found.value.path, message, found.value.via or found.name
        if place not in ENGINE_LIMITS:
            return (*pod.gate.path, "env"), message, ""
        return pod.slot.path if pod.slot else pod.engine.path, message, ""
