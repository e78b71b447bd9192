"""Reads a webhook's warning as an administrator does."""

import re
from typing import NamedTuple

_ABOUT = re.compile(r"DynamoGraphDeployment (?:\S+/)?(\S+): ")
_NAMES = r"([\w-]+(?:, [\w-]+)*)"
_RESTART = re.compile(rf"restarts the pods of {_NAMES}")
_LOSS = re.compile(rf"{_NAMES} loses? (?:its|their) limits")
_LIVE_LOSS = "Live stops enforcing its objective"
LIVE = "Live"
"""In place of a component: the graph loses its objective."""


class Announcement(NamedTuple):
    graph: str
    component: str
    loses_limits: bool
    text: str


def announcements_in(warning, graph):
    """A warning about a policy names the graph. One about a DGD means that `graph`."""
    if about := _ABOUT.match(warning):
        graph = about[1]
    if _LIVE_LOSS in warning:
        yield Announcement(graph, LIVE, True, warning)
    for pattern in (_RESTART, _LOSS):
        for name in found[1].split(", ") if (found := pattern.search(warning)) else ():
            yield Announcement(graph, name, pattern is _LOSS, warning)
