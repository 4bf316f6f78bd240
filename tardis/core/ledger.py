"""Everything that survives a restart, and the one way to change it: by applying a journal record."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Protocol

from tardis.core.answers import Answers
from tardis.core.backlog import Lease
from tardis.core.client import CatchUp, ClientId, Reach, Subscription, count_type
from tardis.core.dedup import Dedup, Original, instance_key
from tardis.core.events import EventTable
from tardis.core.moment import Moment, unstamp
from tardis.core.policy import Policy
from tardis.core.routes import Routes
from tardis.core.runs import Run
from tardis.core.states import States
from tardis.errors import Refusal
from tardis.place import Place, Record, position_of, size_of
from tardis_client.protocol import Shard

KEPT_REPAIRS = 50


class Journal(Protocol):
    def append(self, record: Record) -> Place: ...

    def append_events(self, records: Iterable[Record], seqs: Sequence[int]) -> list[Place]: ...


class Ledger:
    """The rules decide and call `record`; recovery calls `apply` with the same records.

    The ledger runs ahead of the disk, so nobody may be told of a change until the journal has synced it.
    Applying never fails and never assumes that an earlier record was seen, since damage can take any.
    """

    def __init__(self, policy: Policy, journal: Journal) -> None:
        self.policy = policy
        self.events = EventTable(policy.keep_files)
        self.clients: dict[str, ClientId] = {}
        self.routes = Routes()
        self.dedup = Dedup(policy.dedup_window)
        self.states = States()
        self.answers = Answers()
        self.cancels_end = 0
        """The journal position after the last `cancel` record."""
        self.last_seq = 0
        self.shard: Shard | None = None
        self.gaps: list[tuple[int, int]] = []
        """Stretches of the journal that are known to be gone: cleaned up, or damaged and reported."""
        self.horizon = ""
        """The time up to which history may be missing."""
        self.repairs: deque[Record] = deque(maxlen=KEPT_REPAIRS)
        self.stirred: dict[ClientId, None] = {}
        """The ids that may have something new to deliver or to time."""
        self.catching_up: dict[ClientId, None] = {}
        self.subscriptions_changed = False
        self._journal = journal
        self._ops: dict[str, Callable[[Record, Place, Moment], None]] = {
            name.removeprefix("_on_"): getattr(self, name) for name in dir(self) if name.startswith("_on_")
        }

    def record(self, record: Record, now: Moment) -> None:
        self._ops[record["op"]](record, self._journal.append(record), now)

    def record_events(self, runs: Sequence[Run]) -> None:
        records = chain.from_iterable([run.records() if run.more else (run.first,) for run in runs])
        self._add_events(runs, self._journal.append_events(records, [*chain.from_iterable(run.seqs for run in runs)]))

    def apply(self, record: Record, place: Place, now: Moment) -> None:
        self._ops[record["op"]](record, place, now)

    def client(self, name: str) -> ClientId:
        client = self.clients.get(name)
        if client is None:
            client = self.clients[name] = ClientId(name, self.events)
            self.subscriptions_changed = True
        return client

    def known_client(self, name: str) -> ClientId:
        if name not in self.clients:
            raise Refusal("not_found", f"there is no client id {name!r}")
        return self.clients[name]

    def admit_client(self, name: str, now: Moment) -> ClientId:
        if name not in self.clients:
            if len(self.clients) >= self.policy.max_client_ids:
                raise Refusal(
                    "limit_reached",
                    f"no room for the new client id {name!r}: the limit is "
                    f"{self.policy.max_client_ids:,} (limits.client_ids)",
                )
            self.record({"op": "client", "client": name}, now)
        return self.clients[name]

    def holders(self, seq: int, event_type: str) -> list[str]:
        return [name for name in self.routes.subscribers(event_type) if seq in self.clients[name].backlog]

    def subscribe(self, client: ClientId, pattern: str, subscription: Subscription) -> None:
        if pattern not in client.subscriptions:
            self.routes.add(pattern, client.name)
        client.subscriptions[pattern] = subscription

    def _stir(self, name: str) -> ClientId:
        client = self.client(name)
        self.stirred[client] = None
        return client

    def _on_commit(self, record: Record, place: Place, now: Moment) -> None:
        self.last_seq = max(self.last_seq, record["last_seq"])
        self.dedup.advance(record["uptime"])
        if "changes" in record:
            self.states.changes = max(self.states.changes, record["changes"])

    def _on_shard(self, record: Record, place: Place, now: Moment) -> None:
        self.shard = record["shard"] and Shard(*record["shard"])

    def _on_client(self, record: Record, place: Place, now: Moment) -> None:
        self.client(record["client"])

    def _on_event(self, record: Record, place: Place, now: Moment) -> None:
        self._add_events([Run(record, [record["seq"]], [])], [place])

    def _add_events(self, runs: Sequence[Run], places: Sequence[Place]) -> None:
        """Every event passes through this loop, so what its neighbours share is looked up once."""
        clients, stirred, intern, start = self.clients, self.stirred, sys.intern, 0
        publisher = instance = None
        for record, seqs, _, more_keys in runs:
            to, event_type, count = record["to"], intern(record["type"]), len(seqs)
            keys = record["key"] and list(map(intern, [record["key"], *(more_keys or ())]))
            due = unstamp(record["due"]) if "due" in record else None
            for name in to:
                client = clients.get(name) or self.client(name)
                stirred[client] = None
                client.backlog.add_run(seqs, event_type, keys, due)
                count_type(client.counts.received, event_type, count)
            self.events.add(seqs, places[start : (start := start + count)], len(to))
            if record["publisher"] != publisher:
                publisher, instance = record["publisher"], None
                counts = self.client(publisher).counts
            counts.published += count
            count_type(counts.types, event_type, count)
            if "n" in record:
                if instance is None:  # One call never mixes instances.
                    instance = self.dedup.use(instance_key(record["publisher"], record["id"].rpartition("-")[0]))
                instance.note(record["n"], seqs, to)
            elif "content" in record:
                self.dedup.add_chosen(record["id"], Original(seqs[0], to, record["content"]))
        self.last_seq = seqs[-1]

    def _on_copy(self, record: Record, place: Place, now: Moment) -> None:
        """An event written again: to free an old segment, or `for` an id that is given it late."""
        seq, event_type, key = record["seq"], sys.intern(record["type"]), record["key"]
        self.last_seq = max(self.last_seq, seq)
        due = unstamp(record["due"]) if "due" in record else None
        lacking = [client for client in map(self._stir, record["to"]) if seq not in client.backlog]
        for client in lacking:
            client.backlog.add_late(seq, event_type, key and sys.intern(key), due)
            count_type(client.counts.received, event_type, 1)
        self.events.store(seq, place, len(lacking))

    def _on_confirm(self, record: Record, place: Place, now: Moment) -> None:
        self.dedup.confirm(record["instance"], record["through"], record["unsure"], last=record["last"])

    def _on_subscribe(self, record: Record, place: Place, now: Moment) -> None:
        client = self._stir(record["client"])
        reaches = []
        for pattern, options in record["types"].items():
            subscription = Subscription(**options)
            if pattern not in client.subscriptions and subscription.since is not None and self.last_seq:
                reaches.append(Reach(pattern, subscription.since, self.last_seq))
            self.subscribe(client, pattern, subscription)
        if reaches:
            client.add_catch_up(CatchUp(reaches, position_of(place)))
            self.catching_up[client] = None
        client.patterns_changed()
        self.subscriptions_changed = True

    def _on_catch_up(self, record: Record, place: Place, now: Moment) -> None:
        client = self._stir(record["client"])
        for catch_up in [c for c in client.catch_ups if c.end == record["end"]]:
            catch_up.cursor, catch_up.added = record["cursor"], record["added"]
            if catch_up.cursor >= catch_up.end:
                client.catch_ups.remove(catch_up)
                client.caught_up += [] if catch_up.replay else catch_up.reaches
        if all(catch_up.replay for catch_up in client.catch_ups):
            client.backlog.stop_holding()
        if not client.catch_ups:
            self.catching_up.pop(client, None)

    def _on_unsubscribe(self, record: Record, place: Place, now: Moment) -> None:
        client = self._stir(record["client"])
        for pattern in record["types"]:
            if client.subscriptions.pop(pattern, None) is not None:
                self.routes.remove(pattern, client.name)
        for catch_up in client.catch_ups:
            catch_up.reaches = [r for r in catch_up.reaches if catch_up.replay or r.pattern in client.subscriptions]
        client.patterns_changed()
        self.subscriptions_changed = True

    def _on_discard(self, record: Record, place: Place, now: Moment) -> None:
        self._stir(record["client"]).backlog.finish(record["seqs"])

    def _on_bury(self, record: Record, place: Place, now: Moment) -> None:
        backlog = self._stir(record["client"]).backlog
        for seq in record["seqs"]:
            backlog.bury(seq)

    def _on_resend(self, record: Record, place: Place, now: Moment) -> None:
        backlog = self._stir(record["client"]).backlog
        for seq in record["seqs"]:
            backlog.resend(seq)

    def _on_hurry(self, record: Record, place: Place, now: Moment) -> None:
        backlog = self._stir(record["client"]).backlog
        for seq in record["seqs"]:
            backlog.hurry(seq)

    def _on_replay(self, record: Record, place: Place, now: Moment) -> None:
        client = self.client(record["client"])
        reaches = [Reach(pattern, record["since"], self.last_seq, record["until"]) for pattern in record["types"]]
        client.add_catch_up(CatchUp(reaches, position_of(place), replay=True))
        self.catching_up[client] = None

    def _on_pause(self, record: Record, place: Place, now: Moment) -> None:
        client = self._stir(record["client"])
        client.paused = frozenset(record["types"])
        client.patterns_changed()

    def _on_remove(self, record: Record, place: Place, now: Moment) -> None:
        client = self.client(record["client"])
        client.backlog.end_leases(list(client.backlog.leases))
        client.backlog.finish([*client.backlog.pending, *client.backlog.dead])
        for pattern in client.subscriptions:
            self.routes.remove(pattern, client.name)
        client.catch_ups.clear()
        self.states.remove(client.name)
        self.stirred.pop(client, None)
        self.catching_up.pop(client, None)
        del self.clients[client.name]
        self.subscriptions_changed = True

    def _on_due(self, record: Record, place: Place, now: Moment) -> None:
        backlog = self._stir(record["client"]).backlog
        for seq in record["seqs"]:
            backlog.come_due(seq)

    def _on_lease(self, record: Record, place: Place, now: Moment) -> None:
        client = self.client(record["client"])
        seqs = list(filter(client.backlog.pending.__contains__, record["seqs"]))
        if seqs:
            deadline = now.steady + self.policy.ack_timeout
            flags = "pulled" in record, "alone" in record
            client.backlog.lease(seqs, Lease(record["grant"], record["node"], record["time"], *flags, deadline))
            client.counts.delivered += len(seqs)

    def _on_release(self, record: Record, place: Place, now: Moment) -> None:
        client = self._stir(record["client"])
        seqs = [seq for seq in record["seqs"] if seq in client.backlog.leases]
        client.backlog.end_leases(seqs)
        client.backlog.give_back(seqs)
        client.counts.delivered -= len(seqs)

    def _on_ack(self, record: Record, place: Place, now: Moment) -> None:
        client = self._stir(record["client"])
        if "late" not in record:
            client.backlog.end_leases(record["seqs"])
        client.counts.acked += client.backlog.finish(record["seqs"])
        if "lease" in record:
            self.answers.note(record)
            self.states.changes = max(self.states.changes, record.get("change", 0))

    def _on_answered(self, record: Record, place: Place, now: Moment) -> None:
        self.answers.forget(record["client"], record["leases"])

    def _on_cancel(self, record: Record, place: Place, now: Moment) -> None:
        self.cancels_end = position_of(place) + size_of(place)
        self._stir(record["client"]).backlog.finish(record["seqs"])

    def _on_state(self, record: Record, place: Place, now: Moment) -> None:
        self.states.change(record)

    def _on_field(self, record: Record, place: Place, now: Moment) -> None:
        self.states.set_field(record, place, now)

    def _on_expire(self, record: Record, place: Place, now: Moment) -> None:
        self.states.drop(record["client"], record["keys"])

    def _on_state_damaged(self, record: Record, place: Place, now: Moment) -> None:
        self.states.mark(record)

    def _on_state_assessed(self, record: Record, place: Place, now: Moment) -> None:
        self.states.assessed += map(tuple, record["ranges"])

    def _on_fail(self, record: Record, place: Place, now: Moment) -> None:
        client = self._stir(record["client"])
        backlog, seq = client.backlog, record["seq"]
        backlog.end_leases([seq])
        if seq not in backlog.pending:
            return
        attempts = backlog.attempts_at(seq)._replace(
            made=record["attempt"],
            failures=record["failures"],
            losses=record["losses"],
            ended=unstamp(record["time"]),
            wait=record["wait"],
        )
        backlog.note_failure(seq, attempts.with_note(record["grant"], place))
        client.counts.failed += 1
        if record["dead"]:
            backlog.bury(seq)
        else:
            backlog.back_off(seq, now)

    def _on_fail_copy(self, record: Record, place: Place, now: Moment) -> None:
        backlog, seq = self.client(record["client"]).backlog, record["seq"]
        if seq in backlog.attempts:
            attempts = backlog.attempts_at(seq)
            notes = tuple((grant, place if grant == record["grant"] else at) for grant, at in attempts.notes)
            backlog.attempts[seq] = attempts._replace(notes=notes).pack()

    def _on_gap(self, record: Record, place: Place, now: Moment) -> None:
        merged: list[tuple[int, int]] = []
        for start, end in sorted([*self.gaps, *map(tuple, record["ranges"])]):
            if merged and start <= merged[-1][1]:
                merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
            else:
                merged.append((start, end))
        self.gaps = merged
        self.horizon = max(self.horizon, record["horizon"])

    def _on_expire_files(self, record: Record, place: Place, now: Moment) -> None:
        self.events.expire_kept()

    def _on_repair(self, record: Record, place: Place, now: Moment) -> None:
        self.repairs.append({field: record[field] for field in ("time", "message", "lost")})
