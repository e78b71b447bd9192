"""A container's environment, and the kubelet's expansion of `$(VAR)`."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from dgd_admission.engines.values import MAX_SHADOWED, UNKNOWN, Setting, Value
from dgd_admission.graph.budget import Budget
from dgd_admission.graph.fields import Field
from dgd_admission.graph.model import ConfigMaps

MAX_TEXT = 128 * 1024
"""Linux refuses to start a process with a longer argument or variable."""

_REFERENCE = re.compile(r"\$\$|\$\(([^)$]*)\)")
_NAME = re.compile(r"[A-Z_][A-Z0-9_]*")


class Environment(NamedTuple):
    settings: dict[str, tuple[Value, ...]]
    """Every setting of each variable, in order of precedence."""
    unread: tuple[Setting, ...]
    """The ConfigMaps under `envFrom` that are not in the input."""

    def values(self) -> dict[str, Value]:
        return {name: values[0] for name, values in self.settings.items()}


def read_env(
    lists: Iterable[Field], env_from: Field, config_maps: ConfigMaps, budget: Budget
) -> Environment:
    """Merges `env` lists over `envFrom`. Later lists take precedence."""
    imported, unread = _imported(env_from, config_maps)
    entries = [(entry.at("name").text(), entry) for entries in lists for entry in entries.items()]
    budget.spend(len(entries) + len(imported))
    names = {name for name, _ in entries}
    settings: dict[str, tuple[Value, ...]] = {name: (value,) for name, value in imported.items()}
    last = {name: index for index, (name, _) in enumerate(entries)}

    def reference(name: str, index: int, other: str) -> str | None:
        # NVIDIA's operator sorts the merged list by name, and its later versions keep the written
        # order. The kubelet resolves only earlier names, so the two may disagree.
        if other not in names:
            return imported[other].text if other in imported else _undefined(other)
        if last[other] < index and other < name:
            return settings[other][0].text
        never_earlier = last[other] >= index and other >= name
        return None if never_earlier and env_from.raw is None else UNKNOWN

    for index, (name, entry) in enumerate(entries):
        value = _entry_value(entry, config_maps)
        if "$" in value.text and entry.raw.get("valueFrom") is None:
            value = expand(value, partial(reference, name, index), budget)
        settings[name] = (value, *settings.get(name, ())[:MAX_SHADOWED])
    return Environment(settings, unread)


def _undefined(name: str) -> str | None:
    """Expands a name that the DGD lacks. The operator or a Secret may define an upper-case name."""
    return UNKNOWN if _NAME.fullmatch(name) else None


def lookup_in(env: Mapping[str, Value]) -> Callable[[str], str | None]:
    """What `$(NAME)` in a command or argument becomes."""
    return lambda name: env[name].text if name in env else _undefined(name)


def expand(value: Value, lookup: Callable[[str], str | None], budget: Budget) -> Value:
    if "$" not in value.text:
        return value
    pieces, position, length = [], 0, 0
    for start, end, text in _replacements(value.text, lookup):
        budget.spend(1, len(text))
        length += len(text)
        pieces += [value.text[position:start], text if length <= MAX_TEXT else UNKNOWN]
        position = end
    if not pieces:
        return value
    return value._replace(text="".join(pieces) + value.text[position:], written=value.text)


def offset_before_expansion(
    written: str, offset: int, lookup: Callable[[str], str | None]
) -> int | None:
    """Maps an offset in the expanded text to `written`. Returns None inside a variable's value."""
    shift = 0
    for start, end, text in _replacements(written, lookup):
        if offset <= start + shift:
            break
        if offset < start + shift + len(text):
            return None
        shift += len(text) - (end - start)
    return offset - shift if offset - shift <= len(written) else None


def _replacements(text: str, lookup: Callable[[str], str | None]) -> Iterable[tuple[int, int, str]]:
    for match in _REFERENCE.finditer(text):
        replacement = "$" if match[1] is None else lookup(match[1])
        if replacement is not None:
            yield match.start(), match.end(), replacement


def _entry_value(entry: Field, config_maps: ConfigMaps) -> Value:
    source = entry.at("valueFrom")
    if source.raw is None:
        value = entry.at("value")
        if isinstance(value.raw, dict):  # An unquoted `{{ placeholder }}` reads as a mapping.
            return Value(UNKNOWN, value.path, "{{ ... }}")
        return value.value()
    name, key = (source.at("configMapKeyRef", part).text() for part in ("name", "key"))
    return Value(str(config_maps.get(name, {}).get(key, UNKNOWN)), source.path, "valueFrom")


def _imported(
    env_from: Field, config_maps: ConfigMaps
) -> tuple[dict[str, Value], tuple[Setting, ...]]:
    imported, unread = {}, []
    for source in env_from.items():
        name = source.at("configMapRef", "name").text()
        prefix = source.at("prefix").text()
        if name in config_maps:
            for key, text in config_maps[name].items():
                imported[f"{prefix}{key}"] = Value(str(text), source.path, "envFrom")
        elif name:
            unread.append(Setting(name, Value(UNKNOWN, source.path, "envFrom")))
    return imported, tuple(unread)
