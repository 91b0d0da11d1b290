"""The identity of a run or data set: its settings, and digests of its inputs under `CONTENT_KEY`.

Paths are no part of it, so a run still matches after its data has moved to another disk or node.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

CONTENT_KEY = "content"  # Maps the name of each input, as messages show it, to its digest.


def diff_settings(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> list[str]:
    """One message for each value in `stored` that `requested` changes or lacks. Empty if they match.

    Keys that `stored` lacks are ignored, because an earlier release did not record them.
    """
    return list(_diff_values(stored, json.loads(json.dumps(requested)), ()))


def _diff_values(stored: Any, requested: Any, keys: tuple[str, ...]) -> Iterator[str]:
    if _is_table_array(stored) and _is_table_array(requested) and len(stored) == len(requested):
        stored, requested = dict(enumerate(stored)), dict(enumerate(requested))
    # A factory's options compare as one value, so that an added key is a difference.
    if isinstance(stored, dict) and isinstance(requested, dict) and keys[-1:] != ("options",):
        for name in stored:
            yield from _diff_values(stored[name], requested.get(name), (*keys, str(name)))
    elif stored != requested and keys[0] == CONTENT_KEY:
        yield f"the content of {keys[-1]} has changed"
    elif stored != requested:
        yield f"{'.'.join(keys)} was {stored}, now {requested}"


def _is_table_array(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
