"""The messages that a run sends itself: a step was entered, a timer fired, a job came back."""

from tardis_client.flows import maps, undo
from tardis_client.flows.values import Json, brief
from tardis_client.flows.walk import Walk
from tardis_client.protocol import MAX_DELAY

DEFAULT_ATTEMPTS = 5
UNDO_ATTEMPTS = 10
DEFAULT_BACKOFF = 1
LONGEST_BACKOFF = 300


def expects(walk: Walk, kind: str, body: Json) -> bool:
    """False of a message that is late or repeated."""
    node = walk.nodes.get(body["node"])
    if node is None or node["step"] != body["step"]:
        return False
    if kind == "entered":
        return bool(node["is"] == "due")
    awaited = node.get("due") == body["due"] if kind == "timer" else node["is"] == "flying"
    return bool(awaited and node.get("try", 1) == body["try"])


def entered(walk: Walk, number: str, body: Json) -> None:
    if walk.step(number)["kind"] == "task":
        _call(walk, number)
        return
    try:
        maps.begin(walk, number)
    except ValueError as error:
        walk.fault(number, str(error))


def timer(walk: Walk, number: str, body: Json) -> None:
    node, step = walk.nodes[number], walk.step(number)
    walk.clear_timer(number, fired=True)
    if node["is"] == "sleeping":
        walk.state.log("finished", node["step"])
        walk.leave(number, step.get("next"))
    elif node["is"] == "waiting":
        walk.state.log("timeout", node["step"])
        if "on_timeout" in step or "signals" not in step:
            walk.leave(number, step.get("on_timeout"))
        else:
            walk.fail(number, f"no signal came within {step['timeout']:,} s")
    else:
        _call(walk, number)


def result(walk: Walk, number: str, body: Json) -> None:
    """An `error` means that the function raised. A `fault` means that it returned something of no use."""
    node = walk.nodes[number]
    if "error" in body:
        _failed(walk, number, body)
    elif "undo" in node:
        undo.strike(walk, number, "undone")
    elif "index" in node:
        _item_finished(walk, number, body)
    else:
        _finished(walk, number, body)


def give_up(walk: Walk, number: str, error: str) -> None:
    """A task, an item or a reduce has failed for good."""
    node = walk.nodes[number]
    if walk.step(number)["kind"] == "task":
        walk.fault(number, error)
        return
    if not walk.is_halted(number):
        walk.nodes[node["in"]]["error"] = brief(f"item {node['index']}: {error}" if "index" in node else error)
    walk.remove(number)
    walk.halt(node["in"])


def _call(walk: Walk, number: str) -> None:
    step = walk.step(number)
    if "undo" in walk.nodes[number]:
        undo.call(walk, number)
    elif step["kind"] == "map":
        maps.call(walk, number)
    else:
        walk.call(number, step["run"], {"props": walk.state.read("props", {})})


def _failed(walk: Walk, number: str, body: Json) -> None:
    node, step, error = walk.nodes[number], walk.step(number), brief(body["error"])
    attempt, is_undo = node.get("try", 1), "undo" in node
    limit = UNDO_ATTEMPTS if is_undo else step.get("max_attempts", DEFAULT_ATTEMPTS)
    if walk.is_halted(node["in"], "transaction") if is_undo else walk.is_halted(number):
        walk.state.log("error", node["step"], error)
        walk.remove(number)  # An undo is still on the list, and the outer transaction comes to it.
    elif attempt < limit and not body.get("final") and not body.get("lost"):
        walk.state.log("retrying", node["step"], error)
        first = step.get("backoff", DEFAULT_BACKOFF)
        node["try"] = attempt + 1
        wait = min(first * 2 ** min(attempt - 1, 30), max(first, LONGEST_BACKOFF))
        walk.set_timer(number, "resting", wait if body.get("after") is None else body["after"])
    elif is_undo or body.get("lost"):
        walk.state.log("parked", node["step"], error)
        node.update({"is": "parked", "error": error})
    else:
        give_up(walk, number, error)


def _item_finished(walk: Walk, number: str, body: Json) -> None:
    frame = walk.nodes[number]["in"]
    if function := walk.step(number).get("undo", body.get("undo")):
        undo.record(walk, number, function, maps.item_inputs(walk, number) | {"result": body.get("value")})
        walk.nodes[frame]["undoable"] = True
    if "fault" in body:
        give_up(walk, number, body["fault"])
        return
    maps.store_result(walk, number, body.get("value"))
    walk.remove(number)
    if walk.nodes[frame]["is"] == "open":
        maps.fill(walk, frame)


def _finished(walk: Walk, number: str, body: Json) -> None:
    """Of a task or a reduce. Whatever is wrong with its result, its effect has happened and may need undoing."""
    state, step, name = walk.state, walk.step(number), walk.nodes[number]["step"]
    is_task, fault, outcome, value = step["kind"] == "task", body.get("fault"), body.get("outcome"), body.get("value")
    props = {step["into"]: value} if "into" in step else {} if value is None else value
    if not isinstance(props, dict):
        fault = f"it returned {type(value).__name__}; return a dict of properties, or give the step `into`"
        props = {}
    if outcome is not None and outcome not in step.get("outcomes", ()):
        fault = f"it chose the outcome {outcome!r}, which the step does not have"
    try:
        if walk.has_lost_race(number):
            state.merged(props)  # It must not overwrite what the winner gave, but its undo's properties must fit.
        else:
            state.merge(props)
    except ValueError as error:
        fault, props = str(error), {}
    if function := step.get("undo", body.get("undo")) if is_task else body.get("undo"):
        undo.record(walk, number, function, {"props": state.read("props", {}) | props})
    if fault:
        give_up(walk, number, fault)
    elif not is_task:
        walk.remove(number)
    elif "sleep" in body and not walk.is_halted(number):
        walk.set_timer(number, "sleeping", min(max(body.get("until", 0) - state.now, body["sleep"]), MAX_DELAY))
    else:
        state.log("finished", name, outcome)
        walk.leave(number, step.get("next") if outcome is None else step["outcomes"][outcome])
