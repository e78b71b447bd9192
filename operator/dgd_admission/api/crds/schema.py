"""Building blocks of Kubernetes' structural schemas, and the schema of a pydantic model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from dgd_admission.api.names import Json

STRING: Json = {"type": "string"}
INTEGER: Json = {"type": "integer"}
BOOLEAN: Json = {"type": "boolean"}
INT_OR_STRING: Json = {"x-kubernetes-int-or-string": True}
OPAQUE: Json = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
"""An object that is stored as it is written."""

_KEYWORDS = (
    *("type", "description", "enum", "format", "pattern", "required"),
    *("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "maxProperties"),
)


class CelRule(NamedTuple):
    """A CEL expression that the API server enforces, and the message for when it is false."""

    rule: str
    message: str


def fields(*required: str, **properties: Json) -> Json:
    """An object that has these properties and no others."""
    schema: Json = {"type": "object", "properties": properties}
    return schema | {"required": list(required)} if required else schema


def list_of(items: Json, *, key: str | None = None) -> Json:
    """A list. With a `key`, server-side apply merges it entry by entry."""
    schema: Json = {"type": "array", "items": items}
    if key:
        schema |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}
    return schema


def map_of(values: Json) -> Json:
    return {"type": "object", "additionalProperties": values}


def one_of(*values: str) -> Json:
    return STRING | {"enum": list(values)}


def described(schema: Json, description: str) -> Json:
    return schema | {"description": description}


def ruled(schema: Json, *rules: CelRule) -> Json:
    return schema | {"x-kubernetes-validations": [rule._asdict() for rule in rules]}


def of_spec(model: type[BaseModel], rules: Mapping[type[BaseModel], Sequence[CelRule]]) -> Json:
    """Returns the schema of a spec. `rules` are the CEL forms of the models' validators."""
    return _Converter(model, rules, strict=True).schema


def of_status(model: type[BaseModel]) -> Json:
    """The schema of what the operator writes.

    It has no defaults, so a status reads back as it was written, and no required fields or
    enums, so two releases of the operator can share it during an upgrade.
    """
    return _Converter(model, {}, strict=False).schema


class _Converter:
    """Rewrites JSON Schema as a CRD needs it: no references, no nulls and no unions."""

    def __init__(
        self,
        model: type[BaseModel],
        rules: Mapping[type[BaseModel], Sequence[CelRule]],
        strict: bool,
    ) -> None:
        self._root = model.model_json_schema(by_alias=True)
        self._rules = {owner.__name__: owned for owner, owned in rules.items()}
        self._strict = strict
        self.schema = self._convert(self._root)

    def _convert(self, node: Json) -> Json:
        node = self._flatten(node)
        schema = {word: node[word] for word in (*_KEYWORDS, *INT_OR_STRING) if word in node}
        if not self._strict:
            schema.pop("required", None)
            schema.pop("enum", None)
        elif isinstance(node.get("default"), str | int):
            schema["default"] = node["default"]
        if "items" in node:
            schema["items"] = self._convert(node["items"])
        if "properties" in node:
            schema["properties"] = {k: self._convert(v) for k, v in node["properties"].items()}
        elif isinstance(node.get("additionalProperties"), dict):
            schema["additionalProperties"] = self._convert(node["additionalProperties"])
        elif node.get("type") == "object":
            schema |= OPAQUE
        if "properties" in node and (rules := self._rules.get(node["title"])):
            schema = ruled(schema, *rules)
        return schema

    def _flatten(self, node: Json) -> Json:
        """Follows references and drops `| None`. A field's keywords override those of its type."""
        own = {word: value for word, value in node.items() if word not in ("$ref", "anyOf")}
        if "$ref" in node:
            target: Json = self._root["$defs"][node["$ref"].rpartition("/")[2]]
            return target | own | {"title": target["title"]}
        if "anyOf" not in node:
            return own | {"enum": [own["const"]]} if "const" in own else own
        own.pop("title", None)
        match [self._flatten(choice) for choice in node["anyOf"] if choice.get("type") != "null"]:
            case [only]:
                return only | own
            case [{"type": "integer", **bounds}, {"type": "string", "enum": words}]:
                # Bounds apply only to the integer, and a pattern only to the string.
                return INT_OR_STRING | bounds | {"pattern": f"^({'|'.join(words)})$"} | own
        raise TypeError(f"a CRD cannot express this union: {node['anyOf']}")
