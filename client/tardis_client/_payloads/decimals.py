"""Keeping all digits of a JSON number that a model reads as a `Decimal`.

Pydantic reads every number with a point or an exponent as a float first, and reads a string exactly.
"""

import re
from collections.abc import Callable, Container

_MANY_DIGITS = re.compile(r"[0-9][0-9.]{15}")
"""A float holds any number of up to 15 digits."""
_STRING_OR_NUMBER = re.compile(r'"(?:[^"\\]++|\\.)*+"?|-?[0-9]++((?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?)')


def quote_long_decimals(payload: str, validate: Callable[[str], object]) -> str:
    """The payload with quotes around each number that goes into a `Decimal`, and that a float might round.

    To learn which those are, it is validated with a marker in place of each long number. Pydantic's errors then
    name the markers that it tried to read as decimals.
    """
    if not _MANY_DIGITS.search(payload):
        return payload
    from pydantic import ValidationError

    if not (markers := {_marker(found) for found in _STRING_OR_NUMBER.finditer(payload) if _may_be_rounded(found)}):
        return payload
    try:
        validate(_replace(payload, markers, _marker))
    except ValidationError as error:
        decimals = {each["input"] for each in error.errors() if each["type"] == "decimal_parsing"}
        return _replace(payload, markers & decimals, lambda found: found[0])
    except Exception:  # A validator of the model's own reads such a number, and expects a float.
        pass
    return payload


def _may_be_rounded(found: re.Match[str]) -> bool:
    return bool(found[1] and _MANY_DIGITS.search(found[0])) and found[0] != repr(float(found[0]))


def _marker(found: re.Match[str]) -> str:
    return f"the number at {found.start()}"


def _replace(payload: str, markers: Container[str], text_of: Callable[[re.Match[str]], str]) -> str:
    """Put a JSON string in place of each number that has one of these markers."""
    return _STRING_OR_NUMBER.sub(
        lambda found: f'"{text_of(found)}"' if _marker(found) in markers else found[0], payload
    )
