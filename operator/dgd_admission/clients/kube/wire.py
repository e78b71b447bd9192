"""Decodes JSON from the API server, which allows far deeper nesting than Python can walk."""

import re
from typing import Any

import orjson

MAX_DEPTH = 100
"""Real manifests stay under 30 levels, managed fields included."""

TOO_DEEP = "<nested too deeply>"
"""Stands in for whatever lay below `MAX_DEPTH`."""

_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|([\[{])|([\]}])')


def decode(data: bytes) -> Any:
    """Parse JSON. One absurdly nested object must not make a whole list unreadable."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return orjson.loads(_cut(data))


def _cut(data: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for token in _TOKEN.finditer(data):
        if token[1]:
            depth += 1
            if depth == 2 * MAX_DEPTH:
                kept += [data[start : token.start()], orjson.dumps(TOO_DEEP)]
        elif token[2]:
            if depth == 2 * MAX_DEPTH:
                start = token.end()
            depth -= 1
    return b"".join([*kept, data[start:]])


def too_deep(value: Any) -> bool:
    """Whether `value` is nested beyond `MAX_DEPTH`. That includes any value that `decode` cut."""
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
        if not level:
            return False
    return True
