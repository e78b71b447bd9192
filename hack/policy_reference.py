"""The policy's field reference in Markdown, read from its CRD."""

import json
import re
from collections.abc import Iterator

from dgd_admission.api.crds.definitions import cluster_policy_crd, policy_crd
from dgd_admission.api.names import Json


def render() -> str:
    root, wide = (
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
        for crd in (policy_crd(), cluster_policy_crd())
    )
    own = wide["spec"]["properties"]
    root |= {f"cdap.spec.{name}": own[name] for name in ("target", "maximum")}
    # Objects that have the same fields, such as `prefill` and `decode`, share a table.
    tables: dict[str, tuple[Json, list[str]]] = {}
    for name, part in root.items():
        for path, schema in _objects(name, part):
            tables.setdefault(json.dumps(schema["properties"]), (schema, []))[1].append(path)
    return "".join(_table(schema, paths) for schema, paths in tables.values()) + "\n"


def _objects(path: str, schema: Json) -> Iterator[tuple[str, Json]]:
    if "items" in schema:
        yield from _objects(f"{path}[]", schema["items"])
    elif "additionalProperties" in schema:
        yield from _objects(f"{path}.NAME", schema["additionalProperties"])
    elif "properties" in schema:
        yield path, schema
        for name, child in schema["properties"].items():
            yield from _objects(f"{path}.{name}", child)


def _table(schema: Json, paths: list[str]) -> str:
    first, *others = (f"`{path}`" for path in paths)
    lines = ["", f"### {first}", ""]
    if others:
        lines += [f"Also {', '.join(others)}.", ""]
    lines += ["| Field | Type | Meaning |", "| --- | --- | --- |"]
    for name, field in schema["properties"].items():
        meaning = field["description"]
        if name in schema.get("required", ()):
            meaning += " Required."
        if "default" in field:
            meaning += f" Unset: `{json.dumps(field['default']).strip(chr(34))}`."
        lines.append(f"| `{name}` | {_type(field)} | {meaning} |")
    return "\n".join(lines) + "\n"


def _type(schema: Json) -> str:
    match schema:
        case {"enum": values}:
            return ", ".join(f"`{value}`" for value in values)
        case {"minimum": low, "maximum": high}:
            return f"{low} to {high:,}" + (" or `auto`" if "pattern" in schema else "")
        case {"pattern": pattern} if re.fullmatch(pattern, "1.5s"):
            return "duration"
        case {"items": items}:
            return f"list of {_type(items)}s"
        case {"additionalProperties": values}:
            return f"map of {_type(values)}s"
    return str(schema["type"])
