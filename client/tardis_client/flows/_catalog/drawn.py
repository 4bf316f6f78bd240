"""Where a drawn flow stands, and what a deploy, a stop or a hand-over makes of that. Nothing here does I/O."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple, Self

from tardis_client.flows._document.graph import edges
from tardis_client.flows._names import OWN, AppNames
from tardis_client.flows._values import Json
from tardis_client.flows.flow import Flow
from tardis_client.protocol import matches

MAX_INPUTS = 2000
PERIODS_KEPT = 100

Input = tuple[str | None, str]
"""A subscription: the component that has it, or None in a flow of runs, and its pattern."""


class Leaving(NamedTuple):
    """A subscription that the flow no longer has. It goes once the events from before `until` are finished."""

    step: str | None
    type: str
    revision: str
    until: float


class Period(NamedTuple):
    """A time during which the flow had this `on`, and the last revision that had it."""

    step: str | None
    type: str
    revision: str
    since: float
    until: float | None


@dataclass(frozen=True)
class Deployment:
    """The state of a drawn flow. Each change has a higher `version`, by which two editors notice each other."""

    revision: str = ""
    version: int = 0
    by: str | None = None
    at: float = 0
    stopped: bool = False
    handing_over: bool = False
    periods: list[Period] = field(default_factory=list)
    """Oldest first. Only the last can be open, which it is unless the flow is stopped or has no `on`."""
    inputs: list[Input] = field(default_factory=list)
    signals: list[tuple[str, str | None]] = field(default_factory=list)
    """Those of all its revisions, each with the property that holds a run's key."""
    leaving: list[Leaving] = field(default_factory=list)

    @classmethod
    def of(cls, stored: Json) -> Self:
        lists: Json = {name: list(map(tuple, stored[name])) for name in ("inputs", "signals")}
        rest: Json = {
            name: [kind(*each) for each in stored[name]] for name, kind in (("leaving", Leaving), ("periods", Period))
        }
        return cls(**{name: stored[name] for name in cls.__dataclass_fields__} | lists | rest)

    def stored(self) -> Json:
        return asdict(self)

    def is_same_as(self, other: Self) -> bool:
        """Whether they differ at most in what is left to drain."""
        return replace(self, leaving=other.leaving) == other

    def deployed(self, names: AppNames, flow: Flow, at: float, *, stopped: bool) -> Self:
        """With this revision current. Raises `ValueError` if it would have too many subscriptions."""
        signals = list(
            dict.fromkeys([*self.signals, *((name, flow.document.get("key")) for name in sorted(flow.signals))])
        )
        on = None if stopped else on_of(flow)
        inputs = list(
            dict.fromkeys([*edges_of(names, flow), *((None, name) for name, _ in signals), *filter(None, [on])])
        )
        moved = self._without(inputs, at)
        if len(inputs) + len(moved.leaving) > MAX_INPUTS:
            raise ValueError(f"a drawn flow can have {MAX_INPUTS:,} edges or signals, with those of earlier revisions")
        return replace(
            moved,
            revision=flow.revision,
            stopped=stopped,
            periods=self._periods(on, flow, at),
            inputs=inputs,
            signals=signals,
        )

    def handed_over(self, names: AppNames, flow: Flow, at: float) -> Self:
        """With nothing left but to drain what the code's flow does not take over."""
        on = on_of(flow) if flow.is_stream else None  # The code's components have the same client ids.
        kept = inputs_of(names, flow) if flow.is_stream else []
        return replace(
            self._without(kept, at),
            revision=flow.revision,
            handing_over=False,
            periods=self._periods(on, flow, at),
            inputs=[],
        )

    def revision_for(self, step: str | None, event_type: str, published: float) -> str | None:
        """The revision whose `on` takes an outside event that has come to this step, if any does."""
        periods = [each for each in self.periods if each.step == step and matches(each.type, event_type)]
        # One from before the first period has come only because it was delayed until then.
        published = max(published, periods[0].since) if periods else published
        return next(
            (each.revision for each in reversed(periods) if each.since <= published < (each.until or math.inf)), None
        )

    def takes(self, event_type: str, published: float) -> bool:
        """Whether an outside event is meant for any of the flow's steps."""
        return any(self.revision_for(step, event_type, published) for step in {each.step for each in self.periods})

    def following(self, earlier: Self, names: AppNames, flow: Flow) -> Self:
        """Also leaving whatever an earlier state had and this one, whose revision is `flow`, has not.

        The catalog forgets a subscription once it has ended, but a worker that was behind may have made it again.
        """
        still_on = [each[:2] for each in self.periods if each.until is None]
        known = {*self.inputs, *edges_of(names, flow), *still_on, *(each[:2] for each in self.leaving)}
        forgotten = [each for each in earlier._without([], self.at).leaving if each[:2] not in known]
        return replace(self, leaving=[*forgotten, *self.leaving])

    def _periods(self, on: Input | None, flow: Flow, at: float) -> list[Period]:
        ended = [each for each in self.periods if each.until is not None]
        for now in self.periods[len(ended) :]:
            if now[:2] == on:
                return [*ended, now._replace(revision=flow.revision)]
            ended.append(now._replace(until=at))
        return [*ended, *([Period(*on, flow.revision, at, None)] if on else [])][-PERIODS_KEPT:]

    def _without(self, kept: list[Input], at: float) -> Self:
        new = [Leaving(*each, self.revision, at) for each in self.inputs]
        staying = set(kept)
        return replace(self, at=at, leaving=[each for each in [*self.leaving, *new] if each[:2] not in staying])


def on_of(flow: Flow) -> Input | None:
    document = flow.document
    return (document["start"] if flow.is_stream else None, document["on"]) if "on" in document else None


def edges_of(names: AppNames, flow: Flow) -> list[Input]:
    """The subscriptions by which a topology's components hear from each other and from themselves."""
    found: list[Input] = []
    for source, step in flow.steps.items() if flow.is_stream else ():
        found += [(to, names.own("edge", flow.name, source, to)) for _, to in edges(step) if to in flow.steps]
        found += [(source, names.own("keyed", flow.name, source))] if "key" in step else []
    return list(dict.fromkeys(found))


def inputs_of(names: AppNames, flow: Flow) -> list[Input]:
    """The flow's edges, and then its `on`."""
    return [*edges_of(names, flow), *filter(None, [on_of(flow)])]


def client_of(names: AppNames, flow: str, step: str | None) -> str:
    return names.intake(flow) if step is None else names.own(flow, step)


def for_drain(names: AppNames, flow: str, leaving: list[Leaving]) -> list[Json]:
    """What the router needs to know of subscriptions that are leaving. All of an edge's events count."""
    return [
        {"client": client_of(names, flow, step), "type": pattern, "until": None if pattern.startswith(OWN) else until}
        for step, pattern, _, until in leaving
    ]
