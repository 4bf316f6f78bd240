"""One client id's unfinished events, and the state that each is in."""

from collections.abc import Callable, Iterable
from itertools import filterfalse, islice, repeat, takewhile
from typing import Any, NamedTuple

from tardis.core.attempts import Attempts
from tardis.core.events import EventTable
from tardis.core.keys import KeyLines
from tardis.core.moment import Moment
from tardis.core.ready import Lane, ReadyQueue
from tardis.core.timers import Timers


class Lease(NamedTuple):
    """Shared by the events that were handed over together. A token is the grant, a dash and the seq."""

    grant: str
    node: str
    started: str
    pulled: bool
    alone: bool
    deadline: float


class Backlog:
    """Every event here is in `pending` or in `dead`, and holds the event in the `EventTable` once.

    A pending event is delayed, held for a catch-up, or in line. One in line is behind another of its key,
    ready, leased or backing off. `pending` is ordered by when events joined the line.

    A lease can outlive its event's place here (a late ack, a discard). The event then keeps its key
    until that lease ends, because the node is still running it.
    """

    def __init__(self, events: EventTable, lane_for: Callable[[str], Lane]) -> None:
        self.pending: dict[int, str] = {}  # seq -> type
        self.dead: dict[int, str] = {}
        self.keys: dict[int, str] = {}
        self.lines = KeyLines()
        self.delayed: Timers[int] = Timers()  # on the wall clock
        self.backing_off: Timers[int] = Timers()  # on the steady clock
        self.held: dict[int, None] = {}
        self.holding = False
        self.attempts: dict[int, bytes] = {}
        self.blocking: dict[int, None] = {}  # those that have failed and hold up others of their key
        self.leases: dict[int, Lease] = {}  # in order of deadline
        self.leased_to: dict[str, dict[int, int]] = {}  # node -> seq -> size
        self.ready = ReadyQueue(self._lane_if_ready, self._lanes_if_plain)
        self.suspects = ReadyQueue(self._lane_if_suspect)
        self._events = events
        self._lane_for = lane_for

    def __contains__(self, seq: int) -> bool:
        return seq in self.pending or seq in self.dead

    def attempts_at(self, seq: int) -> Attempts:
        return Attempts.unpack(self.attempts.get(seq))

    def oldest_due(self) -> int | None:
        """The first pending event that is not delayed. It is sought from the end that avoids most of those."""
        delayed = self.delayed.due
        due = len(self.pending) - len(delayed)
        if due > len(delayed):
            return next(filterfalse(delayed.__contains__, self.pending))
        found = list(islice(filterfalse(delayed.__contains__, reversed(self.pending)), due))
        return found[-1] if found else None

    def add(self, seq: int, event_type: str, key: str | None = None, due: float | None = None) -> None:
        """Make an event pending. The caller counts it as a holder."""
        self.pending[seq] = event_type
        if key is not None:
            self.keys[seq] = key
        if due is not None:
            self.delayed.start(seq, due)
        elif self.holding:
            self.held[seq] = None
        elif seq in self.keys:
            self.join_line(seq)
        else:
            self.ready.fresh.append(seq)

    def add_run(self, seqs: list[int], event_type: str, keys: list[str] | None, due: float | None) -> None:
        if keys or due is not None or self.holding:
            for seq, key in zip(seqs, keys or repeat(None), strict=False):
                self.add(seq, event_type, key, due)
        else:
            for seq in seqs:
                self.pending[seq] = event_type
            self.ready.fresh += seqs

    def add_late(self, seq: int, event_type: str, key: str | None, due: float | None) -> None:
        """An event that a catch-up brings is not held, and goes before the newer ones that are."""
        self._let_go(list(takewhile(lambda earlier: earlier < seq, self.held)))
        self.add(seq, event_type, key, due)
        if seq in self.held:
            self._let_go([seq])

    def come_due(self, seq: int) -> None:
        if self.delayed.cancel(seq):
            self.add(seq, self.pending.pop(seq))

    def stop_holding(self) -> None:
        self.holding = False
        self._let_go(list(self.held))

    def _let_go(self, held: list[int]) -> None:
        for seq in held:
            del self.held[seq]
            self.pending[seq] = self.pending.pop(seq)
            self.join_line(seq)

    def join_line(self, seq: int) -> None:
        key = self.keys.get(seq)
        if key is None or self.lines.join(seq, key):
            self.ready.fresh.append(seq)
        if key is not None and self.attempts:
            self._review_blocking(self.lines.ahead.get(seq, seq))

    def note_failure(self, seq: int, attempts: Attempts) -> None:
        self.attempts[seq] = attempts.pack()
        self._review_blocking(seq)

    def _review_blocking(self, seq: int) -> None:
        if seq in self.attempts and seq in self.pending and self.lines.holds_up(seq):
            self.blocking[seq] = None
        else:
            self.blocking.pop(seq, None)

    def lease(self, seqs: list[int], lease: Lease) -> None:
        # Only when the journal is read back can these still be leased or backing off.
        self.end_leases(self.leases.keys() & seqs)
        if self.backing_off.due:
            for seq in seqs:
                self.backing_off.cancel(seq)
        self.leases.update(dict.fromkeys(seqs, lease))
        # When the journal is read back, nothing else takes leased events out of the queue.
        self.ready.trim(lambda seq: seq in self.leases or seq not in self.pending)
        self.leased_to.setdefault(lease.node, {}).update(zip(seqs, self._events.sizes(seqs), strict=True))

    def renew(self, seq: int, deadline: float) -> None:
        self.leases[seq] = self.leases.pop(seq)._replace(deadline=deadline)

    def end_leases(self, seqs: Iterable[int]) -> None:
        """The caller says next what becomes of the events that are still pending."""
        for seq in seqs:
            if lease := self.leases.pop(seq, None):
                sizes = self.leased_to[lease.node]
                del sizes[seq]
                if not sizes:
                    del self.leased_to[lease.node]
                if seq not in self.pending:
                    self._leave_line(seq)

    def give_back(self, seqs: list[int]) -> None:
        self.ready.give_back(seqs)

    def back_off(self, seq: int, now: Moment) -> None:
        """Wait out what is left of the back-off: all of it live, perhaps none after a restart."""
        attempts = self.attempts_at(seq)
        left = min(attempts.wait, attempts.ended + attempts.wait - now.wall)
        if left > 0:
            self.backing_off.start(seq, now.steady + left)
        else:
            self.retry(seq)

    def retry(self, seq: int) -> None:
        self.backing_off.cancel(seq)
        self.ready.retries.append(seq)

    def bury(self, seq: int) -> None:
        if seq in self.pending:
            self.dead[seq] = self.pending.pop(seq)
            self._stop_waiting([seq])

    def resend(self, seq: int) -> None:
        """A dead letter starts afresh at the back of the line. Its attempts go on counting."""
        if seq in self.dead:
            self._amend(seq, failures=0, losses=0, wait=0.0)
            self.add(seq, self.dead.pop(seq))

    def hurry(self, seq: int) -> None:
        self.come_due(seq)
        self._amend(seq, wait=0.0)
        if seq in self.backing_off.due:
            self.retry(seq)

    def _amend(self, seq: int, **changes: Any) -> None:
        if seq in self.attempts:
            self.attempts[seq] = self.attempts_at(seq)._replace(**changes).pack()

    def finish(self, seqs: Iterable[int]) -> int:
        """Returns how many of them were here."""
        finished = [seq for seq in seqs if self.pending.pop(seq, None) or self.dead.pop(seq, None)]
        for seq in finished if self.attempts else ():
            self.attempts.pop(seq, None)
        self._stop_waiting(finished)
        self._events.release(finished)
        return len(finished)

    def _stop_waiting(self, seqs: list[int]) -> None:
        for timers in (self.delayed, self.backing_off):
            for seq in timers.due.keys() & seqs if timers.due else ():
                timers.cancel(seq)
        for seq in seqs if self.keys else ():
            if seq in self.keys and seq not in self.leases:
                self._leave_line(seq)
        for table in (self.held, self.blocking):
            for seq in seqs if table else ():
                table.pop(seq, None)
        if not self.pending:  # Only nodes drain these queues, and an id may have none.
            self.ready.clear()
            self.suspects.clear()

    def _leave_line(self, seq: int) -> None:
        key = self.keys.get(seq) if seq in self.dead else self.keys.pop(seq, None)
        if key is None:
            return
        ahead, first = self.lines.ahead.get(seq), self.lines.leave(seq, key)
        if first is not None:
            self.ready.fresh.append(first)
        if self.attempts and (neighbour := first or ahead):
            self._review_blocking(neighbour)

    def _lanes_if_plain(self, seqs: list[int]) -> set[Lane] | None:
        """The lanes of these events if all are ready and none has failed, which takes a few set operations."""
        for table in (self.leases, self.lines.ahead, self.backing_off.due, self.delayed.due, self.held, self.attempts):
            if table and not table.keys().isdisjoint(seqs):
                return None
        types = set(map(self.pending.get, seqs))
        return None if None in types else set(map(self._lane_for, filter(None, types)))

    def _lane_if_ready(self, seq: int) -> Lane | None:
        lane = self._lane_if_free(seq)
        if lane is not None and seq in self.attempts and self.attempts_at(seq).suspect:
            self.suspects.fresh.append(seq)
            return None
        return lane

    def _lane_if_suspect(self, seq: int) -> Lane | None:
        return self._lane_if_free(seq) if self.attempts_at(seq).suspect else None

    def _lane_if_free(self, seq: int) -> Lane | None:
        event_type = self.pending.get(seq)
        if (
            event_type is None
            or seq in self.leases
            or seq in self.lines.ahead
            or seq in self.backing_off.due
            or seq in self.delayed.due
            or seq in self.held
        ):
            return None
        return self._lane_for(event_type)
