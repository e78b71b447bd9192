"""An engine's YAML or JSON configuration, from a file or from a flag."""

import json
from collections.abc import Iterator, Mapping

import yaml

from dgd_admission.engines.flags import LIMIT_FLAGS, Flags, config_key
from dgd_admission.engines.settings import Fault, Launch, first
from dgd_admission.engines.values import ELIDED, Setting, Value

_MAX_LENGTH = 256 * 1024
_MAX_DEPTH = 64
_SHALLOW_ENOUGH = 1024
"""libyaml composes by recursion in C, so longer text has its depth measured first."""
YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Config:
    """The top-level scalars of a configuration."""

    def __init__(
        self, source: Setting | None = None, text: str | None = None, section: str | None = None
    ) -> None:
        self._source = source
        nodes = None if text is None else _nodes(text, section)
        self._written = {
            key: node.value
            for key, node in (nodes or {}).items()
            if isinstance(node, yaml.ScalarNode)
        }
        self._keys = {key.replace("-", "_") for key in nodes or ()}
        self._scalars = {key.replace("-", "_"): text for key, text in self._written.items()}
        self.faults: tuple[Fault, ...] = ()
        self.hidden = source if nodes is None else None
        """The flag that names this configuration, if the configuration cannot be read."""

    @classmethod
    def from_file(
        cls, source: Setting | None, launch: Launch, section: str | None = None
    ) -> "Config":
        if source is None or not source.value.text:
            return cls()
        return cls(source, launch.read_file(source.value.text), section)

    @classmethod
    def from_config_flag(
        cls,
        flags: Flags,
        launch: Launch,
        names: Mapping[str, str],
        flexible: Mapping[str, str] = {},
    ) -> "Config":
        """Reads the file after `--config`. vLLM and SGLang accept only that exact spelling."""
        source = first(flags.all("--config"))
        if source is None:
            return cls()
        config = cls.from_file(source, launch).as_flags(names, flexible)
        words = sum(arg.text == "--config" for arg in launch.args)
        if not words:
            problem = "is never read, because the engine ignores `--config=FILE`"
            return config._lost(problem, "write `--config FILE`")
        if words > 1:
            return config._lost("is never read: the engine takes one `--config`", "merge the files")
        if source.value.known and not source.value.text.lower().endswith((".yaml", ".yml")):
            return config._lost("is in a file that the engine refuses", "end its name in .yaml")
        return config

    def as_flags(self, names: Mapping[str, str], flexible: Mapping[str, str] = {}) -> "Config":
        """Reads the keys as an engine does that passes each `KEY` to its parser as `--KEY`."""
        if self._source is None:
            return self
        name, source = self._source
        words = [Value(f"--{key}=", source.path, via=name) for key in self._written]
        parser = Flags(words, names, flexible)
        self._scalars = {
            config_key(flag): text
            for key, text in self._written.items()
            if (flag := parser.name_of(f"--{key}"))
        }
        faults = [fault for fault in parser.faults() if fault.unsupported]
        misspelt = {
            fault.flag.value.text[2:]: fault.flag.name
            for fault in parser.faults()
            if not fault.unsupported
        }
        for key in self._written:
            if not parser.name_of(f"--{key}") and (
                meant := parser.name_of(f"--{key}".replace("_", "-")) or misspelt.get(key)
            ):
                entry = Setting(f"{key} in {name}", Value("", source.path, ELIDED, via=name))
                problem = f"becomes the flag --{key}, which the engine does not take"
                faults.append(Fault(entry, problem, f"write {meant[2:]}"))
        self.faults = tuple(faults)
        return self

    def as_json(self, text: str | None) -> "Config":
        """Checks the text for a program that exits on anything but JSON, even on YAML."""
        if self._source is None or not text or not Value(text, ()).known or "$(" in text:
            return self
        try:
            problem = "" if isinstance(json.loads(text), dict) else "it is not an object"
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", "it is too large")
        if not problem:
            return self
        refused = Config()
        fix = 'write an object such as {"key": 1}, and keep a shell from removing its quotes'
        refused.faults = (
            Fault(self._source, f"is not JSON ({problem}), so the worker exits", fix),
        )
        return refused

    def _lost(self, problem: str, fix: str) -> "Config":
        """For a file that the engine ignores, returns no settings and a fault for each limit."""
        lost = Config()
        limits = self.all(*map(config_key, LIMIT_FLAGS))
        lost.faults = tuple(Fault(limit, problem, fix) for limit in limits)
        return lost

    def has(self, key: str) -> bool:
        """Whether the key has a value of any type, including a list or a mapping."""
        return key in self._keys

    def all(self, *keys: str) -> tuple[Setting, ...]:
        if self._source is None:
            return ()
        name, source = self._source
        return tuple(
            Setting(f"{key} in {name}", Value(self._scalars[key], source.path, ELIDED, via=name))
            for key in keys
            if key in self._scalars
        )


def _nodes(text: str, section: str | None) -> dict[str, yaml.Node] | None:
    try:
        if len(text) > _MAX_LENGTH or (len(text) > _SHALLOW_ENOUGH and _too_deep(text)):
            return None
        root = yaml.compose(text, YAML_LOADER)
    except (yaml.YAMLError, UnicodeError, RecursionError):
        return None
    if root is None:
        return {}
    if section is not None:
        root = dict(_entries(root)).get(section)
    if not isinstance(root, yaml.MappingNode):
        return None
    return {key: node for key, node in _entries(root) if not node.tag.endswith(":null")}


def _too_deep(text: str) -> bool:
    depth = 0
    for event in yaml.parse(text, YAML_LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            return True
    return False


def _entries(root: yaml.Node) -> Iterator[tuple[str, yaml.Node]]:
    """Yields a mapping's entries, merged entries first so that they lose. No alias is expanded."""
    mappings, pending, seen = [], [root], set()
    while pending:
        node = pending.pop()
        if id(node) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, yaml.SequenceNode) and node is not root:
            pending += reversed(node.value)
        elif isinstance(node, yaml.MappingNode):
            mappings.append(node)
            pending += [value for key, value in node.value if key.value == "<<"]
    for mapping in reversed(mappings):
        yield from (
            (key.value, value) for key, value in mapping.value if isinstance(key.value, str)
        )
