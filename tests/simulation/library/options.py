"""A run of the library in which programs use timers, expiry, limits, batches and schedules through the same faults."""

import asyncio
import json
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import pairwise

from tardis_client import Client, NewEvent, TardisError
from tests.simulation import journal
from tests.simulation.library.history import Handling
from tests.simulation.library.programs import KEYS, Program
from tests.simulation.library.world import LibraryWorld

RATE = 5
PER_GROUP = 2
BATCH = 4
PRECISION = 1e-3
CLIENT_OF = {"mail.news": "mail", "mail.reset": "mail", "hook": "hooks", "view": "stats"}


class OptionsProgram(Program):
    def make_client(self, concurrency):
        rate = f"{RATE}/s" if self.client_id == "mail" else None
        client = Client(self.client_id, url=self.world.url, concurrency=concurrency, rate=rate)
        match self.client_id:
            case "mail":
                client.on("mail.news", since="earliest")(self._handle_one)
                client.on("mail.reset", since="earliest", priority=10)(self._handle_one)
            case "hooks":
                client.on("hook", since="earliest", max_per_group=PER_GROUP, timeout=2)(self._handle_one)
            case "stats":
                client.on("view", since="earliest", batch=BATCH, batch_wait=0.2)(self._handle_all)
            case "jobs":
                client.every(0.5, name="sweep")(self._handle_one)
        return client

    def start_handling(self):
        return self.process.spawn(self._client.run())

    def publish(self, *, batch=False):
        random = self.random
        event_type, key = random.choice(list(CLIENT_OF)), random.choice([None, *KEYS])
        events = []
        for _ in range(random.choice([2, 6] if batch else [1, 2, 6])):
            options = {"group": random.choice("ggh"), "expires": random.choice([None, None, 0.3, 2])}
            payload = self._new_payload() + "bad" * (event_type == "view" and random.random() < 0.15)
            events.append(NewEvent(event_type, payload, key=key, **options))
        self.history.batches.append([event.payload for event in events])
        self._start(self._client.publish_many, events)
        if not batch and random.random() < 0.5:
            self._set_and_cancel_timer()

    def _set_and_cancel_timer(self):
        """The calls overlap, so only their order can make the cancel come between the two."""
        name, key, first, second = self._new_payload()[:20], self.random.choice([None, *KEYS]), *"12"
        options = {"timer": name, "key": key, "delay": self.random.choice([0.02, 1])}
        self._start(self._client.publish, "hook", name + first, **options)
        self._start(self._cancel, name, self.random.choice([None, key]), name + first)
        self._start(self._client.publish, "hook", name + second, **options)

    def _start(self, call, *arguments, **options):
        async def unless_it_fails():
            with suppress(TardisError):
                await call(*arguments, **options)

        self._calls.append(self.process.spawn(unless_it_fails()))

    async def _cancel(self, name, key, payload):
        was_waiting = await self._client.cancel(name, key=key)
        if self.process.alive:
            self.world.cancels[payload] = was_waiting

    async def _handle_one(self, event):
        await self._handle_all([event])

    async def _handle_all(self, events):
        if not self.process.alive:
            return
        handlings = [Handling(self.client_id, self.name, event, self.world.wall()) for event in events]
        try:
            self.world.check_start(handlings)
        except AssertionError as error:  # Raised from here, it would only be a failed attempt.
            self.process.call_exception_handler({"exception": error})
        self.history.handlings += handlings
        try:
            if not self.world.healed:
                await self._misbehave()
                if any(event.payload.endswith("bad") for event in events):
                    raise ValueError("a bad row")
            for handling in handlings:
                handling.returned = self.process.alive
        finally:
            for handling in handlings:
                handling.ended = self.world.wall() if self.process.alive else None

    async def _misbehave(self):
        await asyncio.sleep(self.random.choice([0, 0.005, 0.1, 0.7]))
        if self.random.random() < 0.05:
            raise ValueError("no")


