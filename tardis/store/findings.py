"""What was found wrong with stored data, in words for the log, the page and `tardis check`."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tardis.words import some

NAMED = 20
MADE_AGAIN = "made again from the journal"


class Finding(NamedTuple):
    """One piece of damage, and what was done about it."""

    problem: str
    remedy: str
    lost: bool = False
    """Whether it is beyond repair."""

    def __str__(self) -> str:
        return f"{self.problem}; {self.remedy}"


def only_copy(where: str) -> Finding:
    """The finding for damaged records that a start had to replay, and of which there is no second copy."""
    return Finding(
        f"{where} held the only copy of any commits, cancels, replays and operators' actions in its damaged part",
        "a handler's commit may count twice, and a cancelled or discarded event may be delivered",
        lost=True,
    )


def listed(names: Sequence[str], count: int | None = None) -> str:
    """Join the first few of `count` names, and say how many more there are."""
    more = (count or len(names)) - len(names[:NAMED])
    return ", ".join(names[:NAMED]) + (f" and {more:,} more" if more else "")


def ranges_of(seqs: Iterable[int]) -> list[range]:
    """Group seqs into ranges of consecutive numbers."""
    ranges: list[range] = []
    for seq in sorted(seqs):
        ranges.append(range(ranges.pop().start if ranges and ranges[-1].stop == seq else seq, seq + 1))
    return ranges


def events_named(ranges: Sequence[range]) -> str:
    """Name events for a message, as in "4 events (seq 3, 7-9)"."""
    count = sum(map(len, ranges))
    names = [f"{seqs[0]}-{seqs[-1]}" if len(seqs) > 1 else str(seqs[0]) for seqs in ranges]
    return f"{some(count, 'event')} (seq {listed(names)})"
