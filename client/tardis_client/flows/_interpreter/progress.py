"""The messages that a run sends itself: a step was entered, a timer fired, a job came back."""

from tardis_client.flows._interpreter import maps, undo
from tardis_client.flows._interpreter.traversal import Traversal
from tardis_client.flows._values import Json, brief
from tardis_client.protocol import MAX_DELAY

DEFAULT_ATTEMPTS = 5
UNDO_ATTEMPTS = 10
DEFAULT_BACKOFF = 1
LONGEST_BACKOFF = 300


def expects(traversal: Traversal, kind: str, body: Json) -> bool:
    """Whether the run is waiting for this message, which it is not if that is late or repeated."""
    node = traversal.nodes.get(body["node"])
    if node is None or node["step"] != body["step"]:
        return False
    if kind == "entered":
        return bool(node["is"] == "due")
    awaited = node.get("due") == body["due"] if kind == "timer" else node["is"] == "flying"
    return bool(awaited and node.get("try", 1) == body["try"])


def entered(traversal: Traversal, number: str, body: Json) -> None:
    if traversal.step(number)["kind"] == "task":
        _call(traversal, number)
        return
    try:
        maps.begin(traversal, number)
    except ValueError as error:
        traversal.fault(number, str(error))


def timer(traversal: Traversal, number: str, body: Json) -> None:
    node, step = traversal.nodes[number], traversal.step(number)
    traversal.clear_timer(number, fired=True)
    if node["is"] == "sleeping":
        traversal.state.log("finished", node["step"])
        traversal.leave(number, step.get("next"))
    elif node["is"] == "waiting":
        traversal.state.log("timeout", node["step"])
        if "on_timeout" in step or "signals" not in step:
            traversal.leave(number, step.get("on_timeout"))
        else:
            traversal.fail(number, f"no signal came within {step['timeout']:,} s")
    else:
        _call(traversal, number)


def result(traversal: Traversal, number: str, body: Json) -> None:
    """Take a job's result.

    An `error` means that the function raised. A `fault` means that it returned something of no use.
    """
    node = traversal.nodes[number]
    if "error" in body:
        _failed(traversal, number, body)
    elif "undo" in node:
        undo.cross_off(traversal, number, "undone")
    elif "index" in node:
        _item_finished(traversal, number, body)
    else:
        _finished(traversal, number, body)


def pass_over(traversal: Traversal, number: str) -> None:
    """Go on without a parked task, item or reduce, as if it had returned nothing. Nobody knows whether it ran."""
    node, step = traversal.nodes[number], traversal.step(number)
    traversal.state.log("passed", node["step"], f"item {node['index']}" if "index" in node else None)
    traversal.state.name_step("in_doubt", node["step"])
    if step["kind"] == "task":
        traversal.leave(number, step.get("next"))
    elif "index" in node:
        _next_item(traversal, number, None)
    else:
        traversal.remove(number)


def whose(node: Json) -> str:
    """The words that begin the error of an undo or of a map's item."""
    return f"the undo {node['function']}: " if "undo" in node else f"item {node['index']}: " if "index" in node else ""


def _give_up(traversal: Traversal, number: str, error: str, what: str = "error") -> None:
    """A task, an item or a reduce has failed for good."""
    node = traversal.nodes[number]
    if traversal.step(number)["kind"] == "task":
        traversal.fault(number, error, what)
        return
    if what != "error":
        traversal.state.log(what, node["step"], brief(whose(node) + error))
    if not traversal.is_halted(number):
        traversal.nodes[node["in"]]["error"] = brief(whose(node) + error)
    traversal.remove(number)
    traversal.halt(node["in"])


def _call(traversal: Traversal, number: str) -> None:
    step = traversal.step(number)
    if "undo" in traversal.nodes[number]:
        undo.call(traversal, number)
    elif step["kind"] == "map":
        maps.call(traversal, number)
    else:
        traversal.call(number, step["run"], {"props": traversal.state.read("props", {})})


