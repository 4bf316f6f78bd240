"""What was found wrong with stored data, in words for the log, the page and `tardis check`."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

NAMED = 20
MADE_AGAIN = "made again from the journal"


class Finding(NamedTuple):
    problem: str
    remedy: str
    """What was done about it."""
    lost: bool = False
    """Whether it is beyond repair."""

    def __str__(self) -> str:
        return f"{self.problem}; {self.remedy}"


def listed(names: Sequence[str], count: int | None = None) -> str:
    """The first few of `count` names."""
    more = (count or len(names)) - len(names[:NAMED])
    return ", ".join(names[:NAMED]) + (f" and {more:,} more" if more else "")


def runs_of(seqs: Iterable[int]) -> list[range]:
    runs: list[range] = []
    for seq in sorted(seqs):
        runs.append(range(runs.pop().start if runs and runs[-1].stop == seq else seq, seq + 1))
    return runs


def events_named(runs: Sequence[range]) -> str:
    """As in "4 events (seq 3, 7-9)"."""
    count = sum(map(len, runs))
    names = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return f"{count:,} event{'' if count == 1 else 's'} (seq {listed(names)})"
