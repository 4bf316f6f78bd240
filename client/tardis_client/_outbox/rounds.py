"""Which rows of the outbox are sent together, and which of them in order."""

from collections.abc import Sequence

from tardis_client._outbox.table import Row
from tardis_client.protocol.sizes import MIB

ROUND_ROWS = 500
ROUND_SIZE = 4 * MIB


def next_round(rows: Sequence[Row]) -> list[Row]:
    """Those of the first rows that can be sent, and after a crash be sent again, without changing what they do.

    A cancel has no id by which the router would know it again. Sent twice, it would withdraw a timer that was set in
    between. So a timer's name is either set or cancelled in one round, and what follows of it or of its key waits.
    """
    taken: list[Row] = []
    is_cancelled: dict[str, bool] = {}
    waiting: set[tuple[str, str]] = set()
    size = 0
    for row in rows:
        if (size := size + row.size) > ROUND_SIZE and taken:
            break
        key = None if row.is_cancel else row.event_key
        names = {(kind, name) for kind, name in (("key", key), ("timer", row.timer)) if name}
        if names & waiting or (row.timer and is_cancelled.setdefault(row.timer, row.is_cancel) != row.is_cancel):
            waiting |= names
        else:
            taken.append(row)
    return taken


def in_lines(rows: Sequence[Row]) -> list[list[Row]]:
    """The rows of each key, or else timer, in order. A row with neither, or a cancel, is a line by itself."""
    lines: dict[str | int, list[Row]] = {}
    for row in rows:
        lines.setdefault(row.id if row.is_cancel else row.event_key or row.timer or row.id, []).append(row)
    return list(lines.values())
