"""Spacing the starts of handlers evenly."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from tardis.core.queue.rules import Limit
from tardis.records import Json

SLACK = 0.06
"""A start that comes up to this late does not put off the next. Without that, a busy router would miss the rate."""
IDLE_FROM = 1.0
"""With a start this late, the router was not busy but idle, which earns nothing."""
_ROUNDING = 2e-6


class _Start(NamedTuple):
    time: float
    """When the last start was due, which is no later than it happened."""
    grant: str


class Rates:
    """For each scope that has a rate, when it last started a handler.

    The times are on the wall clock and come from lease records, so a restart earns no start. A clock that is set
    back earns one.
    """

    def __init__(self) -> None:
        self._last: dict[str, _Start] = {}

    def next_start(self, limit: Limit, now: float) -> float:
        """When the next start is due. If that is a little in the past, more than one may be."""
        last, interval = self._last.get(limit.scope), limit.interval
        if last is None or interval is None or last.time > now + _ROUNDING:
            return now
        late = now - last.time - interval
        return now - late if late <= SLACK else now if late > IDLE_FROM else now - SLACK // interval * interval

    def starts_due(self, limit: Limit, now: float) -> int:
        """How many handlers may start now, under a limit that has a rate."""
        assert limit.interval
        return max(0, int((now + _ROUNDING - self.next_start(limit, now)) // limit.interval) + 1)

    def is_in_use(self, limit: Limit, now: float) -> bool:
        """Whether starts follow each other as closely as the rate lets them."""
        last = self._last.get(limit.scope)
        return bool(last and limit.interval and 0 <= now + _ROUNDING - last.time < limit.interval + 3 * SLACK)

    def spend(self, starts: Iterable[tuple[Limit, int]], grant: str, now: float) -> None:
        """Note so many starts under each limit."""
        spent = {
            limit.scope: _Start(min(now, self.next_start(limit, now) + (count - 1) * limit.interval), grant)
            for limit, count in starts
            if limit.interval
        }
        self._last |= spent

    def refund(self, starts: Iterable[tuple[Limit, int]], grant: str) -> None:
        """Undo starts that never happened. If others came after them, their time has passed as an idle spell does."""
        self._last |= {
            limit.scope: _Start(last.time - count * limit.interval, grant)
            for limit, count in starts
            if limit.interval and (last := self._last.get(limit.scope)) and last.grant == grant
        }

    def keep_only(self, scopes: Collection[str]) -> None:
        self._last = {scope: last for scope, last in self._last.items() if scope in scopes}

    def as_record(self) -> Json:
        return {scope: list(last) for scope, last in self._last.items()}

    def restore(self, record: Json) -> None:
        self._last = {scope: _Start(*last) for scope, last in record.items()}
