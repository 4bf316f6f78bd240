"""Finding a text in events, in any case and however JSON has escaped it."""

import json
import re
from collections.abc import Iterator

from tardis.operations.needles import needle
from tardis.records import Json
from tardis.store.lines import offsets_of

AROUND = 40
"""Characters that are shown on each side of a match."""
DEPTH = 3
"""How many levels of JSON within a JSON string are looked into."""

_OFTEN_ESCAPED = re.compile(r"""["\\/<>&'+=`\x00-\x1f]""")
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


class TextSearch:
    """A text to look for in events' ids, keys, types, headers and payloads. A number also finds that seq."""

    def __init__(self, text: str) -> None:
        self._pattern = re.compile(re.escape(text), re.IGNORECASE)
        self._seq = int(text) if text.isascii() and text.isdecimal() and len(text) < 17 else None
        # A line that has the text has this part of it as it is, or else an escape of one of the part's characters.
        part = max(_OFTEN_ESCAPED.split(text), key=len)
        cases = {part, part.lower(), part.upper(), part.title(), part.capitalize()}
        self._fold = _folding(part) if len(cases) > 1 else None
        cases |= {each.replace(": ", '":"', 1) for each in cases}  # A header is matched as "name: value".
        self._parts = {each.encode().translate(self._fold) for each in cases} if part else {b',"payload":'}
        units = {
            character.encode("utf-16-be")[-2:].hex().encode()
            for character in part + part.lower() + part.upper() + part.title()
        }
        self._escaped = re.compile(rb"\\u(?i:%b)" % b"|".join(sorted(units))) if units else None

    def candidates(self, data: bytes) -> Iterator[int]:
        """Offsets in those lines of the journal that may match."""
        yield from offsets_of(data.translate(self._fold) if self._fold else data, self._parts)
        if self._escaped and b"\\u" in data:
            yield from (found.start() for found in self._escaped.finditer(data))
        if self._seq is not None and b"%d" % self._seq not in self._parts:
            yield from offsets_of(data, [needle("seq", self._seq)])

    def match(self, event: Json) -> Json | None:
        """The first field that has the text, with the text as it stands there and what is around it."""
        for field, value in _texts(event):
            if found := self._pattern.search(value):
                start, end = found.span()
                before = "\u2026" * (start > AROUND) + value[max(0, start - AROUND) : start]
                after = value[end : end + AROUND] + "\u2026" * (len(value) > end + AROUND)
                return {"field": field, "before": before, "text": found[0], "after": after}
        return (
            {"field": "seq", "before": "", "text": str(self._seq), "after": ""} if event["seq"] == self._seq else None
        )


def _folding(text: str) -> bytes:
    """A table for `bytes.translate` under which each letter of the text has the same UTF-8 in either case."""
    table = bytes(range(256))
    for letter in set(text):
        for other in (letter.lower(), letter.upper(), letter.upper().lower()):
            if len(other) == 1 and len(other.encode()) == len(letter.encode()):
                for one, another in zip(letter.encode(), other.encode(), strict=True):
                    table = table.replace(bytes([table[another]]), bytes([table[one]]))
    return table


def _texts(event: Json) -> Iterator[tuple[str, str]]:
    yield from ((field, event[field]) for field in ("id", "key", "type") if event[field])
    yield from (("header", f"{name}: {value}") for name, value in event["headers"].items())
    payload = event["payload"]
    for _ in range(DEPTH + 1):
        yield "payload", payload
        if "\\" not in payload:
            return
        payload = _ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), payload).encode(errors="replace").decode()
