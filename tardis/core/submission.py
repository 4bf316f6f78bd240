"""The events of one request to publish, from their arrival until they have passed the checks that need no history."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, Self

from tardis.core.routes import Routes
from tardis.errors import Refusal
from tardis.records import Json
from tardis_client.protocol import Invalid, Shard, pin_of, shard_of, show_shard
from tardis_client.protocol.events import EVENT_FIELDS, check_columns, check_field_names
from tardis_client.protocol.series import SERIES_FIELDS, Columns, to_columns

Permit = Callable[[str], None]
"""Raises a refusal unless the publisher may publish this type."""

CHECK_AT_ONCE = 1000
MAX_FAN_OUT = 100_000
"""Events times their recipients, in a batch that is stored all or nothing."""
LONG_NAME = 64
"""A record names every recipient. So one counts toward the fan-out once for each so many bytes of its name."""
PART_EVENTS = 2000
PART_FAN_OUT = 20_000
MANY_RECIPIENTS = 500

_BAD_COUNTER = "an event without an id needs a counter, n, and any counter must rise and stay below 2**53"


@dataclass
class Submission:
    """Events in columns, with the size of each and the refusal of each bad one, as far as they have been checked."""

    events: Columns
    starts: list[int]
    """The index at which each entry of the request begins. One receipt can answer a series, but not two entries."""
    instance: str | None
    """The instance of the library whose counters they bear. Without one, they have no counters and form no series."""
    permit: Permit
    refusals: dict[int, Refusal] = field(default_factory=dict)
    sizes: list[int] = field(default_factory=list)
    _last_counter: int = 0

    @classmethod
    def of(cls, entries: Sequence[Json], permit: Permit, instance: str | None = None) -> Self:
        """Raises a refusal if there are too many events, or a series has a wrong shape."""
        try:
            events, lengths = to_columns(entries)
        except Invalid as error:
            raise as_refusal(error) from None
        made = cls(events, list(accumulate(lengths, initial=0))[:-1], instance, permit)
        for entry, start, length in zip(entries, made.starts, lengths, strict=True):
            try:
                check_field_names(entry, SERIES_FIELDS if instance else EVENT_FIELDS)
            except Invalid as error:
                made.refusals |= dict.fromkeys(range(start, start + length), as_refusal(error))
        return made

    def __len__(self) -> int:
        return len(self.events.types)

    @property
    def is_checked(self) -> bool:
        return len(self.sizes) == len(self.events.types)

    def check_some(self, max_payload: int, shard: Shard | None) -> None:
        """Check the next events, for no more than a few milliseconds."""
        start = len(self.sizes)
        *fields, counters = (column[start : start + CHECK_AT_ONCE] for column in self.events)
        try:
            self.sizes += self._check(fields, max_payload, shard)
        except (Invalid, Refusal):
            for row in zip(*fields, strict=True):
                try:
                    self.sizes += self._check(list(zip(row)), max_payload, shard)
                except (Invalid, Refusal) as error:
                    self.refusals.setdefault(len(self.sizes), as_refusal(error))
                    self.sizes.append(0)
        if self.instance:
            self._check_counters(counters, start)

    def _check(self, fields: Sequence[Sequence[Any]], max_payload: int, shard: Shard | None) -> list[int]:
        sizes, (types, _, ids, keys, _, _, _, timers, *_) = check_columns(fields, max_payload), fields
        if shard:
            for key, timer, event_id in zip(keys, timers, ids, strict=True):
                if pin := pin_of(key or timer, event_id, self.instance):
                    require_own(shard, "key" if key else "timer" if timer else "id", pin)
        for event_type in dict.fromkeys(types):
            self.permit(event_type)
        return sizes

    def _check_counters(self, counters: list[Any], start: int) -> None:
        last = self._last_counter
        for index, counter in enumerate(counters, start):
            if type(counter) is int and last < counter < 2**53:
                last = counter
            elif counter is not None or self.events.ids[index] is None:
                self.refusals.setdefault(index, Refusal("invalid", _BAD_COUNTER))
        self._last_counter = last

    def good_types(self) -> list[str | None]:
        """The type of each checked event, or None for one that is refused."""
        types = self.events.types
        return (
            [None if index in self.refusals else each for index, each in enumerate(types)] if self.refusals else types
        )

    def is_quick(self, widest: int) -> bool:
        """Whether storing all of it is a short step, if no type has a larger fan-out than this."""
        return len(self) <= PART_EVENTS and len(self) * widest <= PART_FAN_OUT and widest < MANY_RECIPIENTS

    def parts(self, routes: Routes) -> Iterator[Self]:
        """Cut checked events that each stand alone into parts that are as quick to store as they can be."""
        good, edges, total = self.good_types(), [0], 0
        weights = {each: fan_out(routes.subscribers(each)) if each else 0 for each in set(good)}
        for index, weight in enumerate(map(weights.__getitem__, good)):
            total += weight
            if index > edges[-1] and (total > PART_FAN_OUT or index - edges[-1] == PART_EVENTS):
                edges.append(index)
                total = weight
        for start, stop in pairwise([*edges, len(self)]):
            later = self.starts[bisect_right(self.starts, start) : bisect_left(self.starts, stop)]
            yield type(self)(
                Columns(*(column[start:stop] for column in self.events)),
                [0, *(index - start for index in later)],
                self.instance,
                self.permit,
                {index - start: self.refusals[index] for index in range(start, stop) if index in self.refusals},
                self.sizes[start:stop],
            )


def names_size(recipients: Sequence[str]) -> int:
    """The bytes that the recipients take in an event's record."""
    return len('","'.join(recipients).encode())


def fan_out(recipients: Sequence[str]) -> int:
    return max(len(recipients), names_size(recipients) // LONG_NAME)


def as_refusal(error: Invalid | Refusal) -> Refusal:
    """The error as a refusal with no traceback, which would keep the request in memory."""
    return Refusal(error.code, str(error), **error.details if isinstance(error, Refusal) else {})


def require_own(shard: Shard, what: str, pin: str) -> None:
    """Refuse what is another shard's. Here it would escape its key's order, its timer, or the memory of its id."""
    if (right := Shard(shard_of(pin, shard.shards), shard.shards)) != shard:
        raise Refusal(
            "wrong_shard",
            f"the {what} {pin!r} belongs to {show_shard(right)}, and this router is "
            f"shard {shard.shard}; send it there, or give the client the URLs of all shards",
            **right._asdict(),
        )
