"""The journal's format: one type for each kind of record.

A record is one line of JSON, and `op` says which kind it is. Only `Ledger.apply` gives one its effect.
Times are RFC 3339 stamps in UTC, and a position counts bytes from the start of the journal. A key that is typed
`Literal[True]` is either true or absent.

What users have stored must keep opening. So a change here needs `FORMAT` to rise once between releases, and the older
form to be read still: with a default if a key is merely new, or else translated as `core/format1.py` does.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict, cast

from tardis_client.protocol.schedules import Timing

FORMAT = 2

Json = dict[str, Any]
"""A JSON object that is no journal record: part of a request, of an answer or of a checkpoint."""

Range = tuple[int, int]
"""A stretch of the journal, from one position up to another."""

_From = TypedDict("_From", {"from": int})  # A class cannot spell this key.


# Events


class EventOptions(TypedDict, total=False):
    """What a publisher may add to say when and how an event is delivered. In a record they precede the headers."""

    group: str
    timer: str
    expires: str


class PublicEvent(EventOptions):
    """What a node is sent of an event. These fields end its record, so they are sent without being encoded again."""

    id: str
    seq: int
    type: str
    key: str | None
    publisher: str
    published_at: str
    cause: NotRequired[str]
    """The id of the event in answer to which it was published."""
    headers: dict[str, str]
    payload: str


class Bookkeeping(TypedDict, total=False):
    """What the router notes of only some events."""

    content: int
    """A digest by which to know a resend, if the publisher chose the id."""
    n: int
    """The counter that the library gave it."""
    instance: str
    """Whose counter that is, unless the id says so."""
    due: str


class Event(PublicEvent, Bookkeeping):
    """A new event. Unless it is delayed, it is pending for the client ids in `to` from here on."""

    op: Literal["event"]
    at: int
    """The record's own position, so that one which an edit has moved counts as damaged."""
    to: list[str]


class CopyOptions(TypedDict, total=False):
    due: str
    time: str
    """Only in format 1, where a catch-up gave an event by copying it."""


class Copy(PublicEvent, CopyOptions):
    """An event written again, so that an older segment can go. `to` names the ids that hold it."""

    op: Literal["copy"]
    at: int
    to: list[str]


StoredEvent = Event | Copy
OPTION_FIELDS = tuple(EventOptions.__annotations__)
PUBLIC_FIELDS = tuple(field for field in PublicEvent.__annotations__ if field not in (*OPTION_FIELDS, "cause"))
"""Those that every event has."""


def public_fields(event: PublicEvent) -> PublicEvent:
    return cast(PublicEvent, {field: value for field, value in event.items() if field in PublicEvent.__annotations__})


def options_of(event: Mapping[str, Any]) -> EventOptions | None:
    """The options in an event's record, if it has any."""
    if "group" in event or "timer" in event or "expires" in event:
        return cast(EventOptions, {field: event[field] for field in OPTION_FIELDS if field in event})
    return None


class References(TypedDict):
    """Events whose records are earlier in the journal. The lists are of one length."""

    seqs: list[int]
    positions: list[int]
    sizes: list[int]
    types: list[str]
    keys: list[str | None]
    options: NotRequired[list[EventOptions | None]]


class Due(References):
    """Delayed events go to the ids in `to`. Those in `excluded` had them early, or had them discarded."""

    op: Literal["due"]
    to: list[str]
    excluded: list[str]
    time: str


class Cancel(TypedDict):
    """Delayed events are withdrawn for everyone."""

    op: Literal["cancel"]
    seqs: list[int]
    time: str
    change: NotRequired[int]
    replaced: NotRequired[Literal[True]]
    """Later events have taken over their timers."""
    instance: NotRequired[str]
    n: NotRequired[int]
    """The counter of the library's `cancel`, which is recorded even if it withdraws nothing."""


class Confirm(TypedDict):
    """A library client has seen its receipts up to a counter, but for the `unsure` ones."""

    op: Literal["confirm"]
    instance: str
    through: int
    unsure: list[int]
    last: bool


# Delivery to one client id


class ForClient(TypedDict):
    client: str


class AboutEvents(ForClient):
    seqs: list[int]
    time: str


class Lease(AboutEvents):
    """Events are handed to a node."""

    op: Literal["lease"]
    node: str
    grant: str
    alone: NotRequired[Literal[True]]
    pulled: NotRequired[Literal[True]]
    batch: NotRequired[Literal[True]]


class Release(AboutEvents):
    """Leased events come back unstarted, or with `split`, as a batch that failed and is to come in halves."""

    op: Literal["release"]
    split: NotRequired[int]
    """The size of the halves."""
    error: NotRequired[str | None]


class Expired(AboutEvents):
    """Pending events are dropped, since their `expires` has passed."""

    op: Literal["expired"]


class Ack(AboutEvents):
    """Events are finished. An ack that ends a handler's commit has `lease`, and the answer that the commit got."""

    op: Literal["ack"]
    late: NotRequired[str]
    """The grant under which it was handled, if that lease had ended."""
    lease: NotRequired[str]
    emitted: NotRequired[list[tuple[str, int, bool]]]
    """The id and seq of each event, and whether it was a duplicate."""
    cancelled: NotRequired[list[int]]
    key: NotRequired[str]
    change: NotRequired[int]
    """The number that each record of a commit bears if it changes state. A missing number shows damage."""
    parts: NotRequired[int]
    """How many other records bear that number."""


Outcome = Literal["failed", "rejected", "expired", "lost", "restarted", "unread"]


