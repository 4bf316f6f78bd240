"""The models of request bodies.

The OpenAPI document shows the name and the docstring of each model that an HTTP route takes as its body.
"""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, AwareDatetime, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from tardis.core.settlement import Nack, Reports, Split
from tardis.core.subscriptions import Declaration
from tardis.web.options import ClientOptions, Duration, SubscriptionOptions
from tardis.web.parsing import Model
from tardis_client import protocol
from tardis_client.protocol import MAX_BATCH, MAX_DELAY
from tardis_client.protocol.commits import MAX_LABELS
from tardis_client.protocol.options import SHARED, scope_of

MAX_WAIT = 25
MAX_PULL = 1000
MAX_ALSO = 255

ClientName = Annotated[str, AfterValidator(protocol.check_client_id)]
NodeName = Annotated[str, AfterValidator(lambda name: protocol.check_name("node", name))]
Pattern = Annotated[str, AfterValidator(protocol.check_pattern)]
Patterns = Annotated[list[Pattern], Field(min_length=1, max_length=MAX_BATCH, fail_fast=True)]
Text = Annotated[str, AfterValidator(lambda name: protocol.check_name("it", name))]
Lease = Annotated[str, Field(max_length=64)]
Leases = Annotated[list[Lease], Field(max_length=MAX_BATCH, fail_fast=True)]
Delay = Annotated[float, Field(ge=0, le=MAX_DELAY)]
Counter = Annotated[int, Field(ge=0, lt=2**53)]
Since = Literal["now", "earliest"] | AwareDatetime | None
Mode = Literal["binary", "structured", "batch"]


class NewEvent(Model):
    type: str
    payload: str
    id: str | None = None
    key: str | None = None
    headers: dict[str, str] | None = None
    delay: Delay | None = None
    at: str | None = None
    timer: str | None = Field(default=None, description="Names a delayed event, and replaces the one of that name.")
    expires: Duration | None = Field(default=None, description="A duration from when it is due, or a time.")
    group: str | None = None
    cause: str | None = Field(default=None, description="The id of the event in answer to which it is published.")


class Event(NewEvent):
    publisher: ClientName | None = None


class Emit(NewEvent):
    seq_field: Text | None = Field(default=None, description="The field of the state that gets this event's seq.")


class Change(Model):
    """Applied in this order: `clear`, `delete`, then the rest. What is left out stays, but for the expiry."""

    clear: bool = False
    delete: list[Text] = Field(default=[], max_length=MAX_BATCH, fail_fast=True)
    set: list[tuple[Text, str]] = Field(default=[], max_length=MAX_BATCH, fail_fast=True)
    head: str | None = Field(default=None, description="Null removes it.")
    labels: list[Text] | None = Field(default=None, max_length=MAX_LABELS, fail_fast=True)
    keep: Delay | None = Field(default=None, description="Seconds after which the state expires.")
    damaged: Literal[False] | None = Field(default=None, description="False clears the mark.")


class NamedTimer(Model):
    timer: Text
    key: Text | None = Field(default=None, description="Without it, the timer is withdrawn under every key.")


class Commit(Model):
    lease: Lease
    emit: list[Emit] = Field(default=[], max_length=MAX_BATCH, fail_fast=True)
    cancel: list[Counter | NamedTimer] = Field(default=[], max_length=MAX_BATCH, fail_fast=True)
    state: Change | None = None


class WhichFields(Model):
    field: list[Text] = Field(default=[], max_length=MAX_BATCH, fail_fast=True)
    all: bool = False
    cursor: Text | None = None
    limit: int = Field(default=MAX_BATCH, ge=1, le=MAX_BATCH)


class WhichStates(Model):
    label: list[Text] = Field(default=[], max_length=MAX_LABELS, fail_fast=True)
    damaged: bool = False
    cursor: Text | None = None
    limit: int = Field(default=MAX_PULL, ge=1, le=MAX_PULL)


class Subscriptions(SubscriptionOptions):
    """Types that are subscribed to together. The options that it names change for all of them, and null clears one."""

    types: Patterns
    since: Since = None

    def declarations(self) -> list[Declaration]:
        options = self.options()
        if any(options.get(name) for name in SHARED):
            options["scope"] = scope_of(self.types, options)
        return [Declaration(pattern, self.since, options) for pattern in self.types]


class Pull(Subscriptions):
    """A request for events. It changes the options that it names, for all of its `types`. Null clears one."""

    also: list[Subscriptions] = Field(
        default=[], max_length=MAX_ALSO, fail_fast=True, description="More types to take, with options of their own."
    )
    keep_options: bool = Field(default=False, description="Its options apply only to subscriptions that are new.")
    max: int = Field(default=1, ge=1, le=MAX_PULL)
    wait: float = Field(default=0, ge=0, le=MAX_WAIT)
    client: ClientOptions | None = None
    node: NodeName = "http"
    holding: Leases | None = Field(
        default=None, description="The leases that this `node` has. Its others, from answers that were lost, go back."
    )
    # It changes the form of the answer, which OpenAPI cannot tie to a field. So the document has it in words.
    cloudevents: SkipJsonSchema[Mode | None] = None

    @model_validator(mode="after")
    def _names_each_type_once(self) -> Self:
        if len(self.types) + sum(len(each.types) for each in self.also) > MAX_BATCH:
            raise ValueError(f"types and also have more than {MAX_BATCH:,} patterns together, which is the limit")
        named = set(self.types)
        for each in self.also:
            if repeated := named.intersection(each.types):
                raise ValueError(f"also: {min(repeated)!r} is named twice, and can have only one set of options")
            named.update(each.types)
        return self

    @model_validator(mode="after")
    def _holds_as_one_node(self) -> Self:
        if self.holding is not None and "node" not in self.model_fields_set:
            raise ValueError("holding needs node, a name that no other process of this client id uses")
        return self

    @property
    def takes_batches(self) -> bool:
        return bool(self.batch) or any(each.batch for each in self.also)

    def all_declarations(self) -> list[Declaration]:
        return self.declarations() + [declaration for each in self.also for declaration in each.declarations()]


class Settle(Model):
    leases: Leases


class NackDetails(Model):
    """What a nack may say besides its lease."""

    error: str | None = None
    delay: Delay | None = None
    reject: bool = False

    def of(self, lease: str) -> Nack:
        return Nack(lease, self.error, self.delay, self.reject)


class SettleFailed(Settle, NackDetails):
    split: bool = Field(default=False, description="The leases are a batch that failed, and is to come in halves.")

    @model_validator(mode="after")
    def _splits_or_fails(self) -> Self:
        if self.split and (self.reject or self.delay is not None):
            raise ValueError("split blames no event, so it goes with neither reject nor delay")
        return self

    def reports(self) -> Reports:
        if self.split:
            return Reports(split=[Split(self.leases, self.error)])
        return Reports(nack=[self.of(lease) for lease in self.leases])


class WhichTimer(Model):
    key: Text | None = Field(default=None, description="Without it, the timer is withdrawn under every key.")


class Unsubscribe(Model):
    types: Patterns
    discard: bool = False
    dry_run: bool = False
