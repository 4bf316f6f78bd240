"""The shapes of the answers about history: searches, traces, stories and traffic."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from tardis.core.queue.backlog import DeliveryState
from tardis.web.openapi.answers import Answer, Attempt, ShownEvent, Waiting


class FoundEvent(ShownEvent):
    subscribers: list[str]


class Found(Answer):
    events: list[FoundEvent]
    next: int | None = Field(description="The `cursor` of the next page.")


class Action(Answer):
    action: str
    time: datetime


class Delivery(Waiting):
    client: str
    state: Literal[DeliveryState, "acked", "discarded", "cancelled", "expired", "finished"]
    attempts: list[Attempt]
    attempts_omitted: int
    actions: list[Action]


class TracedEvent(ShownEvent):
    due: datetime | None
    cancelled_at: datetime | None
    deliveries: list[Delivery]
    history_from: datetime | None
    note: str | None


class Flow(Answer):
    client: str
    type: str
    count: int


class Traffic(Answer):
    published: list[Flow]
    received: list[Flow]


