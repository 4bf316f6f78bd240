"""The messages that anyone may send to a run: start, signal, cancel, retry and check. Each gives an answer's code."""

from tardis_client.flows._interpreter import progress, undo
from tardis_client.flows._interpreter.activations import IN_FLIGHT, ROOT
from tardis_client.flows._interpreter.messages import SendToRun, WithdrawTimer
from tardis_client.flows._interpreter.state import ENDED, KEEP_WITHOUT_RUN, RunState
from tardis_client.flows._interpreter.traversal import Traversal, end
from tardis_client.flows._names import is_announcement, nearest
from tardis_client.flows._values import MAX_PROPS, Json, encode
from tardis_client.flows.flow import Flow

DEFAULT_KEEP = 7 * 86400
MAX_INBOX = 64
START_TIMER = "timer.start"
"""The field with the seq of the message that ends the wait of signals for their run."""


class RefusedRequest(Exception):
    """Raised, before anything has changed, if a run cannot take a request. Its text follows the run's name."""

    def __init__(self, code: str, text: str) -> None:
        super().__init__(text)
        self.code = code


def create(state: RunState, revision: str | None, run: str, keep: float = DEFAULT_KEEP) -> None:
    state.head.update(revision=revision, id=run, status="running", steps=[], started=state.now, keep=keep, next=0)
    state.head.update(history=[], entries=0, filled=0, pages=0, props={})


def start(flow: Flow | None, state: RunState, body: Json) -> str:
    if "status" in state.head:
        raise RefusedRequest("exists", f"exists already, and is {state.head['status']}")
    if flow is None:
        raise RefusedRequest("unknown_flow", "cannot start: no worker has brought that flow")
    if body.get("stopped"):
        raise RefusedRequest("stopped", "cannot start: the flow is stopped, and takes no new work")
    _stop_awaiting_start(state)
    create(state, flow.revision, body["run"], flow.document.get("keep", DEFAULT_KEEP))
    if "via" in body:
        state.head["via"] = body["via"]
    state.write("props", body.get("props", {}))
    state.log("started")
    traversal = Traversal(flow, state)
    traversal.enter(flow.document["start"], traversal.add(None, None, "open", first=0))
    traversal.settle()
    return "started"


def signal(flow: Flow | None, state: RunState, body: Json) -> str:
    head, name, props = state.head, body["name"], body.get("props", {})
    if head.get("status") in ENDED:
        _check_live(state)
    if flow is None:
        raise RefusedRequest("unknown_flow", "belongs to no flow that a worker has brought")
    if name not in flow.signals:
        raise RefusedRequest("unknown_signal", f"has no wait that takes {name!r}{nearest(name, flow.signals)}")
    if number := wait_for(flow, state, name, at := body.get("at")):
        traversal = Traversal(flow, state)
        try:
            traversal.deliver(number, name, props)
        except ValueError as error:
            raise RefusedRequest("too_large", f"cannot take {name!r}: {error}") from None
        traversal.settle()
        return "delivered"
    if at not in (None, head.get("id")):
        _check_live(state)
        raise RefusedRequest("moved_on", f"is at {', '.join(head['steps'][:8])}, not at the wait that {name!r} answers")
    if head.get("undoing"):
        raise RefusedRequest("undoing", "is being undone")
    if flow.document.get("strict"):
        _check_live(state)
        raise RefusedRequest("not_allowed", f"is at {', '.join(head['steps'][:8])}, which does not take {name!r}")
    inbox = [*state.read("inbox", []), [name, props]]
    if len(inbox) > MAX_INBOX or len(encode(inbox)) > MAX_PROPS:
        raise RefusedRequest(
            "inbox_full", f"can keep {MAX_INBOX} early signals, of {MAX_PROPS // 1024} KiB in all, and no more"
        )
    state.write("inbox", inbox)
    if "status" not in head:
        _await_start(state, max(flow.document.get("keep", DEFAULT_KEEP), KEEP_WITHOUT_RUN))
        return "kept_for_start"
    state.log("kept", None, name)
    return "kept"


def wait_for(flow: Flow, state: RunState, signal: str, at: str | None = None) -> str | None:
    """The activation that would take the signal now. `at` may name its step, the activation, or only the run."""
    head = state.head
    work: dict[str, Json] = state.read("work", {}) if "status" in head and not head.get("damaged") else {}
    for number, node in work.items():
        is_meant = at in (None, head["id"], node["step"], f"{head['id']}-{number}")
        if node["is"] == "waiting" and is_meant and signal in flow.steps[node["step"]].get("signals", ()):
            return number
    return None


def parking(head: Json) -> str:
    """Tells this time that the run is parked from any other."""
    return f"{head['id']}-parked-{head.get('parkings', 0)}"


