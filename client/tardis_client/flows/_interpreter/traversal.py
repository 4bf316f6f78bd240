"""Moving along a flow's edges: entering steps, meeting at joins, failing, and ending."""

from collections import deque
from contextlib import suppress

from tardis_client.flows._document.schema import END
from tardis_client.flows._interpreter import maps, undo
from tardis_client.flows._interpreter.activations import FRAMES, ROOT, ActivationTree
from tardis_client.flows._interpreter.state import RunState
from tardis_client.flows._values import Json, brief
from tardis_client.flows.flow import Flow

MOST_STEPS_SHOWN = 48


class Traversal(ActivationTree):
    """Moves a run's activations along the flow's edges, during one message.

    Nothing here calls itself: a step that is entered waits in a queue, and `settle` works that off.
    """

    def __init__(self, flow: Flow, state: RunState) -> None:
        super().__init__(flow, state)
        self._new: deque[str] = deque()

    def enter(self, name: str, parent: str) -> None:
        self._new.append(self.add(name, parent, "new"))

    def leave(self, number: str, target: str | None) -> None:
        """The activation is over, and its path goes on at `target`."""
        parent = self.remove(number)["in"]
        frame = self.nodes[parent]
        if target is None or target == END or frame["is"] == "closing":
            return
        if self.flow.steps[target]["kind"] != "join":
            self.enter(target, parent)
            return
        frame["arrived"] += 1
        if frame["arrived"] == frame["need"]:
            self.halt(parent)

    def fail(self, number: str, error: str) -> None:
        """Take the step's failure edge, or else fail the nearest transaction, which may be the run."""
        step, name = self.step(number), self.nodes[number]["step"]
        if self.is_halted(number):
            self.remove(number)
        elif "on_failure" in step:
            with suppress(ValueError):  # With no room for the error, the edge is still the right way on.
                self.state.merge({"error": error})
            self.leave(number, step["on_failure"])
        else:
            transaction = self.transactions_above(number)[0]
            self.remove(number)
            self.nodes[transaction]["error"] = brief(f"{name}: {error}")
            self.halt(transaction)

    def fault(self, number: str, error: str, what: str = "error") -> None:
        """Note an error in the run's history, and fail the step."""
        self.state.log(what, self.nodes[number]["step"], error := brief(error))
        self.fail(number, error)

    def deliver(self, number: str, signal: str, props: Json) -> None:
        """Give a wait its signal. Raises `ValueError`, and changes nothing, if the properties do not fit."""
        self.state.merge(props)
        self.state.log("signal", self.nodes[number]["step"], signal)
        self.leave(number, self.step(number)["signals"][signal])

    def announce_entry(self, number: str) -> None:
        name = self.nodes[number]["step"]
        self.state.announce(f"{self.step(number)['kind']}.{name}", step=name, node=number)

    def settle(self) -> None:
        """Go as far as is possible without another message."""
        while True:
            if self._new:
                if (number := self._new.popleft()) in self.nodes:
                    self._begin(number)
            elif frame := self.empty_frame():
                self._close(frame)
            else:
                break
        if self.nodes:
            self._summarise()

    def _begin(self, number: str) -> None:
        node, step = self.nodes[number], self.step(number)
        self.state.log("entered", node["step"])
        self.announce_entry(number)
        match step["kind"]:
            case "task" | "map":
                node["is"] = "due"
            case "wait":
                self._begin_wait(number)
            case "fork":
                need = self.flow.steps[step["join"]].get("need", len(step["branches"])) if "join" in step else 0
                node.update({"is": "open", "arrived": 0, "need": need})
                for branch in step["branches"]:
                    self.enter(branch, number)
            case "join":
                self.leave(number, step.get("next"))
            case "transaction":
                node.update({"is": "open", "first": self.state.head.get("undos", 0)})
                self.enter(step["start"], number)

    def _begin_wait(self, number: str) -> None:
        step = self.step(number)
        self.nodes[number]["is"] = "waiting"
        self.state.head["waited"] = True
        if "timeout" in step:
            self.set_timer(number, "waiting", step["timeout"])
        self.take_from_inbox(number)

    def take_from_inbox(self, number: str) -> None:
        signals = self.step(number).get("signals", ())
        for place, (signal, props) in enumerate(self.state.read("inbox", []) if signals else []):
            if signal in signals:
                del self.state.edit("inbox", [])[place]
                try:
                    self.deliver(number, signal, props)
                except ValueError as error:
                    self.fault(number, f"with the signal {signal!r}, {error}")
                return

    def _close(self, number: str) -> None:
        frame, step = self.nodes[number], self.step(number)
        match step["kind"]:
            case "fork":
                if not frame["need"] or self.is_halted(number):
                    self.remove(number)
                elif frame["arrived"] >= frame["need"]:
                    self.enter(step["join"], self.remove(number)["in"])
                else:
                    self.fault(number, f"{frame['arrived']} of {frame['need']} branches reached {step['join']!r}")
                return
            case "map":
                if frame["is"] == "open" and maps.begin_reduce(self, number):
                    return
                maps.clear(self, number)
            case "transaction":
                # Inside another that is being undone, it leaves its steps to that one, which keeps them in order.
                if (
                    frame["is"] == "closing"
                    and not self.is_halted(number, "transaction")
                    and undo.begin_next(self, number)
                ):
                    return
        if number == ROOT:
            del self.nodes[ROOT]
            end(self.state, frame.get("ends", "failed") if frame["is"] == "closing" else "done", frame.get("error"))
        elif "error" in frame:
            self.fault(number, frame["error"])
        else:
            self.state.log("finished" if frame["is"] == "open" else "stopped", frame["step"])
            self.leave(number, step.get("next"))

    def _summarise(self) -> None:
        head, root = self.state.head, self.nodes[ROOT]
        leaves = [node for node in self.nodes.values() if node["is"] not in FRAMES]
        parked = next((node for node in leaves if node["is"] == "parked"), None)
        idle = all(node["is"] in ("waiting", "sleeping") for node in leaves)
        head["steps"] = sorted({node["step"] for node in leaves})[:MOST_STEPS_SHOWN]
        if root["is"] == "closing":
            head["undoing"] = True
        if parked:
            park(self.state, brief(f"{parked['step']}: {parked['error']}"))
            return
        head["status"] = "waiting" if idle else "running"
        head.pop("error", None)
        if "error" in root:
            head["error"] = root["error"]


def park(state: RunState, error: str) -> None:
    if state.head["status"] != "parked":
        state.announce("parked", error=error)
    state.head.update(status="parked", error=error)


def end(state: RunState, status: str, error: str | None) -> None:
    head = state.head
    for member in ("error", "undoing", "damaged"):
        head.pop(member, None)
    head.update(status=status, steps=[], ended=state.now, **({"error": error} if error else {}))
    state.write("work", {})
    state.log(status, None, error)
    state.announce(status, error=error)
