"""Compares pod templates by what a pod would see, and names the fields that differ."""

import json
import re
from collections.abc import Iterator
from itertools import takewhile

from dgd_admission.admission.decision import PodChange
from dgd_admission.api.names import REVISION_LABEL, Json
from dgd_admission.api.quantity import quantity

_AMOUNTS = ("limits", "requests")
_SAME_AS_ABSENT = ("affinity", "annotations", "labels", "lifecycle", "nodeSelector", "resources")
"""In other fields an empty map has a meaning, as in `emptyDir: {}`."""
_SECRET = re.compile(r"token|secret|passw|key|credential|auth|://\S*@", re.IGNORECASE)
_MAX_SHOWN = 60


def normalised(value: object, key: str = "") -> object:
    """Returns one spelling for all the values that Kubernetes treats as equal."""
    if isinstance(value, dict):
        if key in _AMOUNTS:
            return {name: _amount(amount) for name, amount in value.items()}
        fields = ((name, normalised(inner, name)) for name, inner in value.items())
        return {name: inner for name, inner in fields if not _is_default(value, name, inner)}
    if isinstance(value, list):
        items = [normalised(item) for item in value]
        # The order of variables counts only where one refers to another.
        return sorted(items, key=_name) if key == "env" and "$(" not in str(items) else items
    return _amount(value) if key == "sizeLimit" else value


def differences(old: Json, new: Json, written: Json) -> list[PodChange]:
    """Lists how two rendered templates differ, but for our defaults: the fields `written` lacks."""
    before, after, own = (dict(_leaves(template, "", "")) for template in (old, new, written))
    changes = [
        _change(path, before.get(path), after.get(path))
        for path in (after | before)
        if (path in own or path not in after) and not path.endswith(REVISION_LABEL)
        if _meaning(path, before.get(path)) != _meaning(path, after.get(path))
    ]
    return [change._replace(field=change.field.removeprefix("spec.")) for change in changes]


def _is_default(parent: Json, name: str, value: object) -> bool:
    if value == {}:
        return name in _SAME_AS_ABSENT or name in _AMOUNTS
    if value == []:  # With no command, `args: []` displaces the arguments that we would add.
        return name != "args" or bool(parent.get("command"))
    return value is None or (name, value) in (("protocol", "TCP"), ("value", ""))


def _amount(value: object) -> object:
    amount = quantity(value)
    return value if amount is None else str(amount)


def _name(item: object) -> str:
    return str(item.get("name", "")) if isinstance(item, dict) else ""


def _meaning(path: str, value: object) -> object:
    return _amount(value) if ".resources." in path else value


def _leaves(value: object, path: str, key: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict) and value:
        for name, inner in value.items():
            yield from _leaves(inner, f"{path}.{name}" if path else name, name)
    elif isinstance(value, list) and value and all(map(_name, value)):
        for item in value:
            rest = {name: inner for name, inner in item.items() if name != "name"}
            plain = key == "env" and "valueFrom" not in rest
            yield from _leaves(
                rest.get("value", "") if plain else rest, f"{path}[{item['name']}]", ""
            )
    elif value not in (None, []) and not (value == {} and key in (*_SAME_AS_ABSENT, *_AMOUNTS)):
        yield path, value


def _change(path: str, old: object, new: object) -> PodChange:
    texts = [None if value is None else _text(value) for value in (old, new)]
    if texts[0] and texts[1] and path.endswith((".args", ".command")):
        texts = list(_differing_words(texts[0].split(), texts[1].split()))
    numbers = all(text is None or text.isdecimal() for text in texts)
    if not numbers and _SECRET.search(f"{path} {texts}"):
        return PodChange(path)
    before, after = (t and (t if len(t) <= _MAX_SHOWN else f"{t[:_MAX_SHOWN]}...") for t in texts)
    return PodChange(path, before, after)


def _text(value: object) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return " ".join(value)
    return value if isinstance(value, str) and value else json.dumps(value)


def _differing_words(old: list[str], new: list[str]) -> Iterator[str]:
    """Returns the words that differ in two command lines, with the flag that they belong to."""
    start = _shared(old, new)
    end = _shared(old[start:][::-1], new[start:][::-1])
    if start and old[start - 1].startswith("-"):
        start -= 1
    return (" ".join(words[start : len(words) - end]) for words in (old, new))


def _shared(old: list[str], new: list[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))))
