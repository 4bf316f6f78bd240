"""The models of the frames that a node sends over its WebSocket. docs/internals/protocol.md describes them."""

from typing import Annotated, Any, Literal

import orjson
from pydantic import BaseModel, Field, InstanceOf, TypeAdapter

from tardis.core.subscriptions import Declaration
from tardis.errors import Refusal
from tardis.web.models import (
    ClientName,
    Counter,
    Lease,
    Leases,
    NackDetails,
    NodeName,
    Pattern,
    Since,
    Text,
    WhichFields,
    WhichStates,
)
from tardis.web.options import ClientOptions, SubscriptionOptions
from tardis.web.parsing import Model, parse
from tardis_client import protocol
from tardis_client.protocol import MAX_BATCH, MAX_CREDIT, MAX_HELD, MAX_ROUTERS, ROUTER_URL
from tardis_client.protocol.options import LIMITS

MAX_BROADCASTS = 256

Held = Annotated[list[Lease], Field(max_length=3 * MAX_HELD, fail_fast=True)]
"""A node's leases: those of its batches and single events, and as many again whose acks are unanswered."""
RouterUrls = Annotated[list[Annotated[str, Field(pattern=ROUTER_URL)]], Field(max_length=MAX_ROUTERS, fail_fast=True)]


class Versioned(BaseModel):
    """What the first frame has in every version of the protocol."""

    version: int


class HelloFrame(Versioned, Model):
    op: Literal["hello"]
    client: ClientName
    node: NodeName
    instance: str = Field(pattern=f"^{protocol.INSTANCE}$")
    holding: Held = []
    routers: RouterUrls | None = None
    or_own: bool = False


class Confirmation(Model):
    """Tells the router which of its receipts the node has received."""

    through: Counter
    unsure: list[Counter] = Field(default=[], max_length=MAX_BATCH * 10, fail_fast=True)


class RequestFrame(Model):
    """The base of every frame after the hello. Its reply carries the same `ref`."""

    ref: Counter
    credit: int | None = Field(default=None, ge=0, le=MAX_CREDIT)
    confirm: Confirmation | None = None


class PingFrame(RequestFrame):
    op: Literal["ping"]


class GoodbyeFrame(RequestFrame):
    op: Literal["goodbye"]


class DeclaredSubscription(SubscriptionOptions):
    type: Pattern
    since: Since = None
    scope: Pattern | None = None

    def declaration(self, *, named_only: bool) -> Declaration:
        scope = {"scope": self.scope} if self.scope or not named_only else {}
        return Declaration(self.type, self.since, self.options(named_only=named_only) | scope)


class DeclareFrame(RequestFrame):
    op: Literal["declare"]
    subscriptions: list[DeclaredSubscription] = Field(max_length=MAX_BATCH, fail_fast=True)
    broadcasts: list[Pattern] = Field(default=[], max_length=MAX_BROADCASTS, fail_fast=True)
    again: bool = False
    limits: ClientOptions = ClientOptions()
    named_only: bool = False
    """Whether the options that it leaves out stay as they are. Otherwise they are cleared."""
    slots: int = Field(default=MAX_CREDIT, ge=1, le=MAX_CREDIT)

    @property
    def needs_shards(self) -> bool:
        """Whether it has options that a list of routers could not keep without numbers."""
        has_limits = self.subscriptions and any(self.limits.options().values())
        return bool(has_limits) or any(getattr(s, name) for s in self.subscriptions for name in (*LIMITS, "schedule"))


class PublishFrame(RequestFrame):
    op: Literal["publish"]
    # The core checks each event, so that a bad one is refused without its neighbours.
    events: list[InstanceOf[dict[str, Any]]] = Field(fail_fast=True)
    atomic: bool = False


class CancelFrame(RequestFrame):
    op: Literal["cancel"]
    timer: Text
    key: Text | None = None
    n: Counter = Field(ge=1)


class SplitBatch(Model):
    leases: Leases
    error: str | None = None


class NackedLease(NackDetails):
    lease: Lease


class SettleFrame(RequestFrame):
    op: Literal["settle"]
    # With a plain default, pydantic would make a deep copy of it for each frame.
    ack: Held = Field(default_factory=list)
    nack: list[NackedLease] = Field(default_factory=list, max_length=MAX_BATCH, fail_fast=True)
    release: Held = Field(default_factory=list)
    extend: Held = Field(default_factory=list)
    split: list[SplitBatch] = Field(default_factory=list, max_length=MAX_CREDIT, fail_fast=True)


class CommitFrame(RequestFrame):
    op: Literal["commit"]
    # The core checks each, so that a bad one is refused without its neighbours.
    commits: list[dict[str, Any]] = Field(min_length=1, max_length=MAX_BATCH, fail_fast=True)
    seen: Leases = Field(default=[])


class ReadFrame(RequestFrame):
    """The base of frames that read state: the node's own, or that of the client id in `of`."""

    of: ClientName | None = None


class StateFrame(ReadFrame, WhichFields):
    op: Literal["state"]
    key: Text
    lease: Lease | None = None


class StatesFrame(ReadFrame, WhichStates):
    op: Literal["states"]


class LabelsFrame(ReadFrame):
    op: Literal["labels"]


class LookupFrame(RequestFrame):
    op: Literal["lookup"]
    events: dict[Text, Counter] = Field(max_length=MAX_BATCH)
    age: float = Field(ge=0)
    cursor: Counter | None = None


class WorkFrame(RequestFrame):
    op: Literal["work"]
    app: Text
    key: Text


class Leaving(Model):
    """A subscription that is to end. Its events that were published after `until` are not wanted."""

    client: ClientName
    type: Text
    until: float | None = Field(ge=0, lt=1e11)


class DrainFrame(RequestFrame):
    op: Literal["drain"]
    inputs: list[Leaving] = Field(max_length=MAX_BATCH)


AnyRead = StateFrame | StatesFrame | LabelsFrame
AnyRequest = (
    PingFrame
    | GoodbyeFrame
    | DeclareFrame
    | PublishFrame
    | CancelFrame
    | SettleFrame
    | CommitFrame
    | LookupFrame
    | WorkFrame
    | DrainFrame
    | AnyRead
)
REQUEST: TypeAdapter[AnyRequest] = TypeAdapter(Annotated[AnyRequest, Field(discriminator="op")])


def parse_hello(frame: bytes | str) -> HelloFrame:
    if (version := parse(Versioned.model_validate_json, frame).version) != protocol.VERSION:
        raise Refusal("unsupported_version", f"this router speaks protocol version {protocol.VERSION}, not {version}")
    return parse(HelloFrame.model_validate_json, frame)


def parse_request(frame: bytes | str) -> AnyRequest:
    return parse(_validate_request, frame)


def _validate_request(frame: bytes | str) -> AnyRequest:
    """Validate a frame the cheap way, by parsing it first, and fall back on `validate_json` if that fails.

    Parsing first costs half as much. But only `validate_json` reads times, and words its errors in JSON's terms.
    """
    try:
        return REQUEST.validate_python(orjson.loads(frame))
    except ValueError:
        pass
    return REQUEST.validate_json(frame)
