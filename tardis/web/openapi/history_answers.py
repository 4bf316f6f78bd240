"""The shapes of the answers about history: searches, traces, stories and traffic."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from tardis.core.queue.backlog import DeliveryState
from tardis.operations.stops import Reason
from tardis.web.openapi.answers import Answer, Attempt, ShownEvent, Waiting


class Match(Answer):
    """Where a text was found, with what stands around it."""

    field: Literal["id", "key", "type", "header", "payload", "seq"]
    before: str
    text: str
    after: str


class FoundEvent(ShownEvent):
    subscribers: list[str] = Field(description="Those when it was published. Others may have caught up on it since.")
    match: Match | None = None


class Found(Answer):
    events: list[FoundEvent]
    next: int | None = Field(description="The `cursor` of the next page.")
    history_from: datetime | None = Field(description="Where history begins, if the search reaches back further.")


class Action(Answer):
    action: str
    time: datetime


class Blocker(Answer):
    id: str
    seq: int
    type: str
    state: DeliveryState


class Stop(Answer):
    """Why an event has come no further with a client id."""

    reason: Reason
    message: str
    pattern: str | None = Field(default=None, description="The pause that holds it.")
    first: Blocker | None = Field(default=None, description="The first event of its key, if that blocks it.")


class Standing(Waiting):
    client: str
    state: Literal[DeliveryState, "acked", "discarded", "cancelled", "expired", "finished"]
    stop: Stop | None


class Delivery(Standing):
    attempts: list[Attempt]
    attempts_omitted: int
    actions: list[Action]


class Followed(ShownEvent):
    due: datetime | None
    cancelled_at: datetime | None
    is_broadcast: bool = Field(description="Whether a node listens to its type as a broadcast now.")
    history_from: datetime | None
    note: str | None


class TracedEvent(Followed):
    deliveries: list[Delivery]


class BriefDelivery(Standing):
    attempts: int
    started: datetime | None = Field(description="When the first attempt began.")
    ended: datetime | None = Field(description="When the last attempt ended, or the event was dropped.")
    last_failure: Attempt | None


class StoryEvent(Followed):
    cause_seq: int | None = Field(description="The seq of its cause, if this router has that.")
    left_out: int = Field(description="How many of the events that it caused were cut from the story.")
    deliveries: list[BriefDelivery]


class Story(Answer):
    events: list[StoryEvent]
    cut: bool = Field(description="Whether farther events were left out.")


class Link(Answer):
    """In answer to events of the type `cause`, `client` has published `count` events of `type`."""

    cause: str
    client: str
    type: str
    count: int


class Links(Answer):
    links: list[Link]
    links_omitted: int
    events: int = Field(description="How many of the newest events were looked at.")


class Flow(Answer):
    client: str
    type: str
    count: int


class Traffic(Answer):
    published: list[Flow]
    received: list[Flow]

    broadcast: list[str] = Field(description="Published types to which a node listens as broadcasts.")
    untaken: list[str] = Field(description="Published types that nobody subscribes or listens to.")
