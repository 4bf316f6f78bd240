"""The interpreter's entry point, which applies one message to one run."""

from collections.abc import Mapping

from tardis_client.flows._interpreter import maps, progress, requests
from tardis_client.flows._interpreter.messages import REQUESTS, RunMessage, SendToRun, Transition
from tardis_client.flows._interpreter.requests import RefusedRequest
from tardis_client.flows._interpreter.state import ENDED, FieldLost, RunState
from tardis_client.flows._interpreter.traversal import Traversal, park
from tardis_client.flows._values import encode
from tardis_client.flows.flow import Flow

MAX_ANSWERS = 256
FORGET_AT_ONCE = 64
FORGET_AFTER = 60
"""Seconds for which an answer outlasts its place among the newest, so that a burst takes none from its asker."""
DAMAGED = "journal damage may have touched this run's state; check its effects, then retry or cancel it"

_REQUESTS = {
    "start": requests.start,
    "signal": requests.signal,
    "cancel": requests.cancel,
    "retry": requests.retry,
    "check": requests.check,
}
_PROGRESS = {"entered": progress.entered, "timer": progress.timer, "result": progress.result}


def advance(
    name: str, flow: Flow | None, head: str | None, fields: Mapping[str, str | None], message: RunMessage
) -> Transition:
    """Work out what a message does to a run.

    `flow` is the run's revision of the flow called `name`, or the one for a new run, if there is any.

    `fields` are those read so far, with None for one that does not exist. Raises `FieldsNeeded` for more.
    """
    try:
        return _advance(name, flow, RunState(head, fields, message.at), message)
    except FieldLost as lost:
        state = RunState(head, fields, message.at)
        if str(lost) not in ("inbox", "asked"):
            flow = None
        else:  # The run can do without these.
            state.head["apart"].remove(str(lost))
        return advance(name, flow, encode(state.head), fields, message._replace(damaged=True))


def _advance(name: str, flow: Flow | None, state: RunState, message: RunMessage) -> Transition:
    head, kind, body = state.head, message.kind, message.body
    head.setdefault("flow", name)
    head.setdefault("key", message.key)
    if message.damaged:
        _mark_damaged(state, message)
    if kind in REQUESTS:
        _answer(flow, state, message)
    elif kind == "forget" and "updated" in head:
        for token in set(body["asks"]).difference(state.read("asked", [])):
            state.delete(f"answer.{token}")
        if "status" not in head and "due" in body and body["due"] == head.get("start_by"):
            requests.refuse_early_signals(state)
    elif kind == "forget" or head.get("id") != body["run"]:
        return state.transition() if message.damaged else Transition()
    elif kind == "sweep":
        maps.sweep(state, body["counts"])
    elif flow and not head.get("damaged") and head["status"] not in ENDED:
        traversal = Traversal(flow, state)
        if not progress.expects(traversal, kind, body):
            return Transition()
        _PROGRESS[kind](traversal, body["node"], body)
        traversal.settle()
    elif not message.damaged:
        return Transition()
    return state.transition()


def _mark_damaged(state: RunState, message: RunMessage) -> None:
    head = state.head
    if "status" not in head and message.kind != "start":
        requests.create(state, None, message.body.get("run", "lost"))
    if "status" in head and head["status"] not in ENDED and not head.get("damaged"):
        head["damaged"] = True
        state.log("parked", None, DAMAGED)
        head["parkings"] = head.get("parkings", 0) + 1
        park(state, DAMAGED)


def _answer(flow: Flow | None, state: RunState, message: RunMessage) -> None:
    """Carry out a request unless it is a repeat, and store the answer if its sender waits for one."""
    kind, body = message.kind, message.body
    if token := body.get("ask", body.get("once")):
        asked = state.edit("asked", [])
        if token in asked:
            return
        asked.append(token)
        if len(asked) >= MAX_ANSWERS + FORGET_AT_ONCE:
            oldest = {"run": state.head.get("id"), "asks": asked[:FORGET_AT_ONCE]}
            state.issue(SendToRun("forget", oldest, FORGET_AFTER))
            del asked[:FORGET_AT_ONCE]
    try:
        answer = {"ok": True, "code": _REQUESTS[kind](flow, state, body)}
    except RefusedRequest as refusal:
        text = f"{state.head['flow']}:{message.key} {refusal}"
        answer = {"ok": False, "code": refusal.code, "message": text}
        state.announce("refused", body.get("via"), request=kind, code=refusal.code, message=text)
        if kind == "signal" and state.head.get("status") not in (None, *ENDED):
            state.log("refused", None, body["name"])
    if kind != "check" and (kind != "start" or not answer["ok"]):
        request = {"kind": "skip" if body.get("skip") else kind, "name": body.get("name"), "id": body.get("ask")}
        state.note_outcome(request | answer)
    if "ask" in body:
        state.set(f"answer.{token}", answer)
