"""Which rows of the outbox are sent together, and which of them in order."""

from collections import defaultdict
from collections.abc import Sequence

from tardis_client._outbox.table import Row
from tardis_client.protocol.sizes import MIB

ROUND_ROWS = 500
ROUND_SIZE = 4 * MIB


def next_round(rows: Sequence[Row], most_bytes: float) -> list[Row]:
    """Those of the first rows that can be sent, and after a crash be sent again, without changing what they do.

    A cancel has no id by which the router would know it again. Sent twice, it would withdraw a timer that was set in
    between. So a timer is either set or cancelled in one round. What does the other waits, with the rest of its line.
    """
    taken: list[Row] = []
    set_under: defaultdict[str | None, set[str | None]] = defaultdict(set)  # a timer's name -> keys
    cancelled_under: defaultdict[str | None, set[str | None]] = defaultdict(set)
    waiting_lines: set[str | int] = set()
    size = 0
    for row in rows:
        if (size := size + row.size) > most_bytes and taken:
            break
        name, key = row.timer, row.event_key
        if row.is_cancel:
            waits = bool(set_under[name]) if key is None else key in set_under[name]
        else:
            waits = _line_of(row) in waiting_lines or not cancelled_under[name].isdisjoint((key, None))
        (cancelled_under if row.is_cancel else set_under)[name].add(key)
        if waits:
            waiting_lines.add(_line_of(row))
        else:
            taken.append(row)
    return taken


def in_lines(rows: Sequence[Row]) -> list[list[Row]]:
    """The rows of each key, or else timer, in order. A row with neither, or a cancel, is a line by itself."""
    lines: dict[str | int, list[Row]] = {}
    for row in rows:
        lines.setdefault(_line_of(row), []).append(row)
    return list(lines.values())


def _line_of(row: Row) -> str | int:
    return row.id if row.is_cancel else row.event_key or row.timer or row.id