class OptionsWorld(LibraryWorld):
    program = OptionsProgram
    client_ids = ("mail", "hooks", "stats", "jobs")

    def __init__(self, seed):
        super().__init__(seed)
        self.cancels = {}
        """By the payload of a timer, what its cancel returned."""

    def check_start(self, handlings):
        """The rules that hold at the start of each call of a handler. Where nodes are lost, their work may overlap."""
        now, first, earlier = self.wall(), handlings[0], self.history.handlings
        assert len(handlings) <= BATCH, f"a batch is too large: {handlings}"
        for event in [handling.event for handling in handlings]:
            assert not event.expires or now < event.expires.timestamp() + PRECISION, f"{event} started after it expired"
            assert not self.cancels.get(event.payload), f"{event} started after it was cancelled"
        running = [each for each in earlier if each.client == first.client and each.ended is None]
        if first.client == "mail":
            # A start may be a second late, and each shard may be one ahead.
            for count, each in enumerate([each for each in reversed(earlier) if each.client == "mail"], 1):
                assert count <= (now - each.began + 1.1) * RATE + 2, f"{count} starts since {each} are over the rate"
        elif self.mild and first.client == "hooks":
            alike = [each for each in running if each.event.group == first.event.group]
            assert len(alike) < PER_GROUP * len(self.servers), f"{first} is over max_per_group"
        elif self.mild and first.client == "jobs":
            assert not running, f"{first} overlaps another tick"
        self.happened["batch"] += len(handlings) > 1

    async def _finish(self):
        await self._heal()
        await self._until(self._unfinished, "never handled")
        ticks = len(self._ticks())
        await self._until(lambda: len(self._ticks()) < ticks + 2, "the schedule has stopped")
        for program in self._open_programs():
            program.close(25)
        await self._calls_return()
        assert max(Counter(self._ticks()).values()) == 1, "a tick was published twice"
        self._check_timers()
        self._check_key_order()

    def _records(self):
        return [(server, record) for server in self.servers for record in filter(None, journal.records(server.disk))]

    def _ticks(self):
        ticks = [r for _, r in self._records() if r["op"] == "event" and r["type"] == "schedule.jobs.sweep"]
        assert all(tick["id"].endswith(json.loads(tick["payload"])["at"]) for tick in ticks)
        return [tick["id"] for tick in ticks]

    def _unfinished(self):
        """The events that a client id was given, and has neither acked nor let expire."""
        left, returned = {}, {each.event.payload for each in self.history.handlings if each.returned}
        for server, record in self._records():
            if record["op"] == "event" and record["type"] in CLIENT_OF and record["to"]:
                left[server, record["seq"]] = record
            for seq in record["seqs"] if record["op"] in ("ack", "expired", "cancel") else ():
                if (event := left.pop((server, seq), None)) and record["op"] == "ack":
                    assert event["payload"] in returned, f"acked before a handler returned: {event}"
        return list(left.values())

    def _check_timers(self):
        events = {(server, r["seq"]): r for server, r in self._records() if r["op"] == "event"}
        cancels = [(server, r) for server, r in self._records() if r["op"] == "cancel" and "replaced" not in r]
        withdrawn = {events[server, seq]["payload"] for server, record in cancels for seq in record["seqs"]}
        assert not [payload for payload in withdrawn if payload.endswith("2")], "a cancel passed a later publish"
        started = {handling.event.payload for handling in self.history.handlings}
        for payload, was_waiting in self.cancels.items():
            assert was_waiting == (payload in withdrawn), f"the cancel of {payload} gave the wrong answer"
            assert not (was_waiting and payload in started), f"{payload} started, and was cancelled"
            self.happened[f"cancel gave {was_waiting}"] += 1
        self.happened.update(r["op"] for _, r in self._records() if r["op"] in ("expired", "schedule"))
        self.happened["split"] += sum("split" in record for _, record in self._records())

    def _check_key_order(self):
        """No event's handler returns for the first time before that of an earlier one, unless this left the line."""
        lines = defaultdict(dict)
        for number, each in enumerate(self.history.handlings):
            if (
                each.returned
                and each.event.key
                and not (each.event.timer or each.event.expires or each.client == "jobs")
            ):
                lines[each.client, each.event.key].setdefault(each.event.seq, (each.began, number))
        for line in lines.values():
            for earlier, later in pairwise(sorted(line)):
                assert line[earlier] < line[later], f"event {later} overtook event {earlier}"
