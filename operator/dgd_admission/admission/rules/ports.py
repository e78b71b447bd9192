"""Ports that a process cannot listen on."""

from collections.abc import Iterator

from dgd_admission.admission.findings import Finding, Rule, Severity
from dgd_admission.engines.values import Value
from dgd_admission.graph.model import Component
from dgd_admission.graph.template import MAX_PORT

_SYSTEM_PORT = "DYN_SYSTEM_PORT"


def invalid_port(component: Component) -> Iterator[Finding]:
    for name, value, lowest in _ports(component):
        number = value.integer
        if value.known and value.text and (number is None or not lowest <= number <= MAX_PORT):
            message = (
                f"{name} is {value}, which is not a port; write a number up to {MAX_PORT}, or "
                "remove it"
            )
            yield Finding(Rule.INVALID_PORT, Severity.ERROR, component.name, value.path, message)


def _ports(component: Component) -> Iterator[tuple[str, Value, int]]:
    """Yields each port with its lowest valid value. -1 turns a worker's system port off."""
    for pod in component.worker.pods if component.worker else ():
        yield from ((_SYSTEM_PORT, value, -1) for value in pod.gate.env.get(_SYSTEM_PORT, ())[:1])
    if component.listener and component.listener.port:
        yield "the frontend's HTTP port", component.listener.port, 0
