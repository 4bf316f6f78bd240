"""What one client id holds and what its options allow, worked out from the journal with plain lists."""

import math
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from tardis_client.protocol import matches

WHOLE_ID = ""
PRECISION = 1e-5
IN_A_ROW = 19
SLACK = 0.06


def seconds(stamp):
    return datetime.fromisoformat(stamp).timestamp()


@dataclass(eq=False)
class Held:
    seq: int
    type: str
    key: str | None
    group: str | None
    expires: float
    lease: dict | None = None
    not_before: float = -math.inf
    losses: int = 0
    largest_batch: float = math.inf
    most_behind: float = -math.inf
    """The highest priority that has ever waited behind it. The router may go on using that."""


class Model:
    """`nodes` has the connected ones by name. Each has `patterns`, `credit`, `slots` and `batch`."""

    def __init__(self, nodes, happened):
        self.nodes, self.happened = nodes, happened
        self.options = {WHOLE_ID: {}}
        self.line = []
        """The pending events, in the order in which they joined."""
        self.dead = {}
        self.delayed = {}
        self.starts = {}
        """For each scope, the time and the grant of each start since its options last changed."""
        self.last_start = {}
        self.ticks = []
        self._limits_of = {}
        self._since_passed_over = Counter()

    def read(self, record):
        behind = {}
        for event in reversed(self.line) if record["op"] not in ("event", "commit") else ():
            behind[event.key or event] = max(self.priority(event), behind.get(event.key, -math.inf))
            event.most_behind = max(event.most_behind, behind[event.key or event])
        if rule := getattr(self, f"_{record['op']}", None):
            rule(record)

    def check_at_rest(self, now):
        """Nothing that could be leased, expired or fired is left waiting."""
        timers = Counter((each["timer"], each["key"]) for each in self.delayed.values() if "timer" in each)
        assert max(timers.values(), default=0) <= 1, f"a timer is set twice: {timers}"
        late = [event for event in self.line if event.expires < now - PRECISION and not event.lease]
        assert not late, f"not expired: {late}"
        if any(event.losses >= 2 for event in self.line):
            return  # Nodes are emptied for suspects.
        for name in self.nodes:
            ready = [event for event in self.line if self._is_surely_on_offer(event, name, now)]
            single = [event for event in ready if not self._batch_size(event, name)]
            assert not single, f"{name} has room, and is not offered {single}"
            batches = Counter(self._batch_of(event, name) for event in ready)
            full = [batch for batch, count in batches.items() if count >= batch[0]]
            assert not full, f"{name} has room, and is not offered a full batch of {ready}"

    # What the options say

    def patterns(self, event):
        return _matching(tuple(self.options), event.type)

    def priority(self, event):
        return max((self.options[pattern].get("priority", 0) for pattern in self.patterns(event)), default=0)

    def limits(self, event):
        """The scope and the options of each limit that it is under."""
        return [self._limits_of[each] for each in (*self.patterns(event), WHOLE_ID) if each in self._limits_of]

    def _batch_of(self, event, name):
        """Equal for the events that may share a batch at this node. It begins with the size."""
        (pattern,) = [pattern for pattern in self.patterns(event) if "batch" in self.options[pattern]]
        options, is_split = self.options[pattern], event.largest_batch < math.inf
        return self._batch_size(event, name), options.get("scope", pattern), not is_split and options["batch_wait"]

    def _batch_size(self, event, name):
        node = self.nodes[name]
        sizes = [self.options[p].get("batch") for p in self.patterns(event) if p in node.patterns and node.batch]
        return min([*filter(None, sizes), node.batch, event.largest_batch]) if any(sizes) else 0

    def _calls(self, fits):
        """How many calls of a handler hold a leased event that fits. A batch is one."""
        leased = [event for event in self.line if event.lease and fits(event)]
        return len({event.lease["grant"] if "batch" in event.lease else event.seq for event in leased})

    def _in_scope(self, scope):
        return self._calls(lambda event: any(each == scope for each, _ in self.limits(event)))

    def _in_group(self, scope, group):
        return self._calls(lambda event: event.group == group and any(each == scope for each, _ in self.limits(event)))

    def _slots_taken(self, name):
        return self._calls(lambda e: e.lease["node"] == name and ("batch" in e.lease or self.limits(e)))

    def _load(self, group):
        return sum(1 for event in self.line if event.lease and event.group == group)

    def _ahead(self, event):
        return [each for each in self.line[: self.line.index(event)] if each.key == event.key] if event.key else []

    def _inherited(self, event):
        return max(map(self.priority, [each for each in self.line if each.key == event.key] if event.key else [event]))

    def _is_surely_on_offer(self, event, name, now):
        node = self.nodes[name]
        if (
            event.lease
            or self._ahead(event)
            or event.losses >= 2
            or not node.patterns.intersection(self.patterns(event))
        ):
            return False
        if not event.not_before < now - PRECISION < now + PRECISION < event.expires:
            return False
        takes_slot = self.limits(event) or self._batch_size(event, name)
        if self._calls(lambda e: e.lease["node"] == name) >= node.credit:
            return False
        return not (takes_slot and self._slots_taken(name) >= node.slots) and all(
            self._in_scope(scope) < options.get("max_in_flight", math.inf)
            and self._in_group(scope, event.group) < options.get("max_per_group", math.inf)
            and now - PRECISION > self.last_start.get(scope, -math.inf) + _interval(options)
            for scope, options in self.limits(event)
        )

    # Leases

    def _lease(self, record):
        now, name, events = seconds(record["time"]), record["node"], self._held(record)
        assert len(events) == len(record["seqs"]), f"{record} leases what is not pending"
        for call in [events] if "batch" in record else [[event] for event in events]:
            if call[0].losses < 2:
                self._check_turn(call[0], name, now, is_batch="batch" in record)
            for event in call:
                assert not event.lease, f"{event} is leased twice"
                assert now < event.expires + PRECISION, f"{event} is leased after it expired"
                assert all(each.lease is record for each in self._ahead(event)), f"{event} overtook its key's line"
                assert "batch" in record or not self._ahead(event), f"{event} overtook its key's line"
                assert "batch" not in record or len(call) <= self._batch_size(event, name), f"too large: {record}"
                event.lease = record
            self._check_limits(call, name, now)
        self.happened["batch"] += len(events) > 1 and "batch" in record
        self.happened["one key in a batch"] += any(map(self._ahead, events))

    def _check_limits(self, call, name, now):
        limits = [(scope, options, event.group) for event in call for scope, options in self.limits(event)]
        assert not limits or self._slots_taken(name) <= self.nodes[name].slots, f"{name} has no free slot for {call}"
        for scope, options, group in limits:
            assert self._in_scope(scope) <= options.get("max_in_flight", math.inf), f"over max_in_flight: {call}"
            assert self._in_group(scope, group) <= options.get("max_per_group", math.inf), f"over max_per_group: {call}"
            self.happened["group full"] += self._in_group(scope, group) == options.get("max_per_group")
        for scope, interval in {scope: _interval(options) for scope, options, _ in limits if "rate" in options}.items():
            earlier = self.starts.setdefault(scope, [])
            for count, (time, _) in enumerate(reversed(earlier), 1):
                assert now - time >= count * interval - SLACK - PRECISION, f"over the rate of {scope!r}: {call}"
            earlier.append((now, call[0].lease["grant"]))
            self.last_start[scope] = now
            self.happened["start under a rate"] += 1

    def _check_turn(self, event, name, now, *, is_batch):
        """A batch that is still filling is not on offer, so only single events can be passed over."""
        others = [e for e in self.line if self._is_surely_on_offer(e, name, now) and not self._batch_size(e, name)]
        higher = max(map(self._inherited, others), default=-math.inf)
        self._since_passed_over.update(self._since_passed_over.keys())
        if higher > event.most_behind:
            assert self._since_passed_over.get(higher, math.inf) > IN_A_ROW, f"{event} went before priority {higher}"
            self._since_passed_over[higher] = 0
            self.happened["a lower priority's turn"] += 1
        self.happened["hurried by its key"] += self._inherited(event) > self.priority(event)
        for other in others if not is_batch else ():
            if other.most_behind == self._inherited(other) == self._inherited(event) == event.most_behind:
                assert self._load(event.group) <= self._load(other.group), f"{event} went before a quieter {other}"

    def _release(self, record):
        for event in self._held(record):
            if "split" in record:
                event.largest_batch = record["split"]
            for scope, _ in self.limits(event) if "split" not in record else ():
                self._forget_start(scope, event.lease)
            event.lease = None
        self.happened["split"] += "split" in record

    def _forget_start(self, scope, lease):
        starts = self.starts.get(scope, [])
        if found := [start for start in starts if start[1] == lease["grant"]]:
            starts.remove(found[0])

    def _fail(self, record):
        (event,) = self._held({"seqs": [record["seq"]]})
        event.lease, event.losses, event.not_before = None, record["losses"], seconds(record["time"]) + record["wait"]
        if record["dead"]:
            self._bury({"seqs": [event.seq]})

    # Events coming and going

    def _event(self, record):
        if "due" in record:
            self.delayed[record["seq"]] = record
        else:
            self._join(record)
        if record["type"].startswith("schedule."):
            assert sum(event.type == record["type"] for event in self.line) == 1, f"ticks pile up: {record}"
            assert not self.ticks or self.ticks[-1] < record["id"], f"a tick is repeated: {record}"
            self.ticks.append(record["id"])
            self.happened["tick"] += 1

    def _join(self, record):
        expires = seconds(record["expires"]) if "expires" in record else math.inf
        event = Held(record["seq"], record["type"], record["key"], record.get("group"), expires)
        self.line += [event] if self.patterns(event) else []

    def _due(self, record):
        for seq in record["seqs"]:
            assert seq in self.delayed, f"event {seq} came due after it was cancelled"
            self._join(self.delayed.pop(seq))

    def _cancel(self, record):
        for seq in record["seqs"]:
            gone = self.delayed.pop(seq)
            later = [s for s, e in self.delayed.items() if (e.get("timer"), e["key"]) == (gone["timer"], gone["key"])]
            assert all(each > seq for each in later), f"{gone} was withdrawn in place of an earlier one"
            self.happened["timer moved" if "replaced" in record else "timer cancelled"] += 1

    def _expired(self, record):
        for event in self._held(record):
            assert not event.lease and event.expires <= seconds(record["time"]) + PRECISION, f"{event} expired early"
            self.happened["expired"] += 1
        self._ack(record)

    def _ack(self, record):
        self.line = [event for event in self.line if event.seq not in record["seqs"]]

    _discard = _ack

    def _bury(self, record):
        self.dead |= {event.seq: event for event in self._held(record)}
        self._ack(record)

    def _resend(self, record):
        for event in map(self.dead.pop, record["seqs"]):
            self.line.append(Held(event.seq, event.type, event.key, event.group, math.inf))

    def _subscribe(self, record):
        for pattern, fields in record["types"].items():
            self._set_options(pattern, {name: value for name, value in fields.items() if value is not None})

    def _limits(self, record):
        self._set_options(WHOLE_ID, record["options"])

    def _set_options(self, pattern, options):
        self.options[pattern], self._limits_of, scopes = options, {}, {}
        for each, own in sorted(self.options.items()):
            if any(limits := tuple(map(own.get, ("rate", "max_in_flight", "max_per_group")))):
                self._limits_of[each] = scopes.setdefault((own.get("scope", each), limits), each), own
        self.starts.clear()
        self._since_passed_over.clear()

    def _held(self, record):
        by_seq = {event.seq: event for event in self.line}
        return [by_seq[seq] for seq in record["seqs"] if seq in by_seq]


@cache
def _matching(patterns, event_type):
    return [pattern for pattern in patterns if pattern and matches(pattern, event_type)]


def _interval(options):
    """The simulation's rates are all for a second."""
    return 1 / float(options["rate"].removesuffix("/s")) if "rate" in options else 0
