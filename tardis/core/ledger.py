"""Everything that survives a restart, and the one way to change it: by applying a journal record."""

import sys
from collections import deque
from collections.abc import Callable

from tardis.core.backlog import Lease
from tardis.core.client import CatchUp, ClientId, Reach, Subscription, count_type
from tardis.core.dedup import Dedup, Original, instance_key
from tardis.core.events import EventTable
from tardis.core.moment import Moment, unstamp
from tardis.core.policy import Policy
from tardis.core.routes import Routes
from tardis.errors import Refusal
from tardis.place import Place, Record, position_of

KEPT_REPAIRS = 50


class Ledger:
    """The rules decide and call `record`; recovery calls `apply` with the same records.

    The ledger runs ahead of the disk, so nobody may be told of a change until the journal has synced it.
    Applying never fails and never assumes that an earlier record was seen, since damage can take any.
    """

    def __init__(self, policy: Policy, append: Callable[[Record], Place]) -> None:
        self.policy = policy
        self.events = EventTable(policy.keep_files)
        self.clients: dict[str, ClientId] = {}
        self.routes = Routes()
        self.dedup = Dedup(policy.dedup_window)
        self.last_seq = 0
        self.gaps: list[tuple[int, int]] = []
        """Stretches of the journal that are known to be gone: cleaned up, or damaged and reported."""
        self.horizon = ""
        """The time up to which history may be missing."""
        self.repairs: deque[Record] = deque(maxlen=KEPT_REPAIRS)
        self.stirred: dict[ClientId, None] = {}
        """The ids that may have something new to deliver or to time."""
        self.catching_up: dict[ClientId, None] = {}
        self.subscriptions_changed = False
        self._append = append
        self._ops: dict[str, Callable[[Record, Place, Moment], None]] = {
            name.removeprefix("_on_"): getattr(self, name) for name in dir(self) if name.startswith("_on_")
        }

    def record(self, record: Record, now: Moment) -> None:
        self._ops[record["op"]](record, self._append(record), now)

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

    def _on_client(self, record: Record, place: Place, now: Moment) -> None:
        self.client(record["client"])

    def _on_event(self, record: Record, place: Place, now: Moment) -> None:
        seq, to = record["seq"], record["to"]
        self.last_seq = seq
        self._hold(record, place, live=True)
        counts = self.client(record["publisher"]).counts
        counts.published += 1
        count_type(counts.types, record["type"])
        if "n" in record:
            instance = instance_key(record["publisher"], record["id"].rpartition("-")[0])
            self.dedup.add_counted(instance, record["n"], seq, to)
        elif "content" in record:
            self.dedup.add_chosen(record["id"], Original(seq, to, record["content"]))

    def _on_copy(self, record: Record, place: Place, now: Moment) -> None:
        """An event written again: to free an old segment, or `for` an id that is given it late."""
        self.last_seq = max(self.last_seq, record["seq"])
        self._hold(record, place, live=False)

    def _hold(self, record: Record, place: Place, *, live: bool) -> None:
        seq, event_type, key = record["seq"], sys.intern(record["type"]), record["key"]
        due = unstamp(record["due"]) if "due" in record else None
        added = 0
        for name in record["to"]:
            client = self._stir(name)
            if live or seq not in client.backlog:
                client.backlog.add(seq, event_type, key and sys.intern(key), due, live=live)
                count_type(client.counts.received, event_type)
                added += 1
        self.events.store(seq, place, added)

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
        backlog = self._stir(record["client"]).backlog
        for seq in record["seqs"]:
            backlog.finish(seq)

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
        for seq in list(client.backlog.leases):
            client.backlog.end_lease(seq)
        for seq in [*client.backlog.pending, *client.backlog.dead]:
            client.backlog.finish(seq)
        for pattern in client.subscriptions:
            self.routes.remove(pattern, client.name)
        client.catch_ups.clear()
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
        seqs = [seq for seq in record["seqs"] if seq in client.backlog.pending]
        if seqs:
            deadline = now.steady + self.policy.ack_timeout
            flags = "pulled" in record, "alone" in record
            client.backlog.lease(seqs, Lease(record["grant"], record["node"], record["time"], *flags, deadline))
            client.counts.delivered += len(seqs)

    def _on_release(self, record: Record, place: Place, now: Moment) -> None:
        client = self._stir(record["client"])
        seqs = [seq for seq in record["seqs"] if client.backlog.end_lease(seq)]
        client.backlog.give_back(seqs)
        client.counts.delivered -= len(seqs)

    def _on_ack(self, record: Record, place: Place, now: Moment) -> None:
        client = self._stir(record["client"])
        backlog, late = client.backlog, "late" in record
        for seq in record["seqs"]:
            if not late:
                backlog.end_lease(seq)
            client.counts.acked += backlog.finish(seq)

    def _on_fail(self, record: Record, place: Place, now: Moment) -> None:
        client = self._stir(record["client"])
        backlog, seq = client.backlog, record["seq"]
        backlog.end_lease(seq)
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
