"""What a run is doing now, as a tree of activations.

The root is the run. Forks, transactions and maps are frames, whose phase is `open` or `closing`. A leaf is in one of:

    new       made during this message, and not yet begun
    due       its `entered` event is on the way
    flying    its job is out
    resting   it failed, and a timer will try it again
    again     its job may be lost, and a timer will send it anew
    waiting   for a signal or its timeout
    sleeping  until its timer
    parked    for a person
"""

from collections.abc import Iterator

from tardis_client.flows._interpreter.messages import Job, SendToRun, WithdrawTimer
from tardis_client.flows._interpreter.state import RunState
from tardis_client.flows._values import Json
from tardis_client.flows.flow import Flow

ROOT = "0"
FRAMES = ("open", "closing")
IN_FLIGHT = ("flying", "again")
DEFAULT_TIMEOUT = 600


class ActivationTree:
    """The steps that a run is in, with their timers and jobs. An activation is one visit to one step.

    An activation's number is never used twice in a run, which is how stale timers and results are known.
    """

    def __init__(self, flow: Flow, state: RunState) -> None:
        self.flow = flow
        self.state = state
        self.nodes: dict[str, Json] = state.edit("work", {})
        self._timers: dict[str, SendToRun] = {}  # set during this message, and so without a seq

    def add(self, step: str | None, parent: str | None, phase: str, **more: object) -> str:
        number = str(self.state.head["next"])
        self.state.head["next"] += 1
        self.nodes[number] = {"step": step, "in": parent, "is": phase, **more}
        return number

    def remove(self, number: str) -> Json:
        self.clear_timer(number)
        return self.nodes.pop(number)

    def step(self, number: str) -> Json:
        return {"kind": "transaction"} if number == ROOT else self.flow.steps[self.nodes[number]["step"]]

    def above(self, number: str) -> Iterator[str]:
        while (number := self.nodes[number]["in"]) is not None:
            yield number

    def transactions_above(self, number: str) -> list[str]:
        return [frame for frame in self.above(number) if self.step(frame)["kind"] == "transaction"]

    def is_halted(self, number: str, by: str | None = None) -> bool:
        """Whether a frame above it, of the kind `by` if that is given, is closing."""
        closing = (frame for frame in self.above(number) if self.nodes[frame]["is"] == "closing")
        return any(by is None or self.step(frame)["kind"] == by for frame in closing)

    def has_lost_race(self, number: str) -> bool:
        """Whether it is in a branch that was called off because the join had enough others.

        Everything below a closing frame is closing too, so only the outermost says why.
        """
        closing = [frame for frame in self.above(number) if self.nodes[frame]["is"] == "closing"]
        return bool(closing) and self.step(closing[-1])["kind"] == "fork"

    def empty_frame(self) -> str | None:
        parents = {node["in"] for node in self.nodes.values()}
        return next((n for n, node in self.nodes.items() if node["is"] in FRAMES and n not in parents), None)

    def halt(self, frame: str) -> None:
        """Call off everything below the frame, except jobs in flight. It is empty once those have settled."""
        below = [number for number in self.nodes if frame in self.above(number)]
        self.read_timers(below)
        self.nodes[frame]["is"] = "closing"
        for number in below:
            node = self.nodes[number]
            if node["is"] in FRAMES:
                node["is"] = "closing"
            elif node["is"] not in IN_FLIGHT:
                if node.get("doubt") and "undo" not in node:
                    self.leave_in_doubt(number)
                elif "index" not in node and node["is"] != "new":
                    self.state.log("stopped", node["step"])
                self.remove(number)

    def leave_in_doubt(self, number: str, error: str | None = None) -> None:
        """Note that a step is given up, although its effect may have happened."""
        node = self.nodes[number]
        self.state.log("in_doubt", node["step"], error or (f"item {node['index']}" if "index" in node else None))
        self.state.name_step("in_doubt", node["step"])

    def read_timers(self, numbers: list[str]) -> None:
        """Ask for the seqs of these activations' timers together, so that they cost one round trip."""
        self.state.need(f"timer.{n}" for n in numbers if "due" in self.nodes[n] and n not in self._timers)

    def set_timer(self, number: str, phase: str, delay: float) -> None:
        self.clear_timer(number)
        node = self.nodes[number]
        node.update({"is": phase, "due": round(self.state.now + delay, 3)})
        self._timers[number] = SendToRun("timer", self.address(number) | {"due": node["due"]}, delay, f"timer.{number}")
        self.state.issue(self._timers[number])

    def clear_timer(self, number: str, *, fired: bool = False) -> None:
        if self.nodes[number].pop("due", None) is None:
            return
        if number in self._timers:
            self.state.retract(self._timers.pop(number))
        elif not fired and (seq := self.state.find(f"timer.{number}")) is not None:
            self.state.issue(WithdrawTimer(seq))
        self.state.delete(f"timer.{number}")

    def address(self, number: str) -> Json:
        """The members by which a timer or a result finds its way back to this try of this activation."""
        node = self.nodes[number]
        return {"run": self.state.head["id"], "node": number, "step": node["step"], "try": node.get("try", 1)}

    def effect_id(self, number: str) -> str:
        return f"{self.state.head['id']}-{number}"

    def call(self, number: str, function: str, inputs: Json) -> None:
        node, step = self.nodes[number], self.step(number)
        if node.get("doubt") or node["is"] == "again":
            inputs = inputs | {"repeat": True}
        if not self.state.head.get("waited"):  # A run that has waited is in no loop that feeds itself.
            inputs = inputs | {"via": self.state.head.get("via", [])}
        node["is"] = "flying"
        body = self.address(number) | {"flow": self.flow.name, "key": self.state.head["key"]}
        body |= {"effect": self.effect_id(number), "timeout": step.get("timeout", DEFAULT_TIMEOUT), **inputs}
        for name, value in (
            ("base", self.flow.document.get("props")),
            ("own", step.get("props")),
            ("uses", step.get("uses")),
        ):
            if value:
                body[name] = value
        alone = step["kind"] == "task" and "undo" not in node
        alone = alone and all(other is node or other["is"] == "open" for other in self.nodes.values())
        self.state.issue(Job(function, body, alone))
