"""The order among the events that share a key."""

from collections.abc import Iterable


class KeyLines:
    """A line of events for each key, of which only the first may be leased.

    The lines are linked through dictionaries: every step is constant time, and a key with one event
    costs one entry.
    """

    def __init__(self) -> None:
        self.ahead: dict[int, int] = {}  # seq -> the event just before it; absent for the first in a line
        self.behind: dict[int, int] = {}
        self._last: dict[str, int] = {}

    def join(self, seqs: Iterable[int], keys: Iterable[str | None]) -> list[int]:
        """Put events at the back, unless they are in line already. Returns those at a front, or without a key."""
        ahead, behind, lasts, firsts = self.ahead, self.behind, self._last, []
        for seq, key in zip(seqs, keys, strict=True):
            if key is not None and seq not in behind and (last := lasts.setdefault(key, seq)) != seq:
                ahead[seq] = last
                behind[last] = lasts[key] = seq
            elif seq not in ahead:
                firsts.append(seq)
        return firsts

    def has_line(self, key: str) -> bool:
        return key in self._last

    def line_of(self, key: str, most: int) -> list[int]:
        """The last so many events in the key's line, in order."""
        line = [self._last[key]] if key in self._last else []
        while line and line[-1] in self.ahead and len(line) < most:
            line.append(self.ahead[line[-1]])
        return line[::-1]

    def count_behind(self, seq: int, most: int) -> int:
        count = 0
        while seq in self.behind and count < most:
            seq, count = self.behind[seq], count + 1
        return count

    def with_followers(self, seqs: list[int], most: int) -> list[int]:
        """These events, and those behind them until there are `most` in all."""
        found = seqs.copy()
        for seq in seqs if self.behind else ():
            while seq in self.behind and len(found) < most:
                found.append(seq := self.behind[seq])
        return found

    def firsts_of(self, seqs: list[int], most: int) -> dict[int, int]:
        """For each event, the first of its line, or if that is far, some event `most` or more places before it."""
        firsts: dict[int, int] = {}
        for seq in seqs:
            first, steps = firsts.get(self.ahead.get(seq, 0), seq), most * (self.ahead.get(seq) not in firsts)
            while steps and first in self.ahead:
                first, steps = self.ahead[first], steps - 1
            firsts[seq] = first
        return firsts

    def holds_up(self, seq: int) -> bool:
        """Whether it is the first in a line of several."""
        return seq in self.behind and seq not in self.ahead

    def leave(self, events: Iterable[tuple[int, str]]) -> list[int]:
        """Take events, each given with its key, out of line if they are in it. Returns those that come to a front."""
        aheads, behinds, lasts, firsts = self.ahead, self.behind, self._last, []
        for seq, key in events:
            ahead, behind = aheads.pop(seq, None), behinds.pop(seq, None)
            if ahead is None:
                if behind is not None:
                    del aheads[behind]
                    firsts.append(behind)
                elif lasts.get(key) == seq:
                    del lasts[key]
            elif behind is None:
                del behinds[ahead]
                lasts[key] = ahead
            else:
                behinds[ahead], aheads[behind] = behind, ahead
        return firsts
