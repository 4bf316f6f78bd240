"""The shapes of answers. The router does not build its answers from these; the tests hold it to them."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from tardis.core.queue.backlog import DeliveryState
from tardis.core.queue.limits import LimitName
from tardis.errors import STATUS


class Answer(BaseModel):
    """The base of all answers. Its schema allows further fields without saying so, lest a misspelt one compile."""


class Error(Answer):
    code: Annotated[str, Field(json_schema_extra={"enum": [*STATUS]})]
    message: str
    shard: int | None = Field(default=None, description="With `wrong_shard`, the shard that the event belongs to.")
    shards: int | None = Field(default=None, description="With `wrong_shard`, how many shards there are.")


class Refusal(Answer):
    """Codes are stable; messages are for people. Unless the status is 500 or 503, nothing was stored."""

    error: Error


class Receipt(Answer):
    id: str
    seq: int
    duplicate: bool
    subscribers: list[str]


class StoredEvent(Answer):
    id: str
    seq: int
    type: str
    key: str | None
    publisher: str
    published_at: datetime
    cause: str | None = Field(default=None, description="The id of the event in answer to which it was published.")
    group: str | None = None
    timer: str | None = None
    expires: datetime | None = None
    headers: dict[str, str]
    payload: str


class LeasedEvent(StoredEvent):
    lease: str
    attempt: int
    head: str | None = Field(default=None, description="Given, with `labels`, if the event's key has state.")
    labels: list[str] = []
    damaged: bool = Field(default=False, description="Damage to the journal may have taken part of that state.")


class Pulled(Answer):
    events: list[LeasedEvent]
    lease_seconds: float
    handler_limit: float = Field(description="Seconds that an attempt should take at most, if it has no `timeout`.")
    time: datetime = Field(description="The router's clock as it answered, by which to judge `expires`.")


class Settled(Answer):
    """The leases that had no effect."""

    unknown: list[str]
    stale: list[str]


class Cancelled(Answer):
    cancelled: bool = Field(description="Whether a timer was still waiting.")


class Emitted(Answer):
    id: str
    seq: int
    duplicate: bool


class Committed(Answer):
    emitted: list[Emitted]
    cancelled: list[int] = Field(description="The seqs that were withdrawn.")
    duplicate: bool = Field(description="This lease had committed already, and this is the answer that it got.")


class KeyState(Answer):
    key: str
    head: str | None
    labels: list[str]
    updated_at: datetime
    expires_at: datetime | None
    damaged: bool


class KeyFields(KeyState):
    fields: dict[str, str]
    next: str | None = Field(description="The `cursor` of the next page of fields.")


class KeyStates(Answer):
    states: list[KeyState]
    next: str | None = Field(description="The `cursor` of the next page.")


class Labels(Answer):
    labels: dict[str, int]


class Planned(Answer):
    plan: str | None = Field(default=None, description="Of a dry run. A post to `/v1/plans/{id}` does what it counted.")


class Unsubscribed(Planned):
    discarded: int


class ShownEvent(StoredEvent):
    payload_length: int | None = Field(default=None, description="Given when `preview` cut the payload.")


class Passed(Answer):
    events: list[ShownEvent]
    missed: bool


class Attempt(Answer):
    attempt: int
    time: datetime
    ended: datetime | None
    node: str | None
    outcome: str
    error: str | None
    error_summary: str | None = Field(description="One line that names the error's cause.")


class Limit(Answer):
    """A limit that holds events back, or a batch that is filling."""

    option: LimitName
    value: str | int
    subscription: str | None = Field(description="Null for a limit of the whole client id.")


class Waiting(Answer):
    limit: Limit | None = Field(default=None, description="What it waits for, if it is waiting for more than a node.")
    node: str | None = Field(default=None, description="Who holds it, if it is in flight.")
    due: datetime | None = Field(default=None, description="When it is next tried, if it is delayed or backing off.")
    behind: int | None = Field(default=None, description="The seq that it waits for, if it is blocked.")
    held_by: str | None = Field(default=None, description="The node that still runs `behind`, if that is not pending.")


class Held(Waiting):
    state: DeliveryState
    attempts: int
    last_failure: Attempt | None
    error: str | None


class HeldEvent(ShownEvent, Held):
    pass


class DamagedEvent(Held):
    """An event whose record is beyond repair."""

    seq: int
    damaged: Literal[True]


class HeldEvents(Answer):
    events: list[HeldEvent | DamagedEvent]
    next: int | None = Field(description="The `cursor` of the next page.")


class Due(Answer):
    due: datetime
    subscribers: list[str] = Field(description="The client ids that would get it if it came due now.")


class DelayedEvent(ShownEvent, Due):
    pass


class DamagedDelayedEvent(Due):
    seq: int
    damaged: Literal[True]


class DelayedEvents(Answer):
    events: list[DelayedEvent | DamagedDelayedEvent]
    next: int | None = Field(description="The `cursor` of the next page.")


class Progress(Answer):
    count: int
    progress: float


class Done(Planned):
    count: int
    dry_run: bool


class Acted(Done):
    last_seq: int
    in_flight: int | None = Field(default=None, description="Of a dry run: how many of the events a node is running.")


class Replayed(Done):
    discarded: int | None = Field(default=None, description="Of a dry run: how many had been discarded for this id.")
    expired: int = Field(description="The events that were passed over, because they had expired.")
    history_from: datetime | None = Field(description="Where history begins, if that is later than `since`.")


class Removed(Done):
    states: int
    pending: int
    dead: int


class Paused(Planned):
    paused: list[str]
    unmatched: list[str] = Field(default=[], description="Of a pause: those that match nothing that the id has had.")
    resumed: list[str] = Field(default=[], description="Of a resume: the pauses that it ends.")


class Confirmed(Answer):
    """What the plan's own route answers when it is no dry run. Only the fields that several have are listed."""

    count: int | None = None
    discarded: int | None = None
    paused: list[str] | None = None


