"""What makes a resend recognisable: ids that callers chose, and counters of the library's instances."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from itertools import takewhile
from typing import NamedTuple

from tardis.core.remembered_ids import Original, RememberedIds, id_digests
from tardis.errors import Refusal
from tardis.records import Json
from tardis_client.protocol import INSTANCE, MAX_TIMEOUT
from tardis_client.protocol.events import content_digests

CHECKPOINT_OPS = ("remembered", "instance")
ANY_CONTENT = 0
"""Format 1 kept no digest for the events that the library numbers."""
DIGEST_MASK = 2**32 - 1

_MADE_UP = re.compile(f"\\n({INSTANCE})-[0-9]+(?![^\\n])")
"""An id like those that the library makes up. It is looked for in many ids at once, each after a line break."""
_MARK = "\0"
"""No id has this character. With an instance after it, it is remembered beside each id that could be that one's."""


class Content(NamedTuple):
    """What a resend has in common with its original. Headers and a delay may differ from one try to the next."""

    type: str
    key: str | None
    payload: str

    def is_that_of(self, original: Original) -> bool:
        (digest,) = content_digests([self.type], [self.key], [self.payload])
        return original.digest in (digest, ANY_CONTENT) or original.digest == self._format_1_digest()

    def _format_1_digest(self) -> int:
        return int.from_bytes(blake2b(f"{self.type}\0{self.payload}".encode(), digest_size=6).digest()) & DIGEST_MASK


def instance_key(client_id: str, instance: str) -> str:
    """Event ids show their instance to every subscriber, so one id must not be able to use another's."""
    return f"{client_id}/{instance}"


@dataclass
class Instance:
    """One client object of the library, which numbers its events. It has seen the answers up to `confirmed`."""

    confirmed: int = 0
    used: float | None = None
    receipts: dict[int, tuple[int, int, list[str]]] = field(default_factory=dict)
    """The fields of each event's `Original`, by rising counter."""

    def note(self, counters: Iterable[int], originals: Iterable[tuple[int, int, list[str]]]) -> None:
        self.receipts.update(zip(counters, originals, strict=True))

    def note_cancel(self, counter: int, seqs: list[int]) -> None:
        """Remember a `cancel` as if it were the last event that it withdrew in time, or one with the seq 0."""
        self.receipts[counter] = max(seqs, default=0), ANY_CONTENT, []

    def original(self, counter: int) -> Original | None:
        return Original(*self.receipts[counter]) if counter in self.receipts else None

    def newest(self) -> int:
        """The highest counter that the router has seen."""
        return max(self.confirmed, next(reversed(self.receipts), 0))

    def find(self, counter: int) -> Original | None:
        if counter <= self.confirmed:
            raise Refusal("stale_resend", f"the answer to event {counter} was confirmed already")
        return self.original(counter)

    def confirm(self, through: int) -> None:
        if through >= self.newest():
            self.receipts.clear()
        for counter in list(takewhile(through.__ge__, self.receipts)):
            del self.receipts[counter]
        self.confirmed = max(self.confirmed, through)