class Fail(ForClient):
    """An attempt ended without an ack. A `fail_copy` is such a record written again by clean-up."""

    op: Literal["fail", "fail_copy"]
    seq: int
    attempt: int
    grant: str
    node: str
    started: str
    time: str
    outcome: Outcome
    failures: int
    losses: int
    suspects: int
    wait: float
    dead: bool
    error: str | None
    split: NotRequired[int]
    """For an event of a batch whose lease ran out: how large its next batch may be."""


Action = Literal["hurry", "bury", "resend", "discard"]
"""To end events' back-off or delay, make them dead letters, make dead letters pending, or drop them."""


class Act(AboutEvents):
    """An operator acts on events of one client id."""

    op: Action


# Client ids and subscriptions


class NewClient(ForClient):
    op: Literal["client"]


class Remove(ForClient):
    op: Literal["remove"]


class Subscription(TypedDict):
    """It also has a key for each of its options that is set: see `core/options.py`."""

    since: str | None
    made_at: str


class Subscribe(ForClient):
    """Subscriptions are made, or get other options. A new one with `since` begins a catch-up."""

    op: Literal["subscribe"]
    types: dict[str, Subscription]


class Limits(ForClient):
    """The limits of the whole id are now these."""

    op: Literal["limits"]
    options: Json


class Tick(TypedDict):
    seq: int
    at: str


class Schedule(ForClient):
    """A schedule has been planned or has ticked, and now stands so. A tick's own record comes just before."""

    op: Literal["schedule"]
    type: str
    timing: Timing
    next: str | None
    time: str
    last: Tick | None
    jumped: str | None


class Unsubscribe(ForClient):
    op: Literal["unsubscribe"]
    types: list[str]


class Pause(ForClient):
    """The id's paused patterns are now these."""

    op: Literal["pause"]
    types: list[str]


class Replay(ForClient):
    op: Literal["replay"]
    types: list[str]
    since: str
    until: str
    only: NotRequired[dict[str, str]]
    """The events that were counted and confirmed, as a `SeqSet`. No others are given."""


class Stalled(TypedDict, total=False):
    stalled: Literal[True]
    """The catch-up waits for the disk."""


class CatchUpStep(ForClient, References, Stalled, _From):
    """A catch-up or replay has read from one position to `cursor`, and gives the events that the id is owed there."""

    op: Literal["catch_up"]
    why: Literal["catch_up", "replay"]
    cursor: int
    end: int
    """The position of the record that began it."""
    added: int
    expired: NotRequired[int]
    """How many it has passed over in all, because they had expired."""
    time: str | None


# The state of keys


class StateChange(ForClient):
    """A commit changes a key's state, or ends it with `gone`. Its `field` records follow."""

    op: Literal["state"]
    key: str
    time: str
    change: NotRequired[int]
    """Every stored one has it; see `Ack`."""
    gone: NotRequired[Literal[True]]
    labels: NotRequired[Sequence[str]]
    clear: NotRequired[Literal[True]]
    delete: NotRequired[list[str]]
    expires: NotRequired[str]
    damaged: NotRequired[Literal[True]]


class Field(ForClient):
    """The text of one field. The head is the field with the empty name. Clean-up's copies have no `change`."""

    op: Literal["field"]
    key: str
    change: NotRequired[int]
    name: str
    text: str


class Answered(ForClient):
    """A node has seen the answers to these commits, so they need not be kept."""

    op: Literal["answered"]
    leases: list[str]


class Expire(ForClient):
    op: Literal["expire"]
    keys: list[str]


class StateDamaged(ForClient):
    """Keys are marked as damaged, and their texts in the `lost` stretches are dropped."""

    op: Literal["state_damaged"]
    keys: list[str]
    lost: Sequence[Range]
    time: str


class StateAssessed(TypedDict):
    """This damage has been turned into marks, so a later start need not do that again."""

    op: Literal["state_assessed"]
    ranges: list[Range]


# The journal itself


class BatchEnd(_From):
    """Ends the batch that began at `from`. A batch is stored whole or not at all."""

    op: Literal["commit"]
    format: NotRequired[int]
    time: str
    uptime: float
    last_seq: int
    changes: NotRequired[int]
    """The number of the last commit that changed state."""


class Gap(TypedDict):
    """Stretches of the journal are gone. If clean-up dropped them, `horizon` is the time of the newest."""

    op: Literal["gap"]
    ranges: list[Range]
    horizon: str


class ExpireFiles(TypedDict):
    """The files of all finished events may go, to make room."""

    op: Literal["expire_files"]


class Repair(TypedDict):
    op: Literal["repair"]
    time: str
    message: str
    lost: bool


class ShardNumber(TypedDict):
    """The router's number among its shards and their count, from here on."""

    op: Literal["shard"]
    shard: Sequence[int] | None


class Delay(References):
    """Part of the upgrade from format 1: the router takes over events that are not due yet."""

    op: Literal["delay"]
    dues: list[str]
    excluded: list[list[str]]


class Upgrade(TypedDict):
    """Format 1 ended at `end`, at the time `stopped`. The events in `ended` are delayed no longer."""

    op: Literal["upgrade"]
    end: int
    stopped: str
    cancelled: list[int]
    ended: NotRequired[list[int]]


Record = (
    Event | Copy | Due | Cancel | Confirm
    | Lease | Release | Ack | Fail | Act | Expired
    | NewClient | Remove | Subscribe | Limits | Schedule | Unsubscribe | Pause | Replay | CatchUpStep
    | StateChange | Field | Answered | Expire | StateDamaged | StateAssessed
    | BatchEnd | Gap | ExpireFiles | Repair | ShardNumber | Delay | Upgrade
)  # fmt: skip
