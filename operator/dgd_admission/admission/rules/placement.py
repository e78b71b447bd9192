"""Rules about where variables and a policy's limits are put."""

import difflib
import re
from collections.abc import Iterator
from functools import lru_cache

from dgd_admission.admission.dialects import GATE_VARIABLES, PER_RANK_NAMES
from dgd_admission.admission.findings import Finding, Rule, Severity, warning
from dgd_admission.admission.rules.case import Case
from dgd_admission.admission.wanted import wanted_limits
from dgd_admission.api.limits import Limit
from dgd_admission.api.policy import Policy
from dgd_admission.engines import Role
from dgd_admission.engines.flags import GATE_FLAG
from dgd_admission.engines.values import Setting
from dgd_admission.graph.model import Component, Container, Graph

_MAY_BE_A_GATE_VARIABLE = re.compile(r"(?=.{15,80}$).*(REQ|ADMIS|QUEUE|WAIT)", re.IGNORECASE)
_GATE_WORDS = frozenset(word for name in GATE_VARIABLES for word in name.split("_"))
_TELLING_WORDS = {
    "QUEUE": Limit.QUEUE_LIMIT,
    "WAITING": Limit.WAITING_LIMIT,
    "WAIT": Limit.WAITING_LIMIT,
}
_POLICY_ROLES = (Role.PREFILL, Role.DECODE, Role.AGGREGATED)


def limit_on_frontend(component: Component) -> Iterator[Finding]:
    kind = "a frontend" if component.is_frontend else f"a component of type {component.type}"
    rule = Rule.LIMIT_ON_FRONTEND
    for container in component.containers if component.gateless else ():
        for name, value in _own_gate_variables(container):
            message = (
                f"{name}={value} is set on {kind}, which has no gate, so it does nothing; "
                "move it to the workers"
            )
            yield Finding(rule, Severity.ERROR, component.name, value.path, message, name)
        for name, value in container.limit_flags:
            message = f"{name} is given to {kind}, which runs no engine; move it to the workers"
            # A frontend that borrows an engine's tokenizer takes that engine's flags.
            severity = Severity.ERROR if name == GATE_FLAG else Severity.WARNING
            yield Finding(rule, severity, component.name, value.path, message, name)


def wrong_container(case: Case) -> Iterator[Finding]:
    pod = case.resolution.pod
    for container in pod.others:
        for variable in _own_gate_variables(container):
            if not case.resolution.written[GATE_VARIABLES[variable.name]]:
                message = (
                    f"{variable.name}={variable.value} is set on container {container.name}, but "
                    f"the gate runs in {pod.gate.name}, so it does nothing; move it there"
                )
                yield case.error(Rule.WRONG_CONTAINER, variable, message)


def variable_not_passed(case: Case) -> Iterator[Finding]:
    for variable in case.resolution.pod.gate.unpassed:
        if variable.name in GATE_VARIABLES:
            message = (
                f"the script sets {variable.name} after it starts the worker, or for another "
                "command, so the gate never gets that value; export it before the worker's line"
            )
            yield case.warning(Rule.VARIABLE_NOT_PASSED, variable, message)


def _own_gate_variables(container: Container) -> Iterator[Setting]:
    """Yields the container's gate variables, except from the graph's shared `env` and `envFrom`."""
    for name in GATE_VARIABLES:
        for value in container.env.get(name, ())[:1]:
            if not value.is_shared:
                yield Setting(name, value)


def unknown_variable(case: Case) -> Iterator[Finding]:
    pod = case.resolution.pod
    for container in (pod.gate, *pod.others):
        for name, (value, *_) in container.env.items():
            limit = None if name in GATE_VARIABLES else _likely_limit(name)
            if limit and not _is_passed_on(case, limit, Setting(name, value)):
                likely = case.resolution.variable(limit) or PER_RANK_NAMES[limit]
                message = f"Dynamo reads no variable {name!r}; did you mean {likely}?"
                yield case.warning(Rule.UNKNOWN_VARIABLE, Setting(name, value), message)


def _is_passed_on(case: Case, limit: Limit, variable: Setting) -> bool:
    """Whether the command passes the variable on, as in `--engine-request-limit $MY_LIMIT`."""
    return any(
        written.value.written and written.value.text == variable.value.text
        for written in case.resolution.written[limit]
    )


def _likely_limit(name: str) -> Limit | None:
    return _closest(name.upper().replace("-", "_")) if _MAY_BE_A_GATE_VARIABLE.match(name) else None


@lru_cache(maxsize=512)
def _closest(name: str) -> Limit | None:
    """Guesses the intended limit by key word, as the nearest spelling is often another limit."""
    words = name.split("_")
    recombined = words[0] == "DYN" and "LIMIT" in words and _GATE_WORDS.issuperset(words)
    if not recombined and not difflib.get_close_matches(name, GATE_VARIABLES, n=1, cutoff=0.84):
        return None
    for word, limit in _TELLING_WORDS.items():
        if difflib.get_close_matches(word, words, n=1, cutoff=0.75):
            return limit
    return Limit.REQUEST_LIMIT


def policy_components(graph: Graph, policy: Policy) -> Iterator[Finding]:
    """Finds the policy's sections, and entries under its `components`, that match no worker."""
    yield from _absent_roles(graph, policy)
    components = {component.name: component for component in graph.components}
    for name in policy.spec.components:
        what = f"spec.components.{name} of policy {policy.ref}"
        component = components.get(name)
        if component and not component.worker:
            message = f"{what} sets limits on a component that is not a worker; name a worker"
            yield Finding(Rule.LIMIT_ON_FRONTEND, Severity.ERROR, name, component.path, message)
        elif not component and policy.graph_name:
            workers = ", ".join(c.name for c in graph.components if c.worker) or "none"
            message = f"{what} names no component, so it does nothing; the workers are: {workers}"
            yield warning(Rule.UNKNOWN_COMPONENT, message)


def _absent_roles(graph: Graph, policy: Policy) -> Iterator[Finding]:
    """Finds limits for a role that no pool has, while a pool of another role gets no limits."""
    workers = {c.name: c.worker for c in graph.components if c.worker and c.worker.serves_model}
    bare = [
        (name, worker.role)
        for name, worker in workers.items()
        if worker.role in _POLICY_ROLES and not wanted_limits(policy, name, worker, {})
    ]
    if not bare or not policy.graph_name:
        return
    name, its_role = bare[0]
    for role in _POLICY_ROLES:
        section = getattr(policy.spec, role)
        is_set = section and section.model_dump(exclude_none=True)
        if is_set and not any(worker.role == role for worker in workers.values()):
            message = (
                f"spec.{role} of policy {policy.ref} matches no pool, and {name} gets no limits, "
                f"because its role is {its_role}; set spec.{its_role} or spec.defaults"
            )
            yield warning(Rule.UNKNOWN_COMPONENT, message)
