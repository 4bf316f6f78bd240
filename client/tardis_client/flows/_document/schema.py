"""A flow's document: the members that it may have, and its one stored spelling."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tardis_client.flows._names import function_name, nearest, outside_type, simple_name
from tardis_client.flows._values import MAX_DOCUMENT, Json, duration, properties
from tardis_client.protocol import check_name, check_pattern

END = "end"
MAX_STEPS = 500
MAX_EDGES = 64
MAX_WINDOW = 256
MAX_PROBLEMS = 100
"""A check stops at so many, since a hint for each of thousands would take minutes."""

Reader = Callable[[Any], Any]


def _whole(most: int) -> Reader:
    def read(value: object) -> int:
        if type(value) is not int or not 1 <= value <= most:
            raise ValueError(f"it must be a whole number from 1 to {most:,}, not {value!r:.60}")
        return value

    return read


def _of_type(kind: type, called: str) -> Reader:
    def read(value: object) -> object:
        if not isinstance(value, kind):
            raise ValueError(f"it must be {called}, not {value!r:.60}")
        return value

    return read


def _text(value: object) -> str:
    return check_name("it", value)


def _span(value: object) -> float:
    if not (span := duration(value)):
        raise ValueError("it must be more than 0; leave it out for the default")
    return span


def _signal(value: object) -> str:
    if "*" in (name := check_name("a signal's name", value)):
        raise ValueError(f"{name!r} is a pattern; name each signal in full")
    return outside_type(name)


def _names(value: object) -> list[str]:
    listed = [value] if isinstance(value, str) else value
    if not isinstance(listed, list | tuple) or len(listed) > MAX_EDGES:
        raise ValueError(f"it must be a list of at most {MAX_EDGES} names")
    names = [simple_name(name) for name in listed]
    if len(set(names)) < len(names):
        raise ValueError("it has a name twice")
    return names


def _table(read_name: Reader, read_target: Reader) -> Reader:
    def read(value: object) -> Json:
        if not isinstance(value, Mapping) or len(value) > MAX_EDGES:
            raise ValueError(f"it must map at most {MAX_EDGES} names to steps")
        for name, target in value.items():
            if isinstance(target, Mapping):
                raise ValueError(f'{name!r} leads to a table; in TOML, quote a name that has dots: "{name}.x" = "step"')
        return {read_name(name): read_target(END if target is None else target) for name, target in value.items()}

    return read


_FLOW: dict[str, Reader] = {
    "name": simple_name,
    "mode": _text,
    "start": simple_name,
    "on": lambda value: outside_type(check_pattern(value)),
    "props": lambda value: properties(value, MAX_DOCUMENT),
    "description": _of_type(str, "text"),
    "steps": _of_type(Mapping, "a table of steps by name"),
}
_RUN_FLOW = _FLOW | {"key": _text, "strict": _of_type(bool, "true or false"), "keep": _span}
_CALL: dict[str, Reader] = {
    "run": function_name,
    "uses": _names,
    "props": _FLOW["props"],
    "max_attempts": _whole(1_000_000),
    "timeout": _span,
}
_ONWARD: dict[str, Reader] = {"next": simple_name, "on_failure": simple_name}
_WORK = _CALL | _ONWARD | {"undo": function_name, "backoff": duration, "into": _text}
_KINDS: dict[str, tuple[dict[str, Reader], tuple[str, ...]]] = {
    "task": (_WORK | {"outcomes": _table(simple_name, simple_name)}, ("run",)),
    "map": (_WORK | {"over": _text, "window": _whole(MAX_WINDOW), "reduce": function_name}, ("run", "over")),
    "wait": ({"signals": _table(_signal, simple_name), "timeout": _span, "on_timeout": simple_name}, ()),
    "fork": ({"branches": _names, "join": simple_name}, ("branches",)),
    "join": ({"next": simple_name, "need": _whole(MAX_EDGES)}, ()),
    "transaction": (_ONWARD | {"start": simple_name}, ("start",)),
}
_COMPONENT = _CALL | {"next": _names, "outcomes": _table(simple_name, _names), "key": _text}
_STREAM_KINDS: dict[str, tuple[dict[str, Reader], tuple[str, ...]]] = {"component": (_COMPONENT, ("run",))}


def normalise(given: object, problems: list[str]) -> Json:
    """Check a document's members and return its stored form, which is of no use if `problems` has grown."""
    if not isinstance(given, Mapping):
        problems.append("a flow is a table with name, start and steps")
        return {}
    stream = given.get("mode") == "stream"
    needed = ("name", "start", "steps", "on") if stream else ("name", "start", "steps")
    flow = _read(given, _FLOW if stream else _RUN_FLOW, needed, "stream" if stream else "flow", "", problems)
    if flow.setdefault("mode", "run") not in ("run", "stream"):
        problems.append(f"mode: it must be 'run' or 'stream', not {flow['mode']!r}")
    steps = flow.get("steps", {})
    if len(steps) > MAX_STEPS:
        problems.append(f"it has {len(steps):,} steps; the limit is {MAX_STEPS}")
        return {}
    kinds = _STREAM_KINDS if stream else _KINDS
    flow["steps"] = {}
    for name, step in steps.items():
        where = f"step {name!r:.60}: "
        try:
            if simple_name(name) == END:
                raise ValueError(f"an edge to {END!r} ends the path, so no step may have that name")
            kind = _of_type(Mapping, "a table")(step).get("kind", next(iter(kinds)))
            if not isinstance(kind, str) or kind not in kinds:
                raise ValueError(f"its kind is {kind!r:.60}, but this flow can have only: {', '.join(kinds)}")
        except ValueError as error:
            problems.append(f"{where}{error}")
            continue
        readers, needed_here = kinds[kind]
        flow["steps"][name] = _read(step, readers | {"kind": _text}, needed_here, kind, where, problems)
        flow["steps"][name]["kind"] = kind
    return flow


def _read(
    given: Mapping[Any, Any],
    readers: dict[str, Reader],
    needed: Iterable[str],
    what: str,
    where: str,
    problems: list[str],
) -> Json:
    table = {}
    for member, value in given.items():
        if value is None or len(problems) >= MAX_PROBLEMS:
            continue
        if member not in readers:
            problems.append(f"{where}a {what} has no {member!r:.60}{nearest(member, readers)}")
            continue
        try:
            table[member] = readers[member](value)
        except ValueError as error:
            problems.append(f"{where}{member}: {error}")
    problems += [f"{where}a {what} needs {member!r}" for member in needed if given.get(member) in (None, [], (), {})]
    return {member: value for member, value in table.items() if value is not False and value not in ([], {})}