class Dedup:
    """Remembers recent events, so that one that is sent again is recognised and not stored twice.

    An event is known by the id that its publisher chose, or else by its instance and counter. Ages are measured in
    the router's uptime, which `advance` is told at the end of each batch, so downtime does not count.
    """

    def __init__(self, window: float) -> None:
        self._ids = RememberedIds(window)
        self._instances: dict[str, Instance] = {}  # least recently used first
        self.uptime = 0.0
        self._window = window

    def remembered(self) -> int:
        return len(self._ids)

    def count_instances(self) -> int:
        return len(self._instances)

    def instance(self, publisher: str, name: str) -> Instance | None:
        return self._instances.get(instance_key(publisher, name))

    def maybe_known(self, ids: Sequence[str | None], digests: Sequence[bytes | None]) -> set[int]:
        """The indexes of the chosen ids for which `find_chosen` may find something. For any other it finds nothing."""
        found = set(self._ids.maybe_known(digests))
        if _instances_in(filter(None, ids)):
            found.update(index for index, each in enumerate(ids) if each and _instances_in([each]))
        return found

    def find_chosen(self, publisher: str, event_id: str, content: Content) -> Original | None:
        """The earlier event with this id, which the caller compares with the new one.

        A caller may resend under the id that the library made up for a publish that timed out. Another event that
        merely takes such an id, as a follow-up does with `event.id`, is new, and stays so once the receipt is dropped.
        """
        instance, _, counter = event_id.rpartition("-")
        known = self.instance(publisher, instance) if _instances_in([event_id]) else None
        counted = known.original(int(counter)) if known else None
        return counted if counted and content.is_that_of(counted) else self._find_remembered(event_id)

    def may_be_overtaken(self, instance: str) -> bool:
        """Whether any remembered id looks like one of this instance's. If not, `find_overtaker` finds nothing."""
        return bool(self._ids) and self._find_remembered(_MARK + instance) is not None

    def find_overtaker(self, event_id: str, content: Content) -> Original | None:
        """The resend, under this made-up id, that arrived before its original. Other content is no resend."""
        found = self._find_remembered(event_id)
        return found if found and content.is_that_of(found) else None

    def add_chosen(
        self, ids: list[str], digests: list[bytes], seqs: list[int], contents: list[int], subscribers: list[list[str]]
    ) -> None:
        self._ids.add(digests, seqs, contents, subscribers, self.uptime)
        instances = dict.fromkeys(_instances_in(ids))
        if marks := [mark for mark in _digests(_MARK + each for each in instances) if not self._ids.is_in_newest(mark)]:
            self._ids.add(marks, [0] * len(marks), [0] * len(marks), [[]] * len(marks), self.uptime)

    def confirm(self, instance: str, through: int, unsure: list[int], *, last: bool) -> None:
        """Drop receipts that the library has seen. Those it gave up on are kept as if their ids were chosen."""
        known = self.use(instance)
        if kept := {counter: known.receipts.pop(counter) for counter in unsure if counter in known.receipts}:
            ids = [f"{instance.partition('/')[2]}-{counter}" for counter in kept]
            self.add_chosen(ids, _digests(ids), *map(list, zip(*kept.values(), strict=True)))
        known.confirm(through)
        if last:
            del self._instances[instance]

    def use(self, name: str) -> Instance:
        """The instance with this key, made if it is new, and marked as used in the current batch."""
        instance = self._instances.get(name)
        if instance is None or instance.used is not None:
            instance = self._instances[name] = self._instances.pop(name, Instance())
            instance.used = None
        return instance

    def advance(self, uptime: float) -> None:
        self.uptime = uptime
        self._ids.advance(uptime)
        for instance in reversed(self._instances.values()):
            if instance.used is not None:
                break
            instance.used = uptime
        while (name := self._expired_instance(uptime)) is not None:
            del self._instances[name]

    def has_expired(self, uptime: float) -> bool:
        return self._ids.has_expired(uptime) or self._expired_instance(uptime) is not None

    def dump(self) -> Iterator[Json]:
        """The records of a checkpoint. The tables are copied at once, so another thread may go through them."""
        ids = self._ids.dump()
        instances = {name: replace(i, receipts=i.receipts.copy()) for name, i in self._instances.items()}

        def records() -> Iterator[Json]:
            yield from ids
            for name, i in instances.items():
                receipts = list(i.receipts.items())
                yield {"op": "instance", "name": name, "confirmed": i.confirmed, "used": i.used, "receipts": receipts}

        return records()

    def restore(self, record: Json) -> None:
        """Take in the next record of a `dump`."""
        if record["op"] == "remembered":
            self._ids.restore(record)
        else:
            receipts = {counter: tuple(original) for counter, original in record["receipts"]}
            self._instances[record["name"]] = Instance(record["confirmed"], record["used"], receipts)

    def _find_remembered(self, event_id: str) -> Original | None:
        return self._ids.find(*_digests([event_id]))

    def _expired_instance(self, uptime: float) -> str | None:
        name = next(iter(self._instances), None)
        used = None if name is None else self._instances[name].used
        return name if used is not None and uptime - used >= max(self._window, MAX_TIMEOUT) else None


def _instances_in(ids: Iterable[str]) -> list[str]:
    """For each id that looks made up, the instance that could have made it."""
    return _MADE_UP.findall("\n" + "\n".join(ids))


def _digests(ids: Iterable[str]) -> list[bytes]:
    return list(filter(None, id_digests(ids)))
