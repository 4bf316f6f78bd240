"""A commit: an ack, with the events, the change of state and the cancellations that count only if it does."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tardis import records
from tardis.core import delays
from tardis.core.client import ClientId
from tardis.core.clock import ClockReading, stamp, unstamp
from tardis.core.intake import Intake
from tardis.core.ledger import Ledger
from tardis.core.quota import RECORD_OVERHEAD, DiskQuota
from tardis.core.settlement import Settlement, Settler, current
from tardis.core.state.states import HEAD, StoredState
from tardis.core.submission import Permit, Submission
from tardis.errors import Refusal
from tardis.records import Json
from tardis_client.protocol import Invalid
from tardis_client.protocol.commits import NO_COMMIT_IN_BATCH, check_commit, check_count

MAX_LABELS_IN_USE = 10_000
"""Different labels of one client id."""
WORK_AT_ONCE = 2000
"""Emits, cancels and fields in one step."""
COMMIT_COST = 10
"""A commit itself takes about as long as that many of them."""
EXPIRE_AT_ONCE = 2000
LONGEST_REPRIEVE = 60.0


class Commits:
    """Checks and records commits, and expires the states that they leave.

    A commit is checked whole before any of it is recorded, so a refusal means that nothing happened.
    """

    def __init__(self, ledger: Ledger, intake: Intake, settler: Settler, quota: DiskQuota, reserve: int) -> None:
        """Commits may take `reserve` bytes more than publishes may, so that a full disk can drain."""
        self._ledger = ledger
        self._intake = intake
        self._settler = settler
        self._quota = quota
        self._reserve = reserve

    def commit_each(self, client: ClientId, commits: Sequence[Json], permit: Permit, now: ClockReading) -> list[Json]:
        """Record commits that each stand alone: in place of its answer, one may get an error."""
        answers = []
        self._quota.adjust(self._reserve)
        try:
            for commit in commits:
                try:
                    answers.append(self._commit(client, commit, permit, now))
                except (Invalid, Refusal) as error:
                    answers.append(Refusal(error.code, str(error)).body())
        finally:
            self._quota.adjust(-self._reserve)
        return answers

    def seen(self, client: ClientId, leases: list[str], now: ClockReading) -> None:
        if leases:
            self._ledger.record({"op": "answered", "client": client.name, "leases": leases}, now)

    def expire(self, now: ClockReading) -> None:
        """Drop the states whose time is up. One stays while its key has events in line, which may build on it."""
        states = self._ledger.states
        expired: dict[str, list[str]] = {}
        for name, key in states.expiries.take_due(now.wall, EXPIRE_AT_ONCE):
            state, client = states.get(name, key), self._ledger.clients.get(name)
            if state and state.expires and client and client.backlog.has_key_in_line(key):
                overdue = now.wall - unstamp(state.expires)
                states.expiries.start((name, key), now.wall + min(max(0.1, overdue), LONGEST_REPRIEVE))
            else:
                expired.setdefault(name, []).append(key)
        for name, keys in expired.items():
            self._ledger.record({"op": "expire", "client": name, "keys": keys}, now)

    def _commit(self, client: ClientId, commit: Json, permit: Permit, now: ClockReading) -> Json:
        ledger, name = self._ledger, client.name
        size = check_commit(commit, ledger.policy.max_payload)
        if first := ledger.answers.find(name, commit["lease"]):
            return _answer(*first, duplicate=True)
        seq = self._held(client, commit["lease"], now)
        events: list[Json] = commit.get("emit", [])
        seq_fields = {event["seq_field"]: index for index, event in enumerate(events) if "seq_field" in event}
        if seq_fields:
            events = [{field: event[field] for field in event if field != "seq_field"} for event in events]
        cancelled = self._to_cancel(commit["cancel"], permit) if "cancel" in commit else []
        state: records.StateChange | None = None
        texts: dict[str, str] = {}
        if commit.get("state") or seq_fields:
            state, texts = self._draft(client, seq, commit.get("state", {}), seq_fields, now)
            size += RECORD_OVERHEAD * len(texts)  # One that only removes needs no room, like an ack.
            if size and (refusal := self._quota.check(size, None)):
                raise refusal

        # The events' own checks are the last, and they are recorded as soon as they pass.
        receipts = self._emit(name, events, permit, now) if events else []
        self._quota.adjust(-size)
        emitted = [(receipt["id"], receipt["seq"], receipt["duplicate"]) for receipt in receipts]
        cancels = [delays.cancel_record(cancelled, now)] if cancelled else []
        changes: list[records.StateChange | records.Field] = []
        ack: records.Ack = {
            "op": "ack",
            "client": name,
            "seqs": [seq],
            "time": stamp(now.wall),
            "lease": commit["lease"],
            "emitted": emitted,
            "cancelled": cancelled,
        }
        if state:
            texts |= {field: str(receipts[index]["seq"]) for field, index in seq_fields.items()}
            # Each line bears the number, and two name the key, so that damage to any of them shows.
            key, change = state["key"], ledger.states.changes + 1
            for record in (*cancels, state):
                record["change"] = change
            changes.append(state)
            for field, text in texts.items():
                changes.append(
                    {"op": "field", "client": name, "key": key, "change": change, "name": field, "text": text}
                )
            ack.update({"key": key, "change": change, "parts": len(cancels) + len(changes)})
        for part in (*cancels, *changes, ack):
            ledger.record(part, now)
        return _answer(emitted, cancelled, duplicate=False)

    def _to_cancel(self, wanted: list[int | Json], permit: Permit) -> list[int]:
        """The delayed events that a commit names, by seq or as timers."""
        ledger = self._ledger
        seqs = set(delays.cancellable(ledger, [each for each in wanted if isinstance(each, int)], permit))
        for name, key in dict.fromkeys((each["timer"], each.get("key")) for each in wanted if isinstance(each, dict)):
            if key is None and ledger.shard and ledger.shard.shards > 1:
                cause = f"the timer {name!r} may be on any shard, and a commit stays on its own"
                raise Refusal("invalid", f"{cause}; give its key, or cancel it through the client")
            check_count("cancels", len(seqs) + (len(ledger.delayed.timers_named(name)) if key is None else 1))
            seqs.update(delays.timers_to_cancel(ledger, name, key, permit))
        return sorted(seqs)

    def _emit(self, name: str, events: list[Json], permit: Permit, now: ClockReading) -> list[Json]:
        try:
            return self._intake.publish([name] * len(events), Submission.of(events, permit), now, atomic=True)
        except Refusal as refusal:
            if refusal.code != "wrong_shard":
                raise
            cause = refusal.message.rpartition("; ")[0]  # A publisher's way out is not a handler's.
            way_out = "a commit stays on its own shard, so publish that event under an id instead of emitting it"
            raise Refusal(refusal.code, f"{cause}; {way_out}") from None

    def _held(self, client: ClientId, lease: str, now: ClockReading) -> int:
        """The event that this lease holds now, and with it the event's key."""
        backlog = client.backlog
        seqs = current(backlog, [lease], Settlement())
        if not seqs:
            raise Refusal("stale_lease", "its lease has ended; if the event is unfinished, it is delivered again")
        if backlog.leases[seqs[0]].batch:
            raise Refusal("invalid", NO_COMMIT_IN_BATCH)
        if not backlog.is_pending(seqs[0]) or backlog.ahead_of(seqs[0]):
            self._settler.release(client, seqs, now)  # Or its key would be held until the lease ran out.
            raise Refusal("stale_lease", "its event was finished, discarded or made a dead letter meanwhile")
        return seqs[0]

    def _draft(
        self, client: ClientId, seq: int, change: Json, seq_fields: Mapping[str, int], now: ClockReading
    ) -> tuple[records.StateChange, dict[str, str]]:
        """The `state` record, and the texts to set. It changes nothing."""
        key = client.backlog.key_of(seq)
        if key is None:
            raise Invalid("the event has no key, so it has no state")
        old = self._ledger.states.get(client.name, key)
        kept = StoredState({}) if old is None or change.get("clear") else old
        texts: dict[str, str] = dict(change.get("set", ())) | dict.fromkeys(seq_fields, "")
        deleted = list(change.get("delete", ()))
        if change.get("head") is not None:
            texts[HEAD] = change["head"]
        elif "head" in change:
            deleted.append(HEAD)
        deleted = [name for name in dict.fromkeys(deleted) if name in kept.fields and name not in texts]
        labels = list(dict.fromkeys(change["labels"])) if "labels" in change else kept.labels
        fields = len(kept.fields) - len(deleted) + sum(name not in kept.fields for name in texts)
        damaged = old is not None and old.damaged and "damaged" not in change
        record: records.StateChange = {"op": "state", "client": client.name, "key": key, "time": stamp(now.wall)}
        if not (fields or labels or damaged):
            record["gone"] = True
            return record, texts
        self._check_limits(client.name, 1 + fields + len(labels) - (old.entries if old else 0), labels, old)
        record["labels"] = labels
        if old and kept is not old:
            record["clear"] = True
        if deleted:
            record["delete"] = deleted
        if "keep" in change:
            record["expires"] = stamp(now.wall + change["keep"])
        if damaged:
            record["damaged"] = True
        return record, texts

    def _check_limits(self, client: str, growth: int, labels: Sequence[str], old: StoredState | None) -> None:
        states, limit = self._ledger.states, self._ledger.policy.max_state_entries
        if growth > 0 and states.entries + growth > limit:
            raise Refusal(
                "limit_reached",
                f"the router holds {states.entries:,} keys, fields and labels, and the limit is {limit:,} "
                "(limits.state_entries); room returns as states are cleared or expire",
            )
        in_use = states.tables[client].labelled if client in states.tables else {}
        if len(in_use) + len(labels) > MAX_LABELS_IN_USE:
            freed = sum(len(in_use[label]) == 1 and label not in labels for label in (old.labels if old else ()))
            if len(in_use) + sum(label not in in_use for label in labels) - freed > MAX_LABELS_IN_USE:
                message = f"{client!r} would use more than {MAX_LABELS_IN_USE:,} different labels, which is the limit"
                raise Refusal("limit_reached", f"{message}; keep what is particular to one key in a field")


def commit_parts(commits: list[Json]) -> Iterator[list[Json]]:
    """Cut commits that each stand alone, and are not checked yet, into parts that are quick to record."""
    start = work = 0
    for index, commit in enumerate(commits):
        if work >= WORK_AT_ONCE:
            yield commits[start:index]
            start, work = index, 0
        state = commit["state"] if type(commit.get("state")) is dict else {}
        work += COMMIT_COST + sum(len(each) for each in (*commit.values(), *state.values()) if type(each) is list)
    yield commits[start:]


def _answer(emitted: Sequence[Sequence[Any]], cancelled: list[int], *, duplicate: bool) -> Json:
    receipts = [{"id": event_id, "seq": seq, "duplicate": known} for event_id, seq, known in emitted]
    return {"emitted": receipts, "cancelled": cancelled, "duplicate": duplicate}
