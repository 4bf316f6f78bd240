"""The models of query strings, and of the bodies of operators' requests.

The OpenAPI document shows the name and the docstring of each model that is a body.
"""

from typing import Annotated, Any, Self, TypeVar

import orjson
from pydantic import AfterValidator, Field, model_validator
from starlette.requests import Request

from tardis.core.clock import stamp
from tardis.core.queue.backlog import DeliveryState
from tardis.operations.selection import Filter
from tardis.web.models import ClientName, Counter, Delay, Pattern
from tardis.web.parsing import Model, parse
from tardis_client.protocol import MAX_BATCH, check_name, parse_time

MAX_PAGE = 1000
MAX_PATTERNS = 256

Shape = TypeVar("Shape", bound=Model)

Time = Annotated[str, AfterValidator(lambda text: stamp(parse_time("it", text)))]
Name = Annotated[str, AfterValidator(lambda text: check_name("it", text))]
Patterns = Annotated[list[Pattern], Field(min_length=1, max_length=MAX_PATTERNS, fail_fast=True)]


class Which(Model):
    """The parts of a filter that bodies and query strings share."""

    type: Pattern | None = None
    key: Name | None = None
    publisher: Name | None = None
    since: Time | None = None
    until: Time | None = None
    older_than: Delay | None = None

    def filter(self, now: float, **more: Any) -> Filter:
        ends = [self.until, None if self.older_than is None else stamp(max(0, now - self.older_than))]
        until = min(filter(None, ends), default=None)
        return Filter(type=self.type, key=self.key, publisher=self.publisher, since=self.since, until=until, **more)


class WhichHeld(Which):
    """A filter for a client id's pending events or dead letters."""

    failing: bool = False
    state: DeliveryState | None = None

    def filter(self, now: float, **more: Any) -> Filter:
        return super().filter(now, failing=self.failing, state=self.state, **more)


class WhichDelayed(Which):
    """A filter for delayed events."""

    no_subscriber: bool = False
    no_engine: bool = Field(default=False, description="Leave out the flow engine's own, which are the timers of runs.")
    timer: Pattern | None = None

    def filter(self, now: float, **more: Any) -> Filter:
        return super().filter(now, no_subscriber=self.no_subscriber, no_engine=self.no_engine, timer=self.timer, **more)


class Bulk(Which):
    """The body of a request that acts on many events."""

    ids: list[Name] | None = Field(default=None, max_length=MAX_BATCH, fail_fast=True)
    seqs: list[Counter] | None = Field(default=None, max_length=MAX_BATCH, fail_fast=True)
    last_seq: Counter | None = None
    dry_run: bool = False

    @model_validator(mode="after")
    def _has_a_filter_if_it_names_one(self) -> Self:
        """A variable that was never set must not turn "this key's events" into "all of them"."""
        filters = {name: getattr(self, name) for name in sorted(self.model_fields_set - {"last_seq", "dry_run"})}
        nulls = [name for name, value in filters.items() if value is None]
        if nulls and all(value is None or value is False for value in filters.values()):
            raise ValueError(f"{nulls[0]} is null, which would pick every event; give it a value, or leave it out")
        return self

    def filter(self, now: float, **more: Any) -> Filter:
        return super().filter(now, ids=_as_set(self.ids), seqs=_as_set(self.seqs), last_seq=self.last_seq, **more)


class Act(Bulk, WhichHeld):
    pass


class Cancel(Bulk, WhichDelayed):
    pass


class Replay(Model):
    since: Time | None = None
    until: Time | None = None
    types: Patterns = Field(default=["*"])
    dry_run: bool = False


class DryRun(Model):
    dry_run: bool = False


class Pause(DryRun):
    types: Patterns = Field(default=["*"])
    exact: bool = Field(default=False, description="Resume only these very patterns, and not those that they cover.")


class Confirm(Model):
    discard_new: bool = Field(
        default=False, description="An unsubscribe or a removal also discards the events that came after its count."
    )


class Remove(Model):
    discard: bool = False
    dry_run: bool = False


class Query(Model):
    """The base of query strings that return events, whose payloads `preview` shortens."""

    preview: int | None = Field(default=None, ge=0)


class Paged(Query, Which):
    """The query string of a search: a filter, and which page of the results."""

    id: list[Name] | None = Field(default=None, max_length=MAX_PATTERNS)
    seq: list[Counter] | None = Field(default=None, max_length=MAX_PATTERNS)
    limit: int = Field(default=100, ge=1, le=MAX_PAGE)
    cursor: Counter | None = None

    def filter(self, now: float, **more: Any) -> Filter:
        return super().filter(now, ids=_as_set(self.id), seqs=_as_set(self.seq), **more)


class PagedHeld(Paged, WhichHeld):
    pass


class PagedDelayed(Paged, WhichDelayed):
    pass


class Trace(Query):
    seq: list[Counter] = Field(default=[], max_length=1)


class Tail(Query):
    types: Patterns = Field(default=["*"])
    newest: int | None = Field(default=None, ge=1)


class Publishing(Model):
    publisher: ClientName | None = None


def read_query(request: Request, shape: type[Shape]) -> Shape:
    """Validate a request's query string. All of it is text, so "5" is a number; a repeated name makes a list."""
    given = request.query_params
    fields = {
        name: given.getlist(name) if name in ("id", "seq", "types", "field", "label") else given[name] for name in given
    }
    return parse(lambda data: shape.model_validate_json(data, strict=False), orjson.dumps(fields))


def _as_set(values: list[Any] | None) -> frozenset[Any] | None:
    return None if values is None else frozenset(values)
