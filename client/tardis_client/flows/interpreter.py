"""One message's effect on one run. It does no I/O, reads no clock and calls none of the user's code."""

from collections.abc import Mapping

from tardis_client.flows import maps, progress, requests
from tardis_client.flows.flow import Flow
from tardis_client.flows.messages import REQUESTS, Change, Message, Send
from tardis_client.flows.requests import Refusal
from tardis_client.flows.state import ENDED, Lost, State
from tardis_client.flows.values import encode
from tardis_client.flows.walk import Walk, park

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
    name: str, flow: Flow | None, head: str | None, fields: Mapping[str, str | None], message: Message
) -> Change:
    """`flow` is the run's revision of the flow called `name`, or the one for a new run, if there is any.

    `fields` are those read so far, with None for one that does not exist. Raises `Missing` to have more read.
    """
    try:
        return _advance(name, flow, State(head, fields, message.at), message)
    except Lost as lost:
        state = State(head, fields, message.at)
        if str(lost) not in ("inbox", "asked"):
            flow = None
        else:  # The run can do without these.
            state.head["apart"].remove(str(lost))
        return advance(name, flow, encode(state.head), fields, message._replace(damaged=True))


def _advance(name: str, flow: Flow | None, state: State, message: Message) -> Change:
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
    elif kind == "forget" or head.get("id") != body["run"]:
        return state.change() if message.damaged else Change()
    elif kind == "sweep":
        maps.sweep(state, body["counts"])
    elif flow and not head.get("damaged") and head["status"] not in ENDED:
        walk = Walk(flow, state)
        if not progress.expects(walk, kind, body):
            return Change()
        _PROGRESS[kind](walk, body["node"], body)
        walk.settle()
    elif not message.damaged:
        return Change()
    return state.change()


def _mark_damaged(state: State, message: Message) -> None:
    head = state.head
    if "status" not in head and message.kind != "start":
        requests.create(state, None, message.body.get("run", "lost"))
    if "status" in head and head["status"] not in ENDED and not head.get("damaged"):
        head["damaged"] = True
        state.log("parked", None, DAMAGED)
        park(state, DAMAGED)


def _answer(flow: Flow | None, state: State, message: Message) -> None:
    kind, body = message.kind, message.body
    if token := body.get("ask", body.get("once")):
        asked = state.edit("asked", [])
        if token in asked:
            return
        asked.append(token)
        if len(asked) >= MAX_ANSWERS + FORGET_AT_ONCE:
            oldest = {"run": state.head.get("id"), "asks": asked[:FORGET_AT_ONCE]}
            state.commands.append(Send("forget", oldest, FORGET_AFTER))
            del asked[:FORGET_AT_ONCE]
    try:
        answer = {"ok": True, "code": _REQUESTS[kind](flow, state, body)}
    except Refusal as refusal:
        text = f"{state.head['flow']}:{message.key} {refusal}"
        answer = {"ok": False, "code": refusal.code, "message": text}
        state.announce("refused", body.get("via"), request=kind, code=refusal.code, message=text)
        if kind == "signal" and state.head.get("status") not in (None, *ENDED):
            state.log("refused", None, body["name"])
    if "ask" in body:
        state.set(f"answer.{token}", answer)
