"""From events as a publisher sent them to their records and receipts. Nothing here changes the ledger."""

from collections.abc import Callable
from typing import Any

from tardis.core.dedup import ANY_CONTENT, Original, content_digest, instance_key
from tardis.core.ledger import Ledger
from tardis.core.moment import Moment, stamp
from tardis.core.runs import Run
from tardis.errors import Refusal
from tardis.place import Record
from tardis_client.protocol import MAX_NAME, Invalid, Shard, check_event, parse_time, pin_of, shard_of, show_shard
from tardis_client.runs import spell_out

Receipt = dict[str, Any]
"""One with `more` also stands for that many events after its own, which have the next counters and seqs."""
Permit = Callable[[str], None]
"""Raises a refusal unless the publisher may publish this type."""

_NO_HEADERS: Record = {}


class Draft:
    """Of one request. A refusal from `add` spoils it."""

    def __init__(self, ledger: Ledger, id_prefix: str, instance: str | None, permit: Permit, now: Moment) -> None:
        self.runs: list[Run] = []
        """The events that are new."""
        self.receipts: list[Receipt] = []
        self.size = 0
        self.seq = ledger.last_seq
        self.chosen: dict[str, Original] = {}
        self._ledger = ledger
        self._id_prefix = id_prefix
        self._instance = instance
        self._permit = permit
        self._wall = now.wall
        self._published_at = stamp(now.wall)
        self._permitted: dict[str, list[str]] = {}
        self._counter = 0
        self._overtaken = instance is not None and ledger.dedup.may_be_overtaken(instance)
        self._newest: int | None = None

    @property
    def events_added(self) -> int:
        return sum(1 + receipt.get("more", 0) for receipt in self.receipts)

    def add(self, publisher: str, event: Record) -> None:
        if "more" not in event or self._instance is None:  # Only counted events run. In a commit, it is refused.
            self._add(publisher, event, [], None)
        elif (size := self._size_if_whole(publisher, event)) is not None:
            first = dict(event)
            self._add(publisher, first, first.pop("more"), first.pop("more_keys", None))
            self.size += size
        else:
            for each in spell_out([event]):
                self._add(publisher, each, [], None)

    def _size_if_whole(self, publisher: str, run: Record) -> int | None:
        """The size of a run's later payloads, if those events are sure to be new and fine when its first is."""
        ledger, more, keys = self._ledger, run["more"], run.get("more_keys")
        if not more or not self._newest_counter(publisher) < run["n"] < 2**53 - len(more) or self._overtaken:
            return None
        try:
            if keys and (ledger.shard or not "".join(keys).isprintable() or "" in keys):
                return None
            if keys and max(map(len, keys)) > MAX_NAME:
                return None
            sizes = list(map(len, more if all(map(str.isascii, more)) else map(str.encode, more)))
        except (TypeError, UnicodeEncodeError):
            return None
        return sum(sizes) if max(sizes) <= ledger.policy.max_payload else None

    def _add(self, publisher: str, event: Record, more: list[str], more_keys: list[str] | None) -> None:
        ledger = self._ledger
        size = check_event(event, ledger.policy.max_payload)
        if ledger.shard and ("key" in event or "id" in event):
            require_own(ledger.shard, event, self._instance)
        event_type, seq = event["type"], self.seq + 1
        if (to := self._permitted.get(event_type)) is None:
            self._permit(event_type)
            to = self._permitted[event_type] = ledger.routes.subscribers(event_type)
        record: Record = {"op": "event", "at": 0, "to": to}
        if "id" in event:
            event_id = event["id"]
            record["content"] = content_digest(event_type, event["payload"])
            original = self._find_chosen(publisher, event_id, Original(seq, to, record["content"]))
        elif self._instance is None:
            event_id, original = f"{self._id_prefix}-{seq}", None
        else:
            record["n"] = event.get("n", 0)
            event_id = f"{self._instance}-{record['n']}"
            original = self._find_counted(publisher, event, event_id, record["n"])
            self._counter += len(more)
        if original:
            self.receipts.append(
                {"id": event_id, "seq": original.seq, "duplicate": True, "subscribers": original.subscribers}
            )
            return
        if "delay" in event or "at" in event:
            due = self._wall + event["delay"] if "delay" in event else parse_time("at", event["at"])
            if due > self._wall:
                record["due"] = stamp(due)
        # From `id` on, the record is what nodes are sent, byte for byte.
        record["id"] = event_id
        record["seq"] = seq
        record["type"] = event_type
        record["key"] = event.get("key")
        record["publisher"] = publisher
        record["published_at"] = self._published_at
        record["headers"] = event.get("headers", _NO_HEADERS)
        record["payload"] = event["payload"]
        receipt = {"id": event_id, "seq": seq, "duplicate": False, "subscribers": to}
        self.seq, self.size = seq + len(more), self.size + size
        self.runs.append(Run(record, list(range(seq, self.seq + 1)) if more else [seq], more, more_keys))
        self.receipts.append(receipt | {"more": len(more)} if more else receipt)

    def _find_chosen(self, publisher: str, event_id: str, new: Original) -> Original | None:
        original = self.chosen.get(event_id) or self._ledger.dedup.find_chosen(publisher, event_id)
        if original is None:
            self.chosen[event_id] = new
        elif original.content not in (ANY_CONTENT, new.content):
            raise Invalid(f"id {event_id!r} was used for an event with another type or payload", "id_conflict")
        return original

    def _find_counted(self, publisher: str, event: Record, event_id: str, counter: object) -> Original | None:
        if type(counter) is not int or not self._counter < counter < 2**53:
            raise Invalid("an event without an id needs a counter, n, that rises and stays below 2**53")
        dedup, self._counter, original = self._ledger.dedup, counter, None
        if counter <= self._newest_counter(publisher):
            original = dedup.instances[instance_key(publisher, str(self._instance))].find(counter)
        if original is None and self._overtaken:
            original = dedup.find_overtaker(event_id, event["type"], event["payload"])
        return original

    def _newest_counter(self, publisher: str) -> int:
        if self._newest is None:
            known = self._ledger.dedup.instances.get(instance_key(publisher, str(self._instance)))
            self._newest = known.newest() if known else 0
        return self._newest


def require_own(shard: Shard, event: Record, instance: str | None) -> None:
    """Stored here, another shard's event would escape the order of its key, or the memory of its id."""
    pin = pin_of(event, instance)
    if pin is not None and (right := Shard(shard_of(pin, shard.shards), shard.shards)) != shard:
        raise Refusal(
            "wrong_shard",
            f"the {'key' if 'key' in event else 'id'} {pin!r} belongs to {show_shard(right)}, and this router is "
            f"shard {shard.shard}; send it there, or give the client the URLs of all shards",
            **right._asdict(),
        )
