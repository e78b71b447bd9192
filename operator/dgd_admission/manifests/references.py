"""The fields in which a kustomization, or a plugin of kustomize, names a file or a folder."""

import re
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from dgd_admission.api.meta import FieldPath
from dgd_admission.api.names import Json


class Use(Enum):
    OBJECTS = auto()
    """A file of whole objects, or a folder with a kustomization."""
    PLUGINS = auto()
    """A file, a folder or inline YAML, with objects that configure plugins."""
    PATCH = auto()
    """A patch, as a file or as inline YAML."""
    DATA = auto()
    """A generator's file, which may be given as `key=path`."""
    FILE = auto()


class Reference(NamedTuple):
    at: FieldPath
    text: str
    use: Use

    @property
    def key(self) -> str:
        return self.text.rpartition("=")[0] if self.use is Use.DATA else ""

    @property
    def path(self) -> str:
        return self.text.rpartition("=")[2] if self.use is Use.DATA else self.text

    @property
    def is_inline(self) -> bool:
        return self.use in (Use.PLUGINS, Use.PATCH) and bool(_YAML.search(self.text))

    @property
    def is_remote(self) -> bool:
        return bool(_REMOTE.match(self.path))


_YAML = re.compile(r"\n|: |^\s*[{\[]")
_REMOTE = re.compile(r"[\w+.-]+://|https?:|git::|gh:|github\.com[:/]|[\w-]+@[\w.-]+[:/]", re.I)
_PATH = {"path": Use.FILE}
_GENERATOR = {"files": Use.DATA, "envs": Use.FILE, "env": Use.FILE}
_KUSTOMIZATION = {
    **dict.fromkeys(("resources", "bases", "components"), Use.OBJECTS),
    **dict.fromkeys(("generators", "transformers", "validators"), Use.PLUGINS),
    **dict.fromkeys(("crds", "configurations"), Use.FILE),
    **dict.fromkeys(("patches", "patchesjson6902", "replacements", "openapi"), _PATH),
    **dict.fromkeys(("configmapgenerator", "secretgenerator"), _GENERATOR),
    "patchesstrategicmerge": Use.PATCH,
}
_PLUGIN = {
    **_PATH,
    **_GENERATOR,
    "paths": Use.PATCH,
    "targetfilepath": Use.FILE,
    "replacements": _PATH,
}


def in_kustomization(spec: Json) -> Iterator[Reference]:
    return _references(spec, _KUSTOMIZATION, ())


def in_plugin(config: Json) -> Iterator[Reference]:
    return _references(config, _PLUGIN, ())


def _references(value: Any, form: Use | Mapping[str, Any], at: FieldPath) -> Iterator[Reference]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _references(item, form, (*at, index))
    elif isinstance(value, str) and value:
        # Older kustomize takes a bare file name under `patches`.
        yield Reference(at, value, form if isinstance(form, Use) else Use.PATCH)
    elif isinstance(value, dict) and not isinstance(form, Use):
        for key, item in value.items():
            if inner := form.get(key.casefold()):  # Go matches field names in any case.
                yield from _references(item, inner, (*at, key))