class TokenRights(Answer):
    name: str
    admin: bool
    view: bool
    clients: list[str]
    publish: list[str]
    subscribe: list[str]


class Counts(Answer):
    nodes: int
    published: int
    delivered: int
    acked: int
    failed: int
    pending: int
    in_flight: int
    delayed: int
    limited: int = Field(description="Pending events that no node holds, of subscriptions that are at a limit.")
    dead: int
    expired: int


class Node(Answer):
    name: str
    transport: Literal["http", "ws"]
    last_heard: datetime
    in_flight: int


class ClientStatus(Counts):
    id: str
    subscriptions: list[str]
    undeclared: list[str]
    paused: list[str]
    publishes: dict[str, int]
    node_list: list[Node]
    app: str | None = Field(description="The app whose flows use this client id.")
    unmatched_pauses: list[str]
    backing_off: int
    failing: int
    hanging: int
    states: int
    schedules: int
    oldest_pending_at: datetime | None
    catching_up: bool


class BlockedKey(Answer):
    key: str
    seq: int
    waiting: int
    node: str | None = Field(description="Who is running the key's first event, if anyone is.")
    since: datetime | None
    event: HeldEvent | DamagedEvent | None = Field(description="Null if it was discarded or made dead in flight.")


class Limited(Answer):
    options: dict[str, object] = Field(description="Those that are set.")
    limited: int
    limit: Limit | None


class Limits(Answer):
    client: Limited
    subscriptions: dict[str, Limited]


class Tick(Answer):
    id: str
    seq: int
    at: datetime


class Ticked(Planned):
    """A dry run answers only `new` and `plan`."""

    id: str | None = None
    seq: int | None = None
    at: datetime | None = None
    new: bool = Field(description="False if the last tick was unfinished. That one is then tried at once.")


class LastTick(Tick):
    state: Literal[DeliveryState, "acked", "discarded"]


class Schedule(Answer):
    client: str
    name: str
    type: str
    cron: str | None
    tz: str | None
    every: float | None
    next_at: datetime | None
    overdue: bool = Field(description="The next tick waits for the last one to finish.")
    last: LastTick | None
    last_acked_at: datetime | None
    declared: bool = Field(description="Whether a live node handles it.")
    clock_set_back_at: datetime | None


class Schedules(Answer):
    schedules: list[Schedule]


class ClientDetails(ClientStatus):
    limits: Limits
    max_attempts: dict[str, int | None]
    received: dict[str, int]
    blocked_keys: list[BlockedKey]


class Disk(Answer):
    journal_bytes: int
    event_files: int
    free_bytes: int
    history_from: datetime | None


class Attention(Answer):
    kind: str
    message: str
    client: str | None = None
    app: str | None = None
    flow: str | None = None
    type: str | None = None
    count: int | None = None


class OtherRouter(Answer):
    """An address that connected nodes say they use beside this router. The router has not checked it."""

    url: str
    named_by: list[str] = Field(description="The first few client ids that name it.")
    trusted: bool = Field(description="Whether one of them has an admin's token, or no tokens are set.")


class DelayedCounts(Answer):
    """Each event counts once here, however many client ids are to get it."""

    count: int
    no_subscriber: int
    timers: int


class Status(Answer):
    version: str
    started_at: datetime
    accepting_publishes: bool
    shard: int | None
    shards: int | None
    other_routers: list[OtherRouter]
    last_seq: int
    totals: Counts
    oldest_pending_at: datetime | None
    delayed: DelayedCounts
    disk: Disk
    attention: list[Attention]
    attention_more: int
    repairs: list[dict[str, object]]
    clients: list[ClientStatus]


class Sample(Answer):
    """Events a second, and the number pending."""

    time: datetime
    published: float
    acked: float
    failed: float
    pending: int


class History(Answer):
    every: float
    samples: list[Sample]


class Health(Answer):
    accepting_publishes: bool
    shard: int | None = Field(default=None, description="This router's number, if it has one.")
    shards: int | None = None


class Alive(Answer):
    alive: Literal[True]
