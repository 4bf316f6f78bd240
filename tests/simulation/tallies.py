"""Commits, and what they promise. Each adds one to its key's head, sets a field, and emits an event."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import orjson

from tests.simulation.promises import Sent


@dataclass(eq=False)
class Tally:
    """One commit, however often it is sent again."""

    client: str
    event: dict
    wire: dict
    emitted: Sent
    timer: Sent | None
    answer: dict | None = None
    refused: bool = False
    only_delayed: set = field(default_factory=set)


class Tallies:
    def __init__(self, world):
        self.world, self.promises = world, world.promises
        self.by_lease = {}
        self._answered = Counter()  # by (client, key)
        self._timers = defaultdict(dict)  # client -> seq -> Sent
        self._withdrawn = set()
        self._had_state = set()

    def note_who_has_state(self):
        """Damage that takes every commit of an id leaves no sign that it ever had state, so nothing is marked."""
        self._had_state = set(self.world.router.ledger.states.tables)

    def draft(self, client, event):
        lease, random = event["lease"], self.world.random
        if lease not in self.by_lease:
            emitted, timer = Sent(f"emit.{lease}", "audit", None, None), None
            change = {"head": str(int(event.get("head") or 0) + 1), "set": [[lease, event["payload"]]]}
            wire = {"lease": lease, "state": change | {"labels": [random.choice("xy")]}}
            wire["emit"] = [{"type": emitted.type, "payload": emitted.payload}]
            if random.random() < 0.5:
                timer = Sent(f"timer.{lease}", "audit", None, None)
                wire["emit"].append({"type": timer.type, "payload": timer.payload, "delay": 3})
                wire["cancel"] = list(self._timers[client])[-2:]
            for sent in filter(None, (emitted, timer)):
                self.promises.publishing(sent)
            self.by_lease[lease] = Tally(client, event, wire, emitted, timer)
        return self.by_lease[lease]

    def sending(self, tally):
        """Note which timers it will withdraw for good: those that have fired for nobody."""
        ledger = self.world.router.ledger
        for seq in tally.wire.get("cancel", ()) if not ledger.answers.find(tally.client, tally.wire["lease"]) else ():
            backlogs = [ledger.clients[name].backlog for name in ledger.holders(seq, "audit")]
            is_whole = all(seq in backlog.delayed.due for backlog in backlogs)
            tally.only_delayed = tally.only_delayed | {seq} if is_whole else tally.only_delayed - {seq}

    def answered(self, tally, answer):
        self.promises.seen.append((tally.client, answer))
        if "error" in answer:
            assert answer["error"]["code"] in ("stale_lease", "storage_full", "storage_failed"), answer
            self.world.happened["commit refused"] += 1
            if not self.promises.damaged:
                assert tally.answer is None and tally.emitted.seq is None, f"{tally} was refused, and had counted"
                tally.refused = tally.emitted.refused = True
            return
        assert not tally.refused, f"{tally} counted after it was refused"
        self.world.happened["commit resent" if answer["duplicate"] else "commit"] += 1
        if tally.answer:
            assert self.promises.damaged or answer == tally.answer | {"duplicate": True}, "it got another answer"
            return
        tally.answer = answer
        self._answered[tally.client, tally.event["key"]] += 1
        self.promises.emitted(tally.emitted, answer["emitted"][0]["seq"])
        if tally.timer:
            self._timers[tally.client][answer["emitted"][1]["seq"]] = tally.timer
        for seq in tally.only_delayed.intersection(answer["cancelled"]):
            self.world.happened["cancel"] += 1
            self._withdrawn.add(self._timers[tally.client][seq].payload)

    def arrived(self, client, event, is_current):
        if self.promises.damaged:
            return
        # With history gone, a catch-up can meet an event whose withdrawal it cannot.
        if event["payload"] in self._withdrawn and not self.world.router.ledger.gaps:
            raise AssertionError(f"{event} came after it was withdrawn")
        if event["key"] and is_current:
            assert int(event.get("head") or 0) >= self._answered[client, event["key"]], f"{event} has an old head"

    async def check_the_end(self):
        router, promises = self.world.router, self.promises
        by_key = defaultdict(list)
        for tally in self.by_lease.values():
            by_key[tally.client, tally.event["key"]].append(tally)
        for (client, key), tallies in by_key.items():
            state = orjson.loads(orjson.dumps(await router.states.one(client, key, None, None, 10_000, None)))
            if state and state["damaged"]:
                assert promises.damaged, f"{key} is marked, with no damage done"
                self.world.happened["state marked"] += 1
            elif not promises.damaged or (state and client in self._had_state):
                self._check_key(client, state or {"head": "0", "fields": {}}, tallies)
        for client, table in router.ledger.states.tables.items():
            labels = Counter(label for state in table.states.values() for label in state.labels)
            assert (await router.states.labels(client))["labels"] == labels

    def _check_key(self, client, state, tallies):
        counted = state["fields"]
        assert int(state["head"]) == len(counted), f"the counter is not the number of commits: {state}"
        if client not in self.promises.replayed_to and not self.promises.damaged:
            assert len(set(counted.values())) == len(counted), f"an event was counted twice: {state}"
        for tally in tallies:
            if tally.wire["lease"] not in counted:
                assert tally.answer is None, f"{tally} was answered, and is lost"
                assert tally.emitted.seq is None, f"{tally} emitted, and did not count"
                continue
            assert not tally.refused, f"{tally} was refused, and counted"
            missed = {(owed, tally.emitted.payload) for owed in tally.emitted.owed_to} - self.promises.handled
            assert not missed, f"{tally} counted, and did not emit"
