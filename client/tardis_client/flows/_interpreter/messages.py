"""What goes into the interpreter, and what comes out."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from tardis_client.flows._values import Json, brief, encode, properties
from tardis_client.protocol import check_name

REQUESTS = {
    "start": {"props", "revision", "via"},
    "signal": {"name", "props", "via", "at"},
    "cancel": {"reason", "at"},
    "retry": {"skip", "at"},
    "check": set(),
}
"""What anyone may send to a run. The engine sends the rest: entered, timer, result, sweep and forget."""

MAX_VIA = 2048

_TOKEN = re.compile(r"[A-Za-z0-9_-]{1,64}")


class RunMessage(NamedTuple):
    """The interpreter's input: one event for one run, with the time at which it is handled."""

    kind: str
    key: str
    """The business key."""
    body: Json
    at: float
    damaged: bool = False


class Job(NamedTuple):
    """A command to call a function, and send the run its result."""

    function: str
    body: Json
    alone: bool
    """Whether it is a task, and the run has nothing else to do meanwhile."""


class SendToRun(NamedTuple):
    """A command to send the run itself a message. The router writes that event's seq to `seq_field`."""

    kind: str
    body: Json
    delay: float | None = None
    seq_field: str | None = None


class WithdrawTimer(NamedTuple):
    """A command to cancel the delayed event that would fire a timer."""

    seq: int


class Announce(NamedTuple):
    """A command to publish a `flow.*` event. `topic` is the end of its type."""

    topic: str
    body: Json


Command = Job | SendToRun | WithdrawTimer | Announce


@dataclass
class Transition:
    """The interpreter's output: the run's new state, and the commands that go in the same commit.

    With no `head`, the message meant nothing to the run. A field of None is deleted.
    """

    head: str | None = None
    fields: dict[str, str | None] = field(default_factory=dict)
    labels: list[str] | None = None
    keep: float | None = None
    commands: list[Command] = field(default_factory=list)


def checked_via(via: object) -> list[str]:
    """The types of the `flow.*` events that led to a request, oldest first."""
    if not isinstance(via, list) or not all(isinstance(link, str) for link in via) or len(encode(via)) > MAX_VIA:
        raise ValueError(f"via, the chain of flow events that led here, must be a list of at most {MAX_VIA} bytes")
    return via


def checked_request(kind: str, body: object) -> Json:
    """Check the payload of a request, and return it without its nulls.

    `ask` wants an answer. `once` only keeps an event that was passed on twice from counting twice. `at` says what the
    run must still be doing for the request to count.
    """
    if not isinstance(body, dict):
        raise ValueError(f"the payload of a {kind} must be a JSON object")
    body = {member: value for member, value in body.items() if value is not None}
    if unknown := body.keys() - REQUESTS[kind] - {"ask", "once"}:
        raise ValueError(f"a {kind} has no {min(unknown)!r:.60}")
    for member in body.keys() & {"ask", "once", "revision", "at"}:
        if not isinstance(body[member], str) or not _TOKEN.fullmatch(body[member]):
            raise ValueError(f"{member} must be 1 to 64 letters, digits, _ and -")
    if kind == "signal":
        check_name("the signal's name", body.get("name"))
    checked_via(body.get("via", []))
    if "props" in body:
        body["props"] = properties(body["props"])
    if not isinstance(body.get("skip", False), bool) or not isinstance(body.get("reason", ""), str):
        raise ValueError("skip must be true or false" if kind == "retry" else "reason must be text")
    if "reason" in body:
        body["reason"] = brief(body["reason"])
    return body
