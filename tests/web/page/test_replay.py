"""The page works out a run's edges from its history. Random runs show that it agrees with the interpreter."""

import itertools
import json
import random

import pytest

from tardis_client.flows import Flow
from tardis_client.flows._interpreter.activations import FRAMES
from tardis_client.flows._interpreter.traversal import Traversal
from tests.client.flows.rig import Rig

pytestmark = pytest.mark.asyncio(loop_scope="module")

RUNS = 2500
RESULTS = [{}] * 8 + [
    {"undo": "u@1"},
    {"undo": "u@1"},
    {"error": "no"},
    {"error": "no", "final": True},
    {"error": "gone", "lost": True},
    {"fault": "odd", "undo": "u@1"},
]
REPLAY = """async (runs) => {
    const {replay} = await import("./page/flows/replay.js");
    return JSON.parse(runs).map(([history, active, document]) => [...replay(history, document, active).taken]);
}"""


def random_flow(chance):
    steps, names = {}, (f"s{n}" for n in itertools.count())

    def path(then, depth):
        for _ in range(chance.randint(1, 2)):
            kind = chance.choice(["task", "task", "wait", "map", *["fork", "transaction"] * (depth < 2)])
            name, step = next(names), {"kind": kind, "next": then}
            if kind == "wait":
                step = {
                    "kind": kind,
                    "signals": {"go": then},
                    "timeout": 5,
                    **chance.choice([{}, {"on_timeout": then}]),
                }
            elif kind == "fork":
                steps[join := next(names)] = {"kind": "join", "next": then, **chance.choice([{}, {"need": 1}])}
                step = {"kind": kind, "join": join, "branches": [path(join, depth + 1) for _ in range(2)]}
            elif kind == "transaction":
                step["start"] = path("end", depth + 1)
            else:
                step |= {"run": "f@1", "max_attempts": 2} | ({"over": "n"} if kind == "map" else {})
            if kind not in ("wait", "fork") and chance.random() < 0.4:
                steps[other := next(names)] = {"run": "f@1", "next": then}
                step["on_failure"] = chance.choice([other, then])
                if step["on_failure"] == then:
                    del steps[other]
            steps[name], then = step, name
        return then

    start = path("end", 0)
    return Flow.parse({"name": "f", "start": start, "steps": steps, "props": {"n": 3}})


def random_run(flow, chance):
    """Its history, and the steps that are under way."""
    (rig := Rig(flow)).start()
    for _ in range(chance.randint(5, 80)):
        roll = chance.random()
        if roll < 0.02:
            rig.ask("cancel")
        elif rig.status == "parked" and roll < 0.5:
            rig.ask("retry", skip=chance.random() < 0.5)
        elif roll < 0.15:
            rig.ask("signal", name="go")
        elif rig.pending:
            rig.deliver(chance.choice(list(rig.pending)), lambda job: chance.choice(RESULTS))
    pages = [json.loads(text) for name, text in rig.fields.items() if name.startswith("history.")]
    entries = sorted(entry for page in [*pages, rig.head["history"]] for entry in page)
    nodes = (rig.head.get("work") or json.loads(rig.fields.get("work", "{}"))).values()
    active = [node["step"] for node in nodes if node["is"] not in FRAMES and "undo" not in node]
    history = [dict(zip(("number", "at", "what", "step", "detail"), entry, strict=True)) for entry in entries]
    return history, active


@pytest.fixture
def taken(monkeypatch):
    """The edges that the interpreter follows, named as the page names its arrows."""
    edges, leave, begin, arriving = set(), Traversal.leave, Traversal._begin, {}

    def leaving(self, number, target):
        name, parent = self.nodes[number]["step"], self.nodes[number]["in"]
        source = f"(end of {name})" if self.step(number)["kind"] == "transaction" else name
        if self.nodes[parent]["is"] != "closing":
            if target in (None, "end"):
                around = self.nodes[parent]["step"]
                edges.add(f"{source} {f'(end of {around})' if around else f'(after {name})'}")
            elif self.flow.steps[target]["kind"] == "join":
                edges.add(f"{source} {target}")
            else:
                arriving[target] = source
        leave(self, number, target)

    def beginning(self, number):
        name, around = self.nodes[number]["step"], self.nodes[self.nodes[number]["in"]]["step"]
        holder = self.flow.steps[around] if around else {"start": self.flow.document["start"]}
        if name in holder.get("branches", [holder.get("start")]):
            edges.add(f"{around or '(start)'} {name}")
        elif self.step(number)["kind"] != "join":
            edges.add(f"{arriving[name]} {name}")
        begin(self, number)

    monkeypatch.setattr(Traversal, "leave", leaving)
    monkeypatch.setattr(Traversal, "_begin", beginning)
    return edges


async def test_the_lit_edges_are_those_that_the_interpreter_took(router, open_page, taken):
    runs, expected = [], []
    for seed in range(RUNS):
        flow = random_flow(chance := random.Random(seed))
        taken.clear()
        runs.append([*random_run(flow, chance), flow.document])
        expected.append(set(taken))
    page = await open_page(router.url)
    lit = await page.evaluate(REPLAY, json.dumps(runs))
    assert {seed: set(edges) ^ expected[seed] for seed, edges in enumerate(lit) if set(edges) != expected[seed]} == {}
