"""What a preview says, against what the request then does, on random graphs in random states."""

import random
import re
from collections import Counter

from tardis_client.flows import Flow
from tardis_client.flows._interpreter.messages import RunMessage
from tardis_client.flows._interpreter.preview import preview
from tardis_client.flows._interpreter.state import ENDED, FieldsNeeded
from tests.client.flows.rig import Rig
from tests.client.flows.test_interpreter import random_flow

FAILS = {"error": "no", "final": True}


def preview_of(rig, kind, body):
    known = {}
    while True:
        try:
            return preview(rig.flow.name, rig.flow, rig.text, known, RunMessage(kind, "k", body, rig.now + 1))
        except FieldsNeeded as needed:
            known |= {name: rig.fields.get(name) for name in needed.names}


def under_way(chance):
    """A run in which some steps have failed, and some were lost."""
    rig = Rig(random_flow(chance, plain=False))
    rig.start(items=list(range(chance.randint(0, 4))))
    results = [FAILS, {"error": "gone", "lost": True}, *[{}] * 10]
    for _ in range(chance.randint(0, 30)):
        if rig.pending:
            rig.deliver(chance.choice(list(rig.pending)), lambda job: chance.choice(results))
    return rig


def undone_to_the_end(rig):
    jobs = []
    rig.drain(lambda job: jobs.append(job) or {})
    return [job["step"] for job in jobs if "undoes" in job]


def test_a_request_gets_the_code_the_undos_and_the_ending_that_its_preview_gave():
    codes = Counter()
    for seed in range(300):
        rig = under_way(chance := random.Random(seed))
        if rig.status in ENDED:
            continue
        others = [("retry", {}), ("retry", {"skip": True})] if rig.status == "parked" else [("signal", {"name": "a"})]
        kind, body = chance.choice([("cancel", {}), *others])
        said = preview_of(rig, kind, body)
        running = {job["step"] for what, job in rig.pending.values() if what == "job" and "undoes" not in job}
        assert rig.ask(kind, **body | ({"at": said.at} if said.at else {})) == said.code, seed
        codes[said.code] += 1
        undone = undone_to_the_end(rig)
        listed = re.findall(r"'(\w+)' by undo@1", said.message)
        assert said.message and (set(listed) <= set(undone) or rig.status == "parked"), seed
        if ending := re.search(r"ends as (\w+)", said.message):
            assert rig.status == ending[1], seed
            if "earlier ones" not in said.message and "again" not in said.message:
                assert set(undone) <= {*listed, *running}, seed
                assert running or listed == list(dict.fromkeys(undone)), seed
    assert {"cancelling", "resumed", "delivered", "kept"} <= codes.keys()


def test_retrying_an_undo_in_a_transaction_says_that_the_rest_of_the_run_is_undone_next():
    flow = Flow("f", start="charge").step("charge", run="do@1", undo="undo@1", next="trip")
    flow.transaction("trip", start="book").step("book", run="do@1", undo="undo@1", next="pay").step("pay", run="do@1")
    rig = Rig(flow)
    rig.start()
    rig.drain(lambda job: FAILS if job["step"] == "pay" or "undoes" in job else {})
    for body in ({}, {"skip": True}):
        said = preview_of(rig, "retry", body).message
        assert (
            "'charge' by undo@1" in said or "'trip' fails in turn, and the finished steps around it are undone" in said
        )
    rig.ask("retry")
    assert undone_to_the_end(rig) == ["book", "charge"]
