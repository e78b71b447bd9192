"""Finds probes that the API server accepts in a DGD, but would refuse in a pod."""

import json
from collections.abc import Iterator

from dgd_admission.admission.findings import Finding, Severity
from dgd_admission.api.meta import FieldPath
from dgd_admission.graph.model import Graph

RULE = "invalid-probe"

_PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
_NUMBERS = (
    *("failureThreshold", "initialDelaySeconds", "periodSeconds", "successThreshold"),
    *("terminationGracePeriodSeconds", "timeoutSeconds"),
)
_PARENTS = ("containers", "extraPodSpec", "initContainers", "mainContainer", "podTemplate", "spec")


def invalid_probes(graph: Graph) -> list[Finding]:
    return [
        Finding(RULE, Severity.ERROR, component.name, path, message)
        for component in graph.components
        for path, message in _mistakes(component.raw, component.path)
    ]


def _mistakes(parent: object, path: FieldPath) -> Iterator[tuple[FieldPath, str]]:
    if isinstance(parent, list):
        for index, item in enumerate(parent):
            yield from _mistakes(item, (*path, index))
    elif isinstance(parent, dict):
        for key, value in parent.items():
            if key in _PARENTS:
                yield from _mistakes(value, (*path, key))
            elif key in _PROBES and value is not None:
                yield from _of_probe(value, (*path, key))


def _of_probe(probe: object, path: FieldPath) -> Iterator[tuple[FieldPath, str]]:
    if not isinstance(probe, dict):
        yield path, "a probe must be a mapping, such as `{periodSeconds: 10}`"
        return
    for name in _NUMBERS:
        if (value := probe.get(name)) is not None and (type(value) is not int or value < 0):
            shown = json.dumps(value)[:40]
            yield (*path, name), f"{shown} is not a count: write a whole number, without quotes"
