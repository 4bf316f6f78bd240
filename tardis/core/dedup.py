"""What makes a resend recognisable: ids that callers chose, and counters of the library's instances."""

import re
from collections import deque
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple

from tardis.errors import Refusal
from tardis_client.protocol import INSTANCE, MAX_TIMEOUT

GENERATIONS = 16
ANY_CONTENT = 0

_MADE_UP = re.compile(f"({INSTANCE})-[0-9]+")
_MARK = "\0"
"""No id has this character. With an instance after it, it is remembered beside each id that could be that one's."""


class Original(NamedTuple):
    seq: int
    subscribers: list[str]
    content: int = ANY_CONTENT


def content_digest(event_type: str, payload: str) -> int:
    digest = blake2b(event_type.encode() + b"\0", digest_size=6)
    digest.update(payload.encode())
    return int.from_bytes(digest.digest()) or 1


def instance_key(client_id: str, instance: str) -> str:
    """Event ids show their instance to every subscriber, so one id must not be able to use another's."""
    return f"{client_id}/{instance}"


def _id_digest(event_id: str) -> int:
    return int.from_bytes(blake2b(event_id.encode(), digest_size=15).digest())


@dataclass
class Generation:
    """The chosen ids of one sixteenth of the window, which are forgotten together."""

    opened: float
    used: float | None = None
    """The uptime of its last use; None until the batch that used it is sealed."""
    ids: dict[int, int] = field(default_factory=dict)  # digest -> seq, content and audience, packed
    audiences: list[list[str]] = field(default_factory=list)
    numbers: dict[tuple[str, ...], int] = field(default_factory=dict)


@dataclass
class Instance:
    """One client object of the library. It has seen the answers up to `confirmed`."""

    confirmed: int = 0
    used: float | None = None
    receipts: dict[int, tuple[int, list[str]]] = field(default_factory=dict)
    """By counter: how far the seq is above it, and the subscribers. So a run shares one entry's value."""

    def note(self, first: int, seqs: list[int], subscribers: list[str]) -> None:
        receipts, receipt = self.receipts, (seqs[0] - first, subscribers)
        for counter in range(first, first + len(seqs)):
            receipts[counter] = receipt

    def original(self, counter: int) -> Original | None:
        receipt = self.receipts.get(counter)
        return Original(counter + receipt[0], receipt[1]) if receipt else None

    def newest(self) -> int:
        """No higher counter has been seen."""
        return max(self.confirmed, max(self.receipts, default=0))

    def find(self, counter: int) -> Original | None:
        if counter <= self.confirmed:
            raise Refusal("stale_resend", f"the answer to event {counter} was confirmed already")
        return self.original(counter)


class Dedup:
    """Ages are in uptime, which `advance` is told at the end of each batch, so downtime does not count."""

    def __init__(self, window: float) -> None:
        self.generations: deque[Generation] = deque()
        self.instances: dict[str, Instance] = {}  # least recently used first
        self.uptime = 0.0
        self._window = window

    def remembered(self) -> int:
        return sum(len(generation.ids) for generation in self.generations)

    def find_chosen(self, publisher: str, event_id: str) -> Original | None:
        if original := self._find_remembered(event_id):
            return original
        # A caller may resend under the id that the library made up for a publish that timed out.
        instance, _, counter = instance_key(publisher, event_id).rpartition("-")
        known = self.instances.get(instance)
        return known.original(int(counter)) if known and counter.isdecimal() else None

    def may_be_overtaken(self, instance: str) -> bool:
        """Whether any remembered id looks like one of this instance's. If not, `find_overtaker` finds nothing."""
        return bool(self.generations) and self._find_remembered(_MARK + instance) is not None

    def find_overtaker(self, event_id: str, event_type: str, payload: str) -> Original | None:
        """Such a resend can arrive before its original. Another event that merely took the id is no resend."""
        found = self._find_remembered(event_id)
        return found if found and found.content == content_digest(event_type, payload) else None

    def _find_remembered(self, event_id: str) -> Original | None:
        digest = _id_digest(event_id)
        for generation in self.generations:
            if (packed := generation.ids.get(digest)) is not None:
                return Original(packed >> 72, generation.audiences[packed & 0xFFFFFF], packed >> 24 & 2**48 - 1)
        return None

    def add_chosen(self, event_id: str, original: Original) -> None:
        if not self.generations or self.uptime - self.generations[-1].opened > self._window / GENERATIONS:
            self.generations.append(Generation(self.uptime))
        generation = self.generations[-1]
        generation.used = None
        number = generation.numbers.setdefault(tuple(original.subscribers), len(generation.audiences))
        if number == len(generation.audiences):
            generation.audiences.append(original.subscribers)
        generation.ids[_id_digest(event_id)] = original.seq << 72 | original.content << 24 | number
        if made_up := _MADE_UP.fullmatch(event_id):
            generation.ids[_id_digest(_MARK + made_up[1])] = number

    def confirm(self, instance: str, through: int, unsure: list[int], *, last: bool) -> None:
        """Drop receipts that the library has seen. Those it gave up on are kept as if their ids were chosen."""
        known = self.use(instance)
        for counter in unsure:
            if original := known.original(counter):
                del known.receipts[counter]
                self.add_chosen(f"{instance.partition('/')[2]}-{counter}", original)
        known.confirmed = max(known.confirmed, through)
        known.receipts = {n: known.receipts[n] for n in known.receipts if n > through}
        if last:
            del self.instances[instance]

    def advance(self, uptime: float) -> None:
        self.uptime = uptime
        if self.generations and self.generations[-1].used is None:
            self.generations[-1].used = uptime
        for instance in reversed(self.instances.values()):
            if instance.used is not None:
                break
            instance.used = uptime
        while self._generation_expired(uptime):
            self.generations.popleft()
        while (name := self._expired_instance(uptime)) is not None:
            del self.instances[name]

    def has_expired(self, uptime: float) -> bool:
        return self._generation_expired(uptime) or self._expired_instance(uptime) is not None

    def _generation_expired(self, uptime: float) -> bool:
        used = self.generations[0].used if self.generations else None
        return used is not None and uptime - used >= self._window

    def _expired_instance(self, uptime: float) -> str | None:
        name = next(iter(self.instances), None)
        used = None if name is None else self.instances[name].used
        return name if used is not None and uptime - used >= max(self._window, MAX_TIMEOUT) else None

    def use(self, name: str) -> Instance:
        instance = self.instances.get(name)
        if instance is None or instance.used is not None:
            instance = self.instances[name] = self.instances.pop(name, Instance())
            instance.used = None
        return instance
