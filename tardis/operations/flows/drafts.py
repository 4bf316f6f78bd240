"""Reading the text of a flow that someone wants to deploy, and writing a flow as a file."""

import json
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

import tomli_w

from tardis.records import Json
from tardis_client.flows import Flow, FlowError
from tardis_client.flows._catalog.drawn import client_of, edges_of, inputs_of
from tardis_client.flows._names import AppNames
from tardis_client.flows._values import encode
from tardis_client.flows.flow import read_text

Right = Literal["act_as", "subscribe", "publish"]


class Draft(NamedTuple):
    """A text as far as it could be read. `flow` is None unless it passes every rule of `tardis flow check`."""

    flow: Flow | None
    document: str | None
    problems: list[Json]
    file: Json | None = None


def problem(step: str | None, message: str) -> Json:
    return {"step": step and plain_text(step), "message": plain_text(message)}


def plain_text(text: str) -> str:
    """JSON can spell half of a surrogate pair, which no answer could hold."""
    return text.encode(errors="backslashreplace").decode()


def read_draft(text: str, *, is_toml: bool) -> Draft:
    try:
        given = read_text(text, is_toml=is_toml)
    except ValueError as error:
        return Draft(None, None, [problem(None, str(error))])
    try:
        flow = Flow.parse(given)
    except FlowError as error:
        document = None
        with suppress(TypeError, ValueError, RecursionError):
            document = encode(given)
        steps = given.get("steps") if isinstance(given, dict) else None
        named = {f"step {name!r:.60}": name for name in steps} if isinstance(steps, dict) else {}
        parts = [(each, *each.partition(": ")) for each in error.problems]
        problems = [
            problem(named[lead], rest) if lead in named else problem(None, each) for each, lead, _, rest in parts
        ]
        return Draft(None, document, problems)
    return Draft(flow, encode(flow.document), [], _as_file(flow))


def _as_file(flow: Flow) -> Json:
    """TOML, unless that would not give the same revision: it has no null, for one."""
    with suppress(TypeError, ValueError):
        text = tomli_w.dumps(flow.document)
        if Flow.parse(tomllib.loads(text.encode().decode())).revision == flow.revision:
            return {"name": f"{flow.name}.toml", "text": text}
    return {"name": f"{flow.name}.json", "text": json.dumps(flow.document, indent=2) + "\n"}


def rights_needed(names: AppNames, flow: Flow) -> Iterator[tuple[str | None, Right, str]]:
    """What a worker must be allowed to do for this flow, and for which step."""
    for step, pattern in inputs_of(names, flow):
        yield step, "act_as", client_of(names, flow.name, step)
        yield step, "subscribe", pattern
    for step, pattern in edges_of(names, flow):
        yield step, "publish", pattern
    for name, members in flow.steps.items():
        for signal in members.get("signals", ()):
            yield name, "act_as", names.intake(flow.name)
            yield name, "subscribe", signal
        if "publish@1" in (members.get(role) for role in ("run", "undo", "reduce")) and isinstance(
            event_type := members.get("props", {}).get("type"), str
        ):
            yield name, "publish", event_type
        if not flow.is_stream:
            yield name, "publish", names.public(flow.name, members["kind"], name)
