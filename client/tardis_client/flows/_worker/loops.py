"""Stopping a flow that starts itself through the events that its steps publish."""

from collections.abc import Sequence

from tardis_client import Event, Reject
from tardis_client.flows._interpreter.messages import checked_via
from tardis_client.flows._names import AppNames
from tardis_client.flows._values import decode, encode
from tardis_client.protocol import Frame

HEADER = "flow-via"


def with_via(events: Sequence[Frame], via: list[str]) -> list[Frame]:
    """The events, each with a header that names the steps which led to it."""
    return [event | {"headers": {HEADER: encode(via)}} if via else event for event in events]


def via_of(event: Event) -> list[str]:
    """Raises `ValueError` if the header is of no use."""
    try:
        return checked_via(decode(event.headers.get(HEADER, "[]")))
    except RecursionError:
        return checked_via(None)


def has_passed(names: AppNames, flow: str, via: list[str]) -> bool:
    return any(link.startswith(names.public(flow, "")) for link in via)


def stop_loop(names: AppNames, flow: str, via: list[str], event: Event) -> None:
    """Make the event a dead letter if the flow led to it. One that an operator resends goes round once more."""
    if event.attempt == 1 and has_passed(names, flow, via):
        cause = f"the flow {flow!r} would feed itself for ever: this event comes by way of {', '.join(via[-8:])}"
        raise Reject(f"{cause}; narrow its `on`, or loop with an edge")
