"""Finds the components that have the type `frontend`, but run another program.

People give a server that type to get a Service for it. But a script that we cannot read may start
Dynamo's frontend, so a component is marked only on positive evidence.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto

from dgd_admission.engines.programs import basename
from dgd_admission.engines.values import Value
from dgd_admission.graph.model import Component

_LIKE_A_FRONTEND = re.compile("frontend|^dynamo|^--router-", re.IGNORECASE)
_FRONTEND_VARIABLES = ("DYN_ROUTER_", "DYN_HTTP_")
_DYNAMO_IMAGE = re.compile("dynamo|frontend|runtime")
_INTERPRETER = re.compile(r"python[\d.]*|(ba|da|a|z|k)?sh|source|\.|eval")


class Runs(Enum):
    """What a command runs. If a container has several commands, the first member here counts."""

    MAYBE_FRONTEND = auto()
    SCRIPT = auto()
    """A script that is not in the input."""
    KNOWN_PROGRAM = auto()
    """A router, a planner or an engine."""
    FILE = auto()
    """A program that is given by its path, and so may be a script."""
    OTHER_PROGRAM = auto()


def what_runs(words: Sequence[Value], is_mounted: Callable[[str], bool]) -> Runs:
    """Classifies a command that starts no program which we know."""
    texts = [word.text for word in words]
    scripts = [text for text in texts if text.endswith((".sh", ".py"))]
    if _INTERPRETER.fullmatch(basename(texts[0])) and "-m" not in texts:
        scripts += [text for text in texts[1:] if not text.startswith("-")][:1]
    programs = [texts[0], *scripts, *(texts[texts.index("-m") + 1 :][:1] if "-m" in texts else ())]
    named = [*map(basename, programs), *(text for text in texts if text.startswith("--router-"))]
    if (
        any(_LIKE_A_FRONTEND.search(name) for name in named)
        or any("dynamo.frontend" in text for text in texts)
        or not all(Value(text, ()).known for text in programs)
        # A ConfigMap's contents must not decide this, because changing them restarts no pod.
        or any(map(is_mounted, [*scripts, *(text for text in texts[:1] if "/" in text)]))
    ):
        return Runs.MAYBE_FRONTEND
    if scripts:
        return Runs.SCRIPT
    return Runs.FILE if "/" in texts[0] and "-m" not in texts else Runs.OTHER_PROGRAM


def mark_other_programs(read: Sequence[tuple[Component, Runs | None]]) -> list[Component]:
    """Marks the components. If the graph has a real frontend, another program or image suffices."""
    components = [component for component, _ in read]
    if not any(shown for _, shown in read):
        return components
    known = [c for c, shown in read if c.is_frontend and not shown]
    dynamos = {
        _repository(c.worker.image if c.worker else c.containers[0].image)
        for c in (*known, *(each for each in components if each.worker))
    }

    def is_other(component: Component, shown: Runs | None) -> bool:
        if shown in (None, Runs.MAYBE_FRONTEND, Runs.KNOWN_PROGRAM):
            return shown == Runs.KNOWN_PROGRAM
        main = component.containers[0]
        own = (name for name, values in main.env.items() if not values[0].is_shared)
        if any(name.startswith(_FRONTEND_VARIABLES) for name in own):
            return False
        name = _repository(main.image)
        foreign = bool(name) and name not in dynamos and not _DYNAMO_IMAGE.search(name)
        if foreign:
            return bool(known) or shown != Runs.SCRIPT
        return bool(known) and shown == Runs.OTHER_PROGRAM

    return [
        replace(component, runs_other_program=True) if is_other(component, shown) else component
        for component, shown in read
    ]


def _repository(image: str | None) -> str:
    """Returns the last part of an image's name. Empty for the bundled image or a placeholder."""
    name = basename((image or "").partition("@")[0]).partition(":")[0]
    return name if Value(name, ()).known else ""
