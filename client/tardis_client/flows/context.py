"""What a step's function is given, and what it may return besides properties."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from tardis_client import Event, EventState
from tardis_client.events import to_row
from tardis_client.flows._values import MAX_PROPS, Json
from tardis_client.protocol import Frame, over_limit
from tardis_client.protocol.events import check_event, to_wire

MAX_PUBLISHES = 1000
MAX_PUBLISHED = 4 * 1024 * 1024
"""A commit must hold them, and the run's properties twice."""


class Outcome(NamedTuple):
    """A step's result that leaves by the edge of this name, with optional properties."""

    name: str
    props: Any = None


class Sleep(NamedTuple):
    """A task's result that pauses the run, with no worker held, for `seconds` and at least until `until`."""

    seconds: float = 0
    until: float = 0


@dataclass(slots=True)
class Context:
    """The one argument of a step's function: the run's properties, the step's settings and its resources."""

    flow: str
    key: str | None
    step: str
    run_props: Json
    """The flow's properties, then the run's."""
    settings: Json
    """The step's own properties. No event can change these."""
    effect_id: str
    attempt: int
    resources: dict[str, Any] = field(default_factory=dict)
    item: Any = None
    index: int | None = None
    results: list[Any] | None = None
    """For a reduce, in item order."""
    result: Any = None
    """For the undo of a map's item, what the item returned."""
    undoes: str | None = None
    """For an undo, the `effect_id` of what it undoes."""
    event: Event | None = None
    """For a component, its input."""
    is_repeat: bool = False
    """Whether an earlier try may have had its effect: its worker was lost, or it ended `in_doubt`."""
    in_doubt: bool = False
    """Set it while a call's outcome is unknown. If the last try ends so, the run is parked and does not fail."""
    published: list[Frame] = field(default_factory=list)
    props: Json = field(init=False)
    """All three, merged."""
    _published_size: int = field(default=0, init=False, repr=False)

    def __post_init__(self) -> None:
        self.props = self.run_props | self.settings

    @property
    def state(self) -> EventState:
        """For a component, the state of its input's key. Changes count if and only if its output does."""
        if self.event is None:
            raise RuntimeError("only a stream's component has ctx.state; a step returns properties")
        return self.event.state

    def publish(self, type: str, payload: object, *, key: str | None = None) -> None:
        """Publish an event, if and when this try's result counts."""
        if len(self.published) == MAX_PUBLISHES:
            raise ValueError(f"a step can publish {MAX_PUBLISHES:,} events, and no more")
        event = to_wire(to_row(type, payload, key=key))
        check_event(event, MAX_PROPS)
        if (size := self._published_size + len(orjson.dumps(event))) > MAX_PUBLISHED:
            raise over_limit("the JSON of the events that this step publishes", size, MAX_PUBLISHED)
        self._published_size = size
        self.published.append(event)
