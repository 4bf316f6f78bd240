"""Events as the core knows them: new ones in columns, and references to stored ones."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, repeat
from operator import itemgetter
from typing import NamedTuple, Self, TypeVar

from tardis.core.dedup import DIGEST_MASK
from tardis.core.remembered_ids import id_digests
from tardis.pointers import Pointer, pointer_to, position_of, size_of
from tardis.records import PUBLIC_FIELDS, Event, EventOptions, Json, References, options_of
from tardis_client.protocol.events import content_digests

Item = TypeVar("Item")

_NO_HEADERS: dict[str, str] = {}
_NEEDED = itemgetter("seq", "id", "type", "key", "publisher", "payload")


class NewEvents(NamedTuple):
    """Events that are stored together, with one list for each field of their records."""

    seqs: list[int]
    ids: list[str]
    types: list[str]
    keys: list[str | None]
    publishers: list[str]
    headers: list[dict[str, str] | None]
    payloads: list[str]
    dues: list[str | None]
    counters: list[int | None]
    contents: list[int]
    """The digests by which a resend is known. They are needed only for events with a counter or a chosen id."""
    chosen: list[bytes | None]
    """The digest of each id that its publisher chose."""
    causes: list[str | None]
    counts: Mapping[str, int]
    """How many there are of each type."""
    recipients: Mapping[str, list[str]]
    """By type."""
    instance: str | None
    """Whose the counters are. Events that have one are all of one publisher."""
    published_at: str
    options: Mapping[int, EventOptions]
    """By seq, for those that have any."""

    def records(self) -> Iterator[Event]:
        """The record of each event. One is valid only until the next is asked for, since they share dictionaries."""
        forms: dict[tuple[bool, bool, bool, bool], Json] = {}
        recipients, options = self.recipients, self.options
        for seq, event_id, event_type, key, publisher, headers, payload, due, counter, content, chosen, cause in zip(
            *self[:12], strict=True
        ):
            form = chosen is not None, counter is not None, due is not None, cause is not None
            record = forms.get(form) or forms.setdefault(form, self._blank_record(*form))
            record["to"] = recipients[event_type]
            record["id"] = event_id
            record["seq"] = seq
            record["type"] = event_type
            record["key"] = key
            record["publisher"] = publisher
            record["headers"] = headers or _NO_HEADERS
            record["payload"] = payload
            if chosen:
                record["content"] = content
            if counter:
                record["n"] = counter
            if due:
                record["due"] = due
            if cause:
                record["cause"] = cause
            yield _with_options(record, options[seq]) if seq in options else record  # type: ignore[misc]

    def _blank_record(self, is_chosen: bool, has_counter: bool, is_delayed: bool, has_cause: bool) -> Json:
        """A record with its fields in their order, and the values that all these events share."""
        optional = {"content": is_chosen, "n": has_counter, "instance": is_chosen and has_counter, "due": is_delayed}
        public = (*PUBLIC_FIELDS[:-2], *["cause"] * has_cause, *PUBLIC_FIELDS[-2:])
        names = ("op", "at", "to", *compress(optional, optional.values()), *public)
        shared = {"op": "event", "at": 0, "instance": self.instance, "published_at": self.published_at}
        return {name: shared.get(name) for name in names}

    @classmethod
    def from_records(cls, records: Sequence[Event]) -> Self:
        """The events of records with one instance and for each type the same recipients, less headers and causes."""
        seqs, ids, types, keys, publishers, payloads = map(list, zip(*map(_NEEDED, records), strict=True))
        dues, counters = [record.get("due") for record in records], [record.get("n") for record in records]
        chosen = id_digests([record["id"] if "content" in record else None for record in records])
        contents = content_digests(types, keys, payloads) if any(counters) else [0] * len(records)
        if any(chosen):
            # Those of format 1 are longer.
            contents = [
                record.get("content", digest) & DIGEST_MASK for record, digest in zip(records, contents, strict=True)
            ]
        recipients = {record["type"]: record["to"] for record in records}
        instance = next(filter(None, map(instance_of, records)), None) if any(counters) else None
        columns: tuple[object, ...] = seqs, ids, types, keys, publishers, [], payloads, dues, counters, contents, chosen
        options = {seq: own for seq, own in zip(seqs, map(options_of, records), strict=True) if own}
        return cls._make([*columns, [], count_each(types), recipients, instance, "", options])


def _with_options(record: Json, options: EventOptions) -> Json:
    """A copy of the record with these fields before its last two."""
    copy = record.copy()
    last_two = {"headers": copy.pop("headers"), "payload": copy.pop("payload")}
    return {**copy, **options, **last_two}


def instance_of(record: Event) -> str | None:
    """The instance of the library whose counter the event bears, if it has one."""
    return record.get("instance") or record["id"].rpartition("-")[0] if "n" in record else None


def count_each(items: list[Item]) -> Mapping[Item, int]:
    """How often each item occurs. For a lone event, making a `Counter` would cost more than making its record."""
    return {items[0]: len(items)} if items and items.count(items[0]) == len(items) else Counter(items)


def shares(types: Sequence[Item], recipients: Mapping[Item, Sequence[str]]) -> Iterator[tuple[str, list[int] | None]]:
    """Each recipient of some events, with the indexes of those that it gets. None stands for all of them."""
    first = recipients[types[0]]
    if len(recipients) == 1 or all(names == first for names in recipients.values()):
        return zip(first, repeat(None))
    indexes: defaultdict[str, list[int]] = defaultdict(list)
    for index, event_type in enumerate(types):
        for name in recipients[event_type]:
            indexes[name].append(index)
    return iter(indexes.items())


def pick(column: list[Item], indexes: list[int] | None) -> list[Item]:
    """The items at these indexes. None stands for all of them."""
    return column if indexes is None else list(map(column.__getitem__, indexes))


class Reference(NamedTuple):
    """All that a backlog needs to know of a stored event. A record names it so, rather than repeat its payload."""

    seq: int
    pointer: Pointer
    type: str
    key: str | None
    options: EventOptions | None = None


def as_fields(references: Sequence[Reference]) -> References:
    fields: References = {
        "seqs": [each.seq for each in references],
        "positions": [position_of(each.pointer) for each in references],
        "sizes": [size_of(each.pointer) for each in references],
        "types": [each.type for each in references],
        "keys": [each.key for each in references],
    }
    if any(options := [each.options for each in references]):
        fields["options"] = options
    return fields


def references_in(record: References) -> list[Reference]:
    pointers = map(pointer_to, record["positions"], record["sizes"])
    keys = [key and sys.intern(key) for key in record["keys"]]
    options = record.get("options") or repeat(None)
    return list(map(Reference, record["seqs"], pointers, map(sys.intern, record["types"]), keys, options))
