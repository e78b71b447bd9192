"""Finds label keys and values that Kubernetes refuses in a selector, but a CRD's schema accepts.

These checks are not in the model, so that a stored policy with such a selector can still be read.
"""

import re
from collections.abc import Iterator

from dgd_admission.api.cluster_policy import ClusterTarget
from dgd_admission.api.meta import FieldPath
from dgd_admission.api.parse import Problem
from dgd_admission.api.policy import Policy, Selector

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DOMAIN_PART = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){_DOMAIN_PART}(?:\.{_DOMAIN_PART})*/)?{_NAME}")
_VALUE = re.compile(f"(?:{_NAME})?")
_PATTERN = re.compile(r"[*?\[|^]")
_FORM = "up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end"


def selector_problems(policy: Policy) -> Iterator[Problem]:
    target = policy.spec.target
    if target.selector:
        yield from _problems(target.selector, ("spec", "target", "selector"))
    if isinstance(target, ClusterTarget) and target.namespace_selector:
        yield from _problems(target.namespace_selector, ("spec", "target", "namespaceSelector"))


def _problems(selector: Selector, at: FieldPath) -> Iterator[Problem]:
    for key, value in selector.match_labels.items():
        yield from _check(key, "key", (*at, "matchLabels", key))
        yield from _check(value, "value", (*at, "matchLabels", key))
    for index, requirement in enumerate(selector.match_expressions):
        here = (*at, "matchExpressions", index)
        yield from _check(requirement.key, "key", (*here, "key"))
        for position, value in enumerate(requirement.values):
            yield from _check(value, "value", (*here, "values", position))


def _check(text: str, part: str, path: FieldPath) -> Iterator[Problem]:
    if (_KEY if part == "key" else _VALUE).fullmatch(text):
        return
    fix = f"write {_FORM}" + (", after a domain and `/` if any" if part == "key" else "")
    if _PATTERN.search(text):
        fix = "a selector has no wildcards, so list each value, or select by a common label"
    elif "," in text:
        fix = "give each value as an item of its own, under `In` or `NotIn`"
    yield Problem(
        path, f"{text[:64]!r} is not a valid label {part}, so no object can have it; {fix}"
    )
