"""What a policy, and the tuner under it, ask of one pool."""

from collections.abc import Iterator

from dgd_admission.api.limits import Limit, Limits, Origin, Resolved
from dgd_admission.api.policy import Policy, PoolLimits
from dgd_admission.engines import Role
from dgd_admission.graph.model import Worker

_ATTRIBUTES = {limit: limit.name.lower() for limit in Limit}


def wanted_limits(policy: Policy, name: str, worker: Worker, tuned: Limits) -> Limits:
    """Returns a pool's wanted limits. `auto` becomes a derived limit that has no value yet."""
    wanted = {}
    for _, section in reversed(list(_sections(policy, name, worker))):
        for limit, attribute in _ATTRIBUTES.items():
            value = getattr(section, attribute)
            if value == "auto":
                wanted[limit] = Resolved(None, Origin.DERIVED)
            elif value is not None:
                wanted[limit] = Resolved(value, Origin.POLICY)
    return {**wanted, **tuned}


def policy_field(policy: Policy, name: str, worker: Worker, limit: Limit) -> str | None:
    """Returns the field of the policy that gives a pool this limit."""
    for path, section in _sections(policy, name, worker):
        if getattr(section, _ATTRIBUTES[limit]) is not None:
            return f"spec.{path}.{limit}"
    return None


def _sections(policy: Policy, name: str, worker: Worker) -> Iterator[tuple[str, PoolLimits]]:
    """Yields the sections that apply to a pool, from the highest precedence to the lowest."""
    spec = policy.spec
    if name in spec.components:
        yield f"components.{name}", spec.components[name]
    if worker.serves_model and worker.role != Role.ENCODE:
        for path in (worker.role.value, "defaults"):
            if section := getattr(spec, path):
                yield path, section
