"""The values that flows hold: JSON, durations and errors, and how large each may be."""

import json
from typing import Any

from tardis_client._payloads.text import as_json
from tardis_client.protocol import MAX_DELAY, over_limit
from tardis_client.protocol.durations import parse_duration

Json = dict[str, Any]

# A job carries properties, a part of the document and an item's result, and must fit the default payload limit.
MAX_PROPS = 700 * 1024
MAX_DOCUMENT = 128 * 1024
MAX_ITEM_RESULT = 128 * 1024
MAX_DEPTH = 64
MAX_ERROR = 1000

# The standard library keeps large integers exact. In ASCII, a text's length is its size.
# A value that contains itself ends in a RecursionError, which spares every other value the check for it.
encode = json.JSONEncoder(allow_nan=False, check_circular=False, separators=(",", ":"), default=as_json).encode
decode = json.JSONDecoder().decode


def plain(what: str, value: object, limit: int = MAX_PROPS) -> Any:
    """A copy of the value as it comes back from JSON. Raises `ValueError` if flows cannot hold it."""
    try:
        text = encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{what} cannot be written as JSON: {error}") from None
    if len(text) > limit:
        raise over_limit(f"the JSON of {what}", len(text), limit)
    copy = decode(text)
    if text.count("[") + text.count("{") > MAX_DEPTH:
        level = [copy]
        for _ in range(MAX_DEPTH):
            parts = (part.values() if isinstance(part, dict) else part for part in level)
            level = [inner for part in parts for inner in part if isinstance(inner, dict | list)]
            if not level or isinstance(copy, str):
                return copy
        raise ValueError(f"{what} must not be nested more than {MAX_DEPTH} deep")
    return copy


def properties(value: object, limit: int = MAX_PROPS) -> Json:
    props = {} if value is None else plain("the properties", value, limit)
    if not isinstance(props, dict):
        raise ValueError(f"the properties must be a JSON object, not {type(value).__name__}")
    return props


def duration(value: object) -> float:
    """Read a duration as seconds. Whole ones are an `int`, so that every spelling gives the same revision."""
    amount = parse_duration(value)
    if not 0 <= amount <= MAX_DELAY:
        raise ValueError(f"{value!r:.60} is not a duration from 0 to ten years")
    amount = round(amount, 6)  # First, since 1.1 * 3600 is not quite whole.
    return int(amount) if amount == int(amount) else amount


def brief(error: str) -> str:
    """Cut an error to fit a run's head, and escape any half of a surrogate pair, which UTF-8 cannot hold."""
    error = error.encode(errors="backslashreplace").decode()
    if len(encode(error)) <= MAX_ERROR:
        return error
    error = error[:MAX_ERROR]
    while len(encode(error)) > MAX_ERROR - 3:
        error = error[: len(error) * 9 // 10]
    return error + "..."