def _failed(traversal: Traversal, number: str, body: Json) -> None:
    """Try again, park or fail. A step that may have had its effect is parked, since failing would deny that."""
    node, step = traversal.nodes[number], traversal.step(number)
    error, attempt, is_undo = brief(whose(node) + body["error"]), node.get("try", 1), "undo" in node
    limit = UNDO_ATTEMPTS if is_undo else step.get("max_attempts", DEFAULT_ATTEMPTS)
    node.pop("doubt", None)
    if body.get("doubt") or body.get("lost"):
        node["doubt"] = True
    if traversal.is_halted(node["in"], "transaction") if is_undo else traversal.is_halted(number):
        if "doubt" in node and not is_undo:
            traversal.leave_in_doubt(number, error)
        else:
            traversal.state.log("error", node["step"], error)
        traversal.remove(number)  # An undo is still on the list, and the outer transaction comes to it.
    elif attempt < limit and not body.get("final") and not body.get("lost"):
        traversal.state.log("retrying", node["step"], error)
        first = step.get("backoff", DEFAULT_BACKOFF)
        node["try"] = attempt + 1
        wait = min(first * 2 ** min(attempt - 1, 30), max(first, LONGEST_BACKOFF))
        traversal.set_timer(number, "resting", wait if body.get("after") is None else body["after"])
    elif is_undo or "doubt" in node:
        error = brief(f"{error}; it may have had its effect") if body.get("doubt") else error
        traversal.state.log("parked", node["step"], error)
        traversal.state.head["parkings"] = traversal.state.head.get("parkings", 0) + 1
        node.update({"is": "parked", "error": error})
    else:
        _give_up(traversal, number, brief(body["error"]))


def _item_finished(traversal: Traversal, number: str, body: Json) -> None:
    if function := traversal.step(number).get("undo", body.get("undo")):
        undo.record(traversal, number, function, maps.item_inputs(traversal, number) | {"result": body.get("value")})
        traversal.nodes[traversal.nodes[number]["in"]]["undoable"] = True
    if "fault" in body:
        _give_up(traversal, number, body["fault"], "unusable")
    else:
        _next_item(traversal, number, body.get("value"))


def _next_item(traversal: Traversal, number: str, result: object) -> None:
    maps.store_result(traversal, number, result)
    frame = traversal.remove(number)["in"]
    if traversal.nodes[frame]["is"] == "open":
        maps.fill(traversal, frame)


def _finished(traversal: Traversal, number: str, body: Json) -> None:
    """Take the result of a task or a reduce. Even if it is unusable, its effect may need undoing."""
    state, step, name = traversal.state, traversal.step(number), traversal.nodes[number]["step"]
    is_task, fault, outcome, value = step["kind"] == "task", body.get("fault"), body.get("outcome"), body.get("value")
    props = {step["into"]: value} if "into" in step else {} if value is None else value
    if not isinstance(props, dict):
        fault = f"it returned {type(value).__name__}; return a dict of properties, or give the step `into`"
        props = {}
    if outcome is not None and outcome not in step.get("outcomes", ()):
        fault = f"it chose the outcome {outcome!r}, which the step does not have"
    try:
        if traversal.has_lost_race(number):
            state.merged(props)  # It must not overwrite what the winner gave, but its undo's properties must fit.
        else:
            state.merge(props)
    except ValueError as error:
        fault, props = str(error), {}
    if function := step.get("undo", body.get("undo")) if is_task else body.get("undo"):
        undo.record(traversal, number, function, {"props": state.read("props", {}) | props})
    if fault:
        _give_up(traversal, number, fault, "unusable")
    elif not is_task:
        traversal.remove(number)
    elif "sleep" in body and not traversal.is_halted(number):
        state.head["waited"] = True
        traversal.set_timer(number, "sleeping", min(max(body.get("until", 0) - state.now, body["sleep"]), MAX_DELAY))
    else:
        state.log("finished", name, outcome)
        traversal.leave(number, step.get("next") if outcome is None else step["outcomes"][outcome])
