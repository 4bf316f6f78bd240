"""What a CloudEvent's attributes may hold, and the headers of an event in which they are kept."""

import re
from datetime import date
from typing import NamedTuple

from tardis.records import OPTION_FIELDS

Value = str | int | bool

PREFIX = "ce-"
REQUIRED = ("specversion", "id", "source", "type")
NAME = re.compile("[a-z0-9]+")
INTEGERS = range(-(2**31), 2**31)

OF_DELIVERY = ("tardislease", "tardisleaseseconds", "tardisattempt", "tardisid", "tardisseq", "tardispublisher")
"""Set by each pull."""
OF_FIELDS = {f"tardis{field}": field for field in ("cause", *OPTION_FIELDS)}
"""Set by a pull to these fields of the event, if it has them."""
OF_ROUTER = (*OF_DELIVERY, *OF_FIELDS)
"""An event that is passed on keeps none of these."""
NOT_IN_HEADERS = ("specversion", "type", "partitionkey", *OF_ROUTER)
"""Attributes that are neither kept in an event's headers nor taken from them."""
LITERALS = "tardis-literals"
"""The header that names the extensions which are integers or booleans, since a header is text."""
UNPREFIXED = {"datacontenttype": "content-type", "traceparent": "traceparent", "tracestate": "tracestate"}
"""Attributes that are kept under the name which handlers and tracing know."""

_NONCHARACTERS = "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
NOT_IN_STRINGS = f"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef{_NONCHARACTERS}]"

_CHARACTER = "(?:[A-Za-z0-9._~!$&'()*+,;=%s-]|%%[0-9A-Fa-f]{2})"
_SCHEME = "[A-Za-z][A-Za-z0-9+.-]*:"
_HOST = rf"(?:\[[0-9A-Fa-f:.]+\]|{_CHARACTER % ''}*)"
_AUTHORITY = f"//(?:{_CHARACTER % ':'}*@)?{_HOST}(?::[0-9]*)?(?=[/?#]|$)"
_PATH_ON = f"(?:{_AUTHORITY}|(?!//)){_CHARACTER % ':@/?'}*(?:#{_CHARACTER % ':@/?'}*)?"
_TOKEN = "[A-Za-z0-9!#$%&'*+.^_`|~-]+"
_CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"


class Rule(NamedTuple):
    """What an attribute must match, and how a refusal words that.

    The patterns stay text until they are first used: compiling them would slow the router's start.
    """

    pattern: str
    expected: str


_NOT_EMPTY = Rule(r"[\s\S]+", "text that is not empty")
RULES = {
    "specversion": Rule(r"1\.0", '"1.0"'),
    "id": _NOT_EMPTY,
    "source": Rule(
        f"(?=.)(?:{_SCHEME}|(?![^/?#]*:)){_PATH_ON}", "a URI reference like /shop/orders, in ASCII and without spaces"
    ),
    "type": _NOT_EMPTY,
    "datacontenttype": Rule(
        rf'{_TOKEN}/{_TOKEN}(?: *;(?: *{_TOKEN}=(?:{_TOKEN}|"(?:[ !#-\[\]-~]|\\[ -~])*"))?)*',
        "a media type like application/json",
    ),
    "dataschema": Rule(_SCHEME + _PATH_ON, "an absolute URI like https://example.com/order.json"),
    "subject": _NOT_EMPTY,
    "time": Rule(
        rf"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}[Tt]{_CLOCK}:(?:[0-5][0-9]|60)(?:\.[0-9]+)?(?:[Zz]|[+-]{_CLOCK})",
        "an RFC 3339 time like 2026-01-31T09:00:00Z",
    ),
    "partitionkey": _NOT_EMPTY,
}


def fault_in(name: str, value: Value) -> str | None:
    """Say why no CloudEvent may have this attribute, or return None if it is valid."""
    if not NAME.fullmatch(name) or name == "data":
        return 'an attribute\'s name is lower-case ASCII letters and digits, and not "data"'
    if isinstance(value, str) and not value.isprintable() and (found := re.search(NOT_IN_STRINGS, value)):
        return f"must not contain the character U+{ord(found[0]):04X}"
    rule = RULES.get(name)
    if rule and not (isinstance(value, str) and re.fullmatch(rule.pattern, value) and _on_calendar(name, value)):
        return f"must be {rule.expected}, not {repr(value)[:64]}"
    return None


def _on_calendar(name: str, value: str) -> bool:
    try:
        return name != "time" or bool(date.fromisoformat(value[:10]))
    except ValueError:
        return False


def as_text(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_literal(text: str) -> int | bool | None:
    """The integer or boolean that is written so, if CloudEvents has one."""
    if re.fullmatch("-?(?:0|[1-9][0-9]{0,9})", text) and int(text) in INTEGERS:
        return int(text)
    return {"true": True, "false": False}.get(text)