def cancel(flow: Flow | None, state: RunState, body: Json) -> str:
    """Stop the run and begin to undo it. `flow` is None if the run's state is beyond use."""
    _check_live(state)
    if body.get("at", state.head["id"]) != state.head["id"]:
        raise RefusedRequest("moved_on", "is a later run than the one that was to be cancelled")
    if flow is None:
        end(state, "cancelled", "its state was lost, so nothing was undone")
        return "cancelling"
    if state.head.get("undoing"):
        raise RefusedRequest(
            "undoing", "is being undone already; if it is parked, retry it, with skip to give up that undo"
        )
    traversal = Traversal(flow, state)
    state.log("cancelling", None, body.get("reason"))
    if state.head.pop("damaged", False):
        _send_everything_again(traversal)
    traversal.nodes[ROOT].update(ends="cancelled", error=body.get("reason") or "cancelled on request")
    traversal.halt(ROOT)
    traversal.settle()
    return "cancelling"


def retry(flow: Flow | None, state: RunState, body: Json) -> str:
    _check_live(state)
    if state.head["status"] != "parked":
        raise RefusedRequest("not_parked", f"is {state.head['status']}, and only a parked run can be retried")
    if body.get("at", parking(state.head)) != parking(state.head):
        raise RefusedRequest("moved_on", "has been parked anew since this was asked; look at it again")
    if flow is None:
        end(state, "failed", "its state was lost, so nothing was undone")
        return "resumed"
    traversal = Traversal(flow, state)
    for number in _in_phase(traversal, "parked") if body.get("skip") else ():
        parked, step = traversal.nodes[number], traversal.step(number)
        if "undo" not in parked and "outcomes" in step and "next" not in step:
            way_out = "which has only outcomes, so there is no way on without it; retry or cancel the run"
            raise RefusedRequest("cannot_skip", f"is parked at {parked['step']!r}, {way_out}")
    state.log("resumed")
    if state.head.pop("damaged", False):
        _send_everything_again(traversal)
        for number in _in_phase(traversal, "waiting"):
            if number in traversal.nodes:
                traversal.take_from_inbox(number)
    for number in _in_phase(traversal, "parked"):
        if (node := traversal.nodes.get(number)) is None:
            continue
        if not body.get("skip"):
            del node["error"]
            node["try"] = 1
            traversal.set_timer(number, "resting", 0)
        elif "undo" in node:
            undo.cross_off(traversal, number, "skipped")
        else:
            progress.pass_over(traversal, number)
    traversal.settle()
    return "resumed"


def check(flow: Flow | None, state: RunState, body: Json) -> str:
    """Do nothing but answer, which shows that the key's earlier events have been handled.

    Like any message, it also parks a damaged run.
    """
    return "checked"


def refuse_early_signals(state: RunState) -> None:
    """No run has started for the signals in the inbox. Each is dropped, with an announcement that says so."""
    for name, _ in state.read("inbox", []):
        text = f"{state.head['flow']}:{state.head['key']} did not start in time to take {name!r}"
        via = [name] if is_announcement(name) else None  # A refusal that is itself a signal must not go round.
        state.announce("refused", via, request="signal", code="no_run", message=text)
    state.write("inbox", [])
    state.delete(START_TIMER)
    del state.head["start_by"]


def _await_start(state: RunState, wait: float) -> None:
    _stop_awaiting_start(state)
    due = state.head["start_by"] = round(state.now + wait, 3)
    state.issue(SendToRun("forget", {"run": None, "asks": [], "due": due}, wait, START_TIMER))


def _stop_awaiting_start(state: RunState) -> None:
    if state.head.pop("start_by", None) and (seq := state.find(START_TIMER)) is not None:
        state.issue(WithdrawTimer(seq))
        state.delete(START_TIMER)


def _check_live(state: RunState) -> None:
    if "status" not in state.head:
        raise RefusedRequest("no_run", "has not started, or is no longer kept")
    if state.head["status"] in ENDED:
        raise RefusedRequest("ended", f"has ended, and is {state.head['status']}")


def _in_phase(traversal: Traversal, phase: str) -> list[str]:
    return [number for number, node in traversal.nodes.items() if node["is"] == phase]


def _send_everything_again(traversal: Traversal) -> None:
    """Repeat the run's pending events, since damage may have taken any. Of two, the second is ignored."""
    traversal.read_timers(list(traversal.nodes))
    for number, node in traversal.nodes.items():
        if node["is"] == "due":
            traversal.announce_entry(number)
        elif node["is"] in IN_FLIGHT:
            traversal.set_timer(number, "again", 0)
        elif "due" in node:
            traversal.set_timer(number, node["is"], max(0, node["due"] - traversal.state.now))
