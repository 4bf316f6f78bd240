"""Saying what a request would do to a run, by having the interpreter do it and storing nothing."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tardis_client.flows._interpreter import progress, requests
from tardis_client.flows._interpreter.activations import IN_FLIGHT, ROOT
from tardis_client.flows._interpreter.advance import advance
from tardis_client.flows._interpreter.messages import RunMessage
from tardis_client.flows._interpreter.state import RunState
from tardis_client.flows._values import decode
from tardis_client.flows.flow import Flow

MOST_UNDOS_READ = 1000
MOST_LISTED = 12
_ASK = "preview"

_SENTENCES = {
    "signal": "The signal ends the wait at {step}.",
    "kept": "No wait takes this signal now, so the run keeps it for the next one that does.",
    "passed": "{step} is skipped, and gives no result. If it has had its effect, that stays and is never undone.",
    "skipped": "The undo {detail} is given up, so the effect of {step} stays for you to put right.",
    "stopped": "{step} is called off.",
    "in_doubt": "{step} is called off. It may have had its effect, and is not undone.",
    "entered": "The run goes on to {step}.",
    "error": "{step} fails: {detail}.",
    "done": "The run then ends as done.",
    "failed": "The run then ends as failed: {detail}.",
    "cancelled": "The run then ends as cancelled, with nothing more to undo.",
}


class Preview(NamedTuple):
    """What a request would do to a run now, or why it would be refused."""

    ok: bool
    code: str
    message: str
    at: str | None
    """Pass it with the request, and that is refused if the run has moved on."""


def preview(
    name: str, flow: Flow | None, head: str | None, fields: Mapping[str, str | None], message: RunMessage
) -> Preview:
    """Takes what `advance` takes, and like it raises `FieldsNeeded`."""
    before = RunState(head, fields, message.at)
    change = advance(name, flow, head, fields, message._replace(body=message.body | {"ask": _ASK}))
    answer = decode(change.fields[f"answer.{_ASK}"] or "")
    if not answer["ok"]:
        return Preview(False, answer["code"], f"The run {answer['message']}.", None)
    if answer["code"] == "kept_for_start":
        return Preview(
            True, answer["code"], "There is no such run yet, so the signal is kept in case one starts.", None
        )
    after = RunState(change.head, {**fields, **change.fields}, message.at)
    pages = [decode(text) for field, text in change.fields.items() if text and field.startswith("history.")]
    entries = [each for page in (*pages, after.head["history"]) for each in page]
    new = sorted(each[:1] + each[2:] for each in entries if each[0] >= before.head.get("entries", 0))
    said = dict.fromkeys(_sentence(what, step, detail) for _, what, step, detail in new if what in _SENTENCES)
    sentences = [*_retried(before, message), *said, *_undoing(after, any(each[1] == "undoing" for each in new))]
    sentences += _after_transactions(flow, after) if flow and message.kind == "retry" else ()
    if len(sentences) > MOST_LISTED:
        sentences[MOST_LISTED - 3 : -2] = [f"{len(sentences) - MOST_LISTED + 1} more steps are entered or called off."]
    return Preview(True, answer["code"], " ".join(sentences), _place(flow, before, message))


def _sentence(what: str, step: str | None, detail: str | None) -> str:
    item = f" ({detail})" if detail and what in ("passed", "in_doubt") else ""
    return _SENTENCES[what].format(step=f"{step!r}{item}", detail=detail)


def _place(flow: Flow | None, state: RunState, message: RunMessage) -> str | None:
    if message.kind == "retry":
        return requests.parking(state.head)
    wait = (
        flow
        and message.kind == "signal"
        and requests.wait_for(flow, state, message.body["name"], message.body.get("at"))
    )
    return f"{state.head['id']}-{wait}" if wait else state.head.get("id")


def _retried(state: RunState, message: RunMessage) -> Iterator[str]:
    if message.kind != "retry":
        return
    if state.head.get("damaged"):
        yield "The run goes on from where it is, and the steps that were running are run again."
    for node in () if message.body.get("skip") else state.read("work", {}).values():
        if node["is"] == "parked":
            yield f"The run tries {progress.whose(node).replace(': ', ' of ')}{node['step']!r} again."


def _after_transactions(flow: Flow, state: RunState) -> Iterator[str]:
    """Where the run goes from the failed transactions that are being undone."""
    for node in () if state.head.get("undoing") else state.read("work", {}).values():
        step = flow.steps.get(node["step"], {})
        if node["is"] == "closing" and "error" in node and step.get("kind") == "transaction":
            in_turn = "fails in turn, and the finished steps around it are undone too"
            way = f"leads on to {step['on_failure']!r}" if "on_failure" in step else in_turn
            yield f"Once it is undone, the transaction {node['step']!r} {way}."


def _undoing(state: RunState, has_begun: bool) -> Iterator[str]:
    """What is left to undo, once the request has been taken."""
    work = state.read("work", {})
    closing = {number for number, node in work.items() if node["is"] == "closing"}
    if not (has_begun or state.head.get("undoing")):
        return
    if running := {repr(node["step"]) for node in work.values() if node["is"] in IN_FLIGHT and "undo" not in node}:
        yield f"What is running at {', '.join(sorted(running))} finishes first, and is undone too if it has an undo."
    total = state.head.get("undos", 0)
    names = [f"undo.{place}" for place in reversed(range(total)[-MOST_UNDOS_READ:])]
    state.need(names)
    left = [entry for entry in map(state.find, names) if entry and not closing.isdisjoint(entry["in"])]
    counts = Counter((entry["step"], entry["function"]) for entry in left)
    listed = [f"{step!r} by {function}{f' ({n:,} times)' * (n > 1)}" for (step, function), n in counts.items()]
    more = ", and earlier ones" * (len(listed) > MOST_LISTED or total > MOST_UNDOS_READ)
    if listed:
        yield f"These are undone, in this order: {', '.join(listed[:MOST_LISTED])}{more}."
    if state.head.get("undoing"):
        ends = work[ROOT].get("ends", "failed")
        yield f"Finished steps that have no undo stay done, and the run ends as {ends}."
