"""The messages that anyone may send to a run: start, signal, cancel, retry and check. Each gives an answer's code."""

from tardis_client.flows import progress, undo
from tardis_client.flows.document import nearest
from tardis_client.flows.flow import Flow
from tardis_client.flows.state import ENDED, State
from tardis_client.flows.tree import IN_FLIGHT, ROOT
from tardis_client.flows.values import MAX_PROPS, Json, encode
from tardis_client.flows.walk import Walk, end

DEFAULT_KEEP = 7 * 86400
MAX_INBOX = 64


class Refusal(Exception):
    """It is raised before anything has changed. Its text follows the run's name."""

    def __init__(self, code: str, text: str) -> None:
        super().__init__(text)
        self.code = code


def create(state: State, revision: str | None, run: str, keep: float = DEFAULT_KEEP) -> None:
    state.head.update(revision=revision, id=run, status="running", steps=[], started=state.now, keep=keep, next=0)
    state.head.update(history=[], entries=0, filled=0, pages=0, props={})


def start(flow: Flow | None, state: State, body: Json) -> str:
    if "status" in state.head:
        raise Refusal("exists", f"exists already, and is {state.head['status']}")
    if flow is None:
        raise Refusal("unknown_flow", "cannot start: no worker has brought that flow")
    create(state, flow.revision, body["run"], flow.document.get("keep", DEFAULT_KEEP))
    if "via" in body:
        state.head["via"] = body["via"]
    state.write("props", body.get("props", {}))
    state.log("started")
    walk = Walk(flow, state)
    walk.enter(flow.document["start"], walk.add(None, None, "open", first=0))
    walk.settle()
    return "started"


def signal(flow: Flow | None, state: State, body: Json) -> str:
    head, name, props = state.head, body["name"], body.get("props", {})
    if head.get("status") in ENDED:
        _check_live(state)
    if flow is None:
        raise Refusal("unknown_flow", "belongs to no flow that a worker has brought")
    if name not in flow.signals:
        raise Refusal("unknown_signal", f"has no wait that takes {name!r}{nearest(name, flow.signals)}")
    if "status" in head and not head.get("damaged"):
        for number, node in state.read("work", {}).items():
            if node["is"] == "waiting" and name in flow.steps[node["step"]].get("signals", ()):
                walk = Walk(flow, state)
                try:
                    walk.deliver(number, name, props)
                except ValueError as error:
                    raise Refusal("too_large", f"cannot take {name!r}: {error}") from None
                walk.settle()
                return "delivered"
    if head.get("undoing"):
        raise Refusal("undoing", "is being undone")
    if flow.document.get("strict"):
        _check_live(state)
        raise Refusal("not_allowed", f"is at {', '.join(head['steps'][:8])}, which does not take {name!r}")
    inbox = [*state.read("inbox", []), [name, props]]
    if len(inbox) > MAX_INBOX or len(encode(inbox)) > MAX_PROPS:
        raise Refusal(
            "inbox_full", f"can keep {MAX_INBOX} early signals, of {MAX_PROPS // 1024} KiB in all, and no more"
        )
    state.write("inbox", inbox)
    if "status" not in head:
        return "kept_for_start"
    state.log("kept", None, name)
    return "kept"


def cancel(flow: Flow | None, state: State, body: Json) -> str:
    """`flow` is None if the run's state is beyond use."""
    _check_live(state)
    if flow is None:
        end(state, "cancelled", "its state was lost, so nothing was undone")
        return "cancelling"
    if state.head.get("undoing"):
        raise Refusal("undoing", "is being undone already; if it is parked, retry it, with skip to give up that undo")
    walk = Walk(flow, state)
    state.log("cancelling", None, body.get("reason"))
    if state.head.pop("damaged", False):
        _send_everything_again(walk)
    walk.nodes[ROOT].update(ends="cancelled", error=body.get("reason") or "cancelled on request")
    walk.halt(ROOT)
    walk.settle()
    return "cancelling"


def retry(flow: Flow | None, state: State, body: Json) -> str:
    _check_live(state)
    if state.head["status"] != "parked":
        raise Refusal("not_parked", f"is {state.head['status']}, and only a parked run can be retried")
    if flow is None:
        end(state, "failed", "its state was lost, so nothing was undone")
        return "resumed"
    walk = Walk(flow, state)
    state.log("resumed")
    if state.head.pop("damaged", False):
        _send_everything_again(walk)
        for number in _in_phase(walk, "waiting"):
            if number in walk.nodes:
                walk.take_from_inbox(number)
    for number in _in_phase(walk, "parked"):
        if (node := walk.nodes.get(number)) is None:
            continue
        error = node.pop("error")
        if not body.get("skip"):
            node["try"] = 1
            walk.set_timer(number, "resting", 0)
        elif "undo" in node:
            undo.strike(walk, number, "skipped")
        else:
            progress.give_up(walk, number, error)
    walk.settle()
    return "resumed"


def check(flow: Flow | None, state: State, body: Json) -> str:
    """Like any message, it parks a damaged run. Its answer shows that the key's earlier events have been handled."""
    return "checked"


def _check_live(state: State) -> None:
    if "status" not in state.head:
        raise Refusal("no_run", "has not started, or is no longer kept")
    if state.head["status"] in ENDED:
        raise Refusal("ended", f"has ended, and is {state.head['status']}")


def _in_phase(walk: Walk, phase: str) -> list[str]:
    return [number for number, node in walk.nodes.items() if node["is"] == phase]


def _send_everything_again(walk: Walk) -> None:
    """After damage any event of the run may be gone. Where one is not, the second to arrive is ignored."""
    walk.read_timers(list(walk.nodes))
    for number, node in walk.nodes.items():
        if node["is"] == "due":
            walk.announce_entry(number)
        elif node["is"] in IN_FLIGHT:
            walk.set_timer(number, "again", 0)
        elif "due" in node:
            walk.set_timer(number, node["is"], max(0, node["due"] - walk.state.now))
