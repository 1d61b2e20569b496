"""The kinds of patch that the API server takes."""

from typing import Any

import jsonpatch

from heddle.model.wire import Json

# The lists that a strategic merge does not replace, each with the field that tells its items apart.
_MERGE_KEYS = {"conditions": "type", "reservedFor": "uid", "finalizers": None}


def json_patched(body: Json, operations: list[Json]) -> Json:
    """Raises ValueError if an operation does not apply."""
    try:
        patched: Json = jsonpatch.apply_patch(body, operations)
    except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException) as error:
        raise ValueError(str(error)) from error
    return patched


def merged(target: Json, patch: Json, *, strategic: bool = False) -> Json:
    result = dict(target)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            result[key] = merged(result.get(key) or {}, value, strategic=strategic)
        elif strategic and key in _MERGE_KEYS:
            result[key] = _merged_items(result.get(key) or [], value, _MERGE_KEYS[key])
        else:
            result[key] = value
    return result


def _merged_items(items: list[Any], patches: list[Any], field: str | None) -> list[Any]:
    if field is None:
        return list(dict.fromkeys(items + patches))
    by_key = {item[field]: item for item in items}
    for patch in patches:
        by_key[patch[field]] = merged(by_key.get(patch[field], {}), patch)
    return list(by_key.values())
