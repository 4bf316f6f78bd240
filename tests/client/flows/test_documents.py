import json
import subprocess
import sys
import time
from datetime import timedelta

import pytest

from tardis_client.flows import App, Flow, FlowError

TOML = """\
name = "order"
on = "order.placed"
key = "order_id"
start = "charge"

[steps.charge]
run = "charge@1"
next = "parcel"

[steps.parcel]
kind = "wait"
timeout = "14d"
signals = { "parcel.delivered" = "end" }
"""


def order(timeout=timedelta(days=14)):
    flow = Flow("order", on="order.placed", key="order_id", start="charge")
    return flow.wait("parcel", signals={"parcel.delivered": None}, timeout=timeout).step(
        "charge", run="charge@1", next="parcel"
    )


def test_python_toml_and_json_give_one_revision_however_the_file_was_saved(tmp_path):
    (tmp_path / "order.toml").write_bytes(b"\xef\xbb\xbf" + TOML.replace("\n", "\r\n").encode())
    (tmp_path / "order.json").write_text(json.dumps(order().document, indent=2), encoding="utf-8-sig")
    assert {Flow.load(tmp_path / name).revision for name in ("order.toml", "order.json")} == {order().revision}
    assert order("15d").revision != order().revision


def task(**members):
    return {"run": "do@1", **members}


def fork(*branches, **members):
    return {"kind": "fork", "branches": list(branches), **members}


JOIN = {"kind": "join"}


@pytest.mark.parametrize(
    ("steps", "problem"),
    [
        ({"a": task(next="thnak"), "thank": task()}, "step 'a': next: there is no step 'thnak'; did you mean 'thank'?"),
        ({"a": task(), "b": task()}, "step 'b': nothing leads to it"),
        ({"a": task(nxet="end")}, "step 'a': a task has no 'nxet'; did you mean 'next'?"),
        ({"a": {"run": "do"}}, "step 'a': run: 'do' is not a function's name and version"),
        ({"a": {}}, "step 'a': a task needs 'run'"),
        ({"a": 3}, "step 'a': it must be a table"),
        ({"a": {"kind": ["x"]}}, "step 'a': its kind is"),
        ({"a": task(timeout="soon")}, "step 'a': timeout: 'soon' is not a duration"),
        ({"a": task(timeout=float("nan"))}, "is not a duration"),
        ({"a": {"kind": "wait"}}, "step 'a': it would wait for ever"),
        ({"a": {"kind": "wait", "signals": {"x": {"y": "end"}}}}, "quote a name that has dots"),
        ({"a": task(next="j"), "j": JOIN}, "step 'j': this join can never fire"),
        ({"a": fork("b", "c", join="j"), "b": task(next="j"), "c": task(), "j": JOIN}, "step 'c': the part of 'a'"),
        ({"a": fork("b", join="j"), "b": task(next="j"), "j": JOIN | {"need": 2}}, "it needs 2 of the branches"),
        ({"a": fork("b", join="b"), "b": task()}, "'b' is a task, not a join"),
        ({"a": fork("a")}, "step 'a': it is in both"),
        ({"a": {"kind": "transaction", "start": "b"}, "b": task(next="a")}, "step 'a': it is in both"),
        ({"a": {"run": "http@1", "props": {"url": "http://{host}/x"}}}, "step 'a': http@1: props.url must begin"),
        ({"a": {"run": "sql@1", "uses": "db", "props": {"query": {"$": "q"}}}}, "props.query must be"),
        ({"a": {"run": "sleep@1", "props": {"duraton": 1}}}, "did you mean 'duration'?"),
        ({"a": task(props={"x": json.loads("[" * 70 + "]" * 70)})}, "nested more than 64 deep"),
        ({f"s{number}": task() for number in range(501)}, "the limit is 500"),
    ],
)
def test_a_fault_names_the_file_the_step_and_the_cause(tmp_path, steps, problem):
    (file := tmp_path / "bad.json").write_text(json.dumps({"name": "bad", "start": "a", "steps": steps}))
    with pytest.raises(FlowError) as caught:
        Flow.load(file)
    assert any(line.startswith(f"{file}: ") and problem in line for line in caught.value.problems), caught.value


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.toml", b"name = \n", "line 1"),
        ("a.json", b'{"steps": {"a": {}, "a": {}}}', "'a' is given twice"),
        ("a.json", b"[" * 100_000, "nested too deeply"),
        ("a.json", b"[]", "a flow is a table"),
        ("a.toml", TOML.encode("utf-16"), "not UTF-8"),
        ("a.yaml", b"", "must be named .toml or .json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_flow_gets_one_clear_line(tmp_path, name, content, problem):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FlowError, match=f"{name}: .*{problem}"):
        Flow.load(tmp_path / name)


def test_an_app_names_what_it_lacks_and_a_flow_in_use_cannot_change():
    app = App("shop")
    app.step("charge@2", undo="refund@1", uses=["bank"])(print)
    flow = app.add(order())
    with pytest.raises(FlowError) as caught:
        app.check()
    assert caught.value.problems == [
        "function 'charge@2': the app has no function 'refund@1'",
        "function 'charge@2': the app has no resource 'bank'",
        f"{__file__}: flow 'order': step 'charge': the app has no function 'charge@1'; did you mean 'charge@2'?",
    ]
    with pytest.raises(FlowError, match="in use already"):
        flow.step("more", run="fail@1")


def test_importing_the_client_does_not_import_flows():
    code = "import sys, tardis_client; print([name for name in sys.modules if 'flows' in name])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.parametrize("timeout", ["1.1h", "0.7d", 59.9999999, "0.25s"])
def test_a_stored_document_has_the_revision_of_its_flow(timeout):
    flow = order(timeout)
    assert Flow.parse(json.loads(json.dumps(flow.document))).revision == flow.revision


def test_a_flow_with_thousands_of_mistakes_is_checked_quickly_and_gets_the_first_hundred():
    steps = {f"s{n:047}": {"run": "a@1", "outcomes": {f"o{k}": f"x{n + k:047}" for k in range(8)}} for n in range(500)}
    began = time.process_time()
    with pytest.raises(FlowError) as raised:
        Flow.parse({"name": "f", "start": min(steps), "steps": steps})
    assert time.process_time() - began < 10
    assert len(raised.value.problems) == 100
    assert raised.value.problems[1].endswith(f"did you mean 's{1:047}'?")
