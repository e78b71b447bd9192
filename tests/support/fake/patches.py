"""The three kinds of patch. None of them changes its arguments."""

import orjson

from dgd_admission.clients.kube.errors import ApiError

_LIST_KEYS = {"ownerReferences": "uid", "containers": "name", "env": "name", "volumes": "name"}
"""The lists whose items server-side apply merges, as far as we write them."""


def copy(value):
    return orjson.loads(orjson.dumps(value))


def merge_patch(value, patch):
    if not isinstance(patch, dict):
        return patch
    merged = dict(value) if isinstance(value, dict) else {}
    for key, inner in patch.items():
        if inner is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), inner)
    return merged


def json_patch(value, operations):
    value = copy(value)
    for operation in operations:
        try:
            _carry_out(value, operation)
        except (LookupError, TypeError, ValueError) as error:
            raise ApiError(422, f"the patch does not fit at {operation['path']}") from error
    return value


def _carry_out(parent, operation):
    *path, key = (p.replace("~1", "/").replace("~0", "~") for p in operation["path"].split("/")[1:])
    for part in path:
        parent = parent[int(part) if isinstance(parent, list) else part]
    if isinstance(parent, list):
        key = len(parent) if key == "-" else int(key)
    match operation["op"]:
        case "add" if isinstance(parent, list):
            parent.insert(key, operation["value"])
        case "add":
            parent[key] = operation["value"]
        case "replace":
            _, parent[key] = parent[key], operation["value"]
        case "remove":
            del parent[key]
        case "test":
            if parent[key] != operation["value"]:
                raise ValueError
        case other:
            raise NotImplementedError(other)


def applied(live, last, wanted, keys=_LIST_KEYS, field=None):
    """Returns `live` after an apply of `wanted`.

    A field that `last` stated and `wanted` omits is removed. Fields that others added stay.
    """
    if isinstance(wanted, list) and isinstance(live, list) and (key := keys.get(field)):
        maps = ({item[key]: item for item in items or ()} for items in (live, last, wanted))
        return list(applied(*maps, keys).values())
    if not (isinstance(wanted, dict) and isinstance(live, dict)):
        return merge_patch(None, wanted)
    last, result = last or {}, dict(live)
    for name in last.keys() & live.keys() - wanted.keys():
        shared = isinstance(last[name], dict) or name in keys
        rest = shared and applied(live[name], last[name], type(last[name])(), keys, name)
        result[name] = rest or None
    for name, value in wanted.items():
        result[name] = applied(live.get(name), last.get(name), value, keys, name)
    return {name: value for name, value in result.items() if value is not None}
