"""Checking that a flow's steps fit together: edges lead somewhere, steps are reached, and joins can fire."""

from collections.abc import Iterator
from itertools import islice

from tardis_client.flows._document.schema import END, MAX_PROBLEMS
from tardis_client.flows._names import nearest
from tardis_client.flows._values import Json

Part = tuple[str, str] | None
"""Where a step lies: a fork and its branch, a transaction and its start, or None for the flow itself."""


def edges(step: Json) -> Iterator[tuple[str, str]]:
    """The edges that leave a step, each as (member, target)."""
    for member in ("next", "outcomes", "signals", "on_timeout", "on_failure", "branches", "join", "start"):
        value = step.get(member, [])
        for targets in value.values() if isinstance(value, dict) else [value]:
            for target in [targets] if isinstance(targets, str) else targets:
                yield member, target


def faults(flow: Json) -> list[str]:
    """The problems of the first check that finds any. Each check relies on those before it."""
    for stage in (_unknown, _unreachable, _badly_nested):
        if found := list(dict.fromkeys(islice(stage(flow), MAX_PROBLEMS))):
            return found
    return []


def _unknown(flow: Json) -> Iterator[str]:
    steps = flow["steps"]
    if flow["start"] not in steps:
        yield f"start: there is no step {flow['start']!r}{nearest(flow['start'], steps)}"
    for name, step in steps.items():
        for member, target in edges(step):
            if target not in steps and (target != END or member in ("branches", "join", "start")):
                yield f"step {name!r}: {member}: there is no step {target!r}{nearest(target, steps)}"
        if "join" in step and steps.get(step["join"], {"kind": "join"})["kind"] != "join":
            yield f"step {name!r}: join: {step['join']!r} is a {steps[step['join']]['kind']}, not a join"
        if step["kind"] == "wait" and "timeout" not in step:
            if "on_timeout" in step:
                yield f"step {name!r}: it has on_timeout but no timeout"
            elif "signals" not in step:
                yield f"step {name!r}: it would wait for ever; give it signals or a timeout"


def _unreachable(flow: Json) -> Iterator[str]:
    steps, reached = flow["steps"], [flow["start"]]
    for name in reached:
        reached += {target for _, target in edges(steps[name])} - {END, *reached}
    for name in steps.keys() - reached:
        yield f"step {name!r}: nothing leads to it from the start; add an edge to it, or remove it"


def _badly_nested(flow: Json) -> Iterator[str]:
    """Find branches and transactions that do not nest like brackets, which a join needs to count its arrivals."""
    steps = flow["steps"]
    parts: dict[str, Part] = {}
    arriving: set[Part] = set()
    # The flag says that the step is a join reached by its own fork, not by an edge.
    queue: list[tuple[str, Part, bool]] = [(flow["start"], None, False)]
    for name, part, joined in queue:
        step, owner = steps[name], steps[part[0]] if part else {}
        if step["kind"] == "join" and not joined:
            if owner.get("join") == name and part and part[1] != name:
                arriving.add(part)
            else:
                way_out = f"it must follow the steps of a branch, in a fork that has join = {name!r}"
                yield f"step {name!r}: this join can never fire from {_show(part)}; {way_out}"
            continue
        onward = list(edges(step))
        ends = not onward and step.get("run") != "fail@1"
        if ends and "join" in owner and "need" not in steps[owner["join"]]:
            yield f"step {name!r}: {_show(part)} ends here, so the join {owner['join']!r} can never fire; lead on to it"
        if name in parts:
            if parts[name] != part and onward:
                both = f"{_show(parts[name])} and {_show(part)}"
                yield f"step {name!r}: it is in both {both}; only a step with no edges can be shared"
            continue
        parts[name] = part
        for member, target in onward:
            if target != END:
                queue.append((target, (name, target) if member in ("branches", "start") else part, member == "join"))
    for name, step in steps.items():
        if "join" in step and name in parts:
            lost = [branch for branch in step["branches"] if (name, branch) not in arriving]
            need, able = steps[step["join"]].get("need", len(step["branches"])), len(step["branches"]) - len(lost)
            if able < need:
                which = f"; {lost[0]!r} does not" if lost else ""
                cause = f"it needs {need} of the branches of {name!r}, and {able} can reach it{which}"
                yield f"step {step['join']!r}: this join can never fire: {cause}"


def _show(part: Part) -> str:
    return f"the part of {part[0]!r} that begins at {part[1]!r}" if part else "the flow's main path"
