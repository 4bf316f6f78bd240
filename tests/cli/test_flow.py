import json
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from tardis.cli.main import main
from tests.harness import TARDIS, environment, wait_for

ORDER = Path(__file__).parents[2] / "examples/flows/order.toml"
APP = """
from tardis_client import Reject
from tardis_client.flows import App, Flow

app = App("shop")

@app.step("do@1", undo="jam@1")
async def do(ctx):
    return {"did": True}

@app.step("jam@1")
async def jam(ctx):
    raise Reject("jammed")

order = Flow("order", key="id", start="do").step("do", run="do@1", next="rest")
app.add(order.wait("rest", signals={"go": "end"}))
app.add(Flow("doomed", start="fail").step("fail", run="fail@1"))
"""


def invoke(*arguments, **options):
    """In this process, as a new one for each call would take most of the time."""
    return CliRunner().invoke(main, ["flow", *map(str, arguments)], catch_exceptions=False, **options)


@pytest.fixture(scope="module")
def flow(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    (folder / "shop.py").write_text(APP)
    worker = subprocess.Popen([*TARDIS, "worker", "shop:app"], cwd=folder, env=environment(TARDIS_URL=shared.url))

    def run(*arguments, **options):
        return invoke(*arguments, env={"TARDIS_URL": shared.url}, **options)

    try:
        wait_for(lambda: run("list", "shop").exit_code == 0)
        yield run
    finally:
        worker.kill()
        worker.wait()


@pytest.fixture(autouse=True)
def logging_left_alone(monkeypatch):
    monkeypatch.setattr("tardis.cli.commands.flow.common.start_client_logging", lambda: None)


def lines(done):
    assert done.exit_code == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def reaches(flow, key, status):
    wait_for(lambda: lines(flow("show", "shop", "order", key, "--json"))[0]["status"] == status)


def test_a_run_is_started_listed_signalled_shown_and_exported(flow):
    assert flow("start", "shop", "order", '{"id": 1}').stdout == "1\n"
    reaches(flow, 1, "waiting")
    assert ("1", ["rest"]) in [(run["key"], run["steps"]) for run in lines(flow("list", "shop", "order", "--json"))]
    assert "1" not in [run["key"] for run in lines(flow("export", "shop"))]

    assert flow("signal", "shop", "order", 1, "go", "-", input='{"by": "é"}').stdout == "The signal ended a wait.\n"
    assert flow("show", "shop", "order", 1).stdout.startswith("order 1: done\n")
    [run] = [run for run in lines(flow("export", "shop", "order")) if run["key"] == "1"]
    assert run["props"] == {"id": 1, "did": True, "by": "é"}
    assert run["history"][-1]["what"] == "done"
    assert {row["flow"]: row["runs"]["done"] for row in lines(flow("list", "--json"))} == {"doomed": 0, "order": 1}


def test_a_cancelled_run_whose_undo_fails_is_parked_until_that_is_skipped(flow):
    flow("start", "shop", "order", "--key", 2)
    reaches(flow, 2, "waiting")
    assert flow("retry", "shop", "order", 2).exit_code == 1
    assert lines(flow("cancel", "shop", "order", 2, "--reason", "a mistake", "--json"))[0]["code"] == "cancelling"
    reaches(flow, 2, "parked")
    assert "jammed" in flow("list", "shop", "--status", "parked").stdout
    assert flow("retry", "shop", "order", 2, "--skip").exit_code == 0
    reaches(flow, 2, "cancelled")
    assert "a mistake" in flow("show", "shop", "order", 2).stdout


def test_waiting_for_a_run_that_fails_is_a_failure_and_a_list_says_when_it_is_cut_short(flow):
    for _ in range(2):
        done = flow("start", "shop", "doomed", "--wait", "--json")
        assert (done.exit_code, json.loads(done.stdout)["status"]) == (1, "failed")
    listed = flow("list", "shop", "doomed", "--limit", 1, "--json")
    assert len(lines(listed)) == 1
    assert "--limit" in listed.stderr


def test_properties_are_shown_as_text_and_exactly(flow):
    props = {"id": "[red]3", "note": "\x1b[2J\x9b[bold]", "large": 2**70}
    assert flow("start", "shop", "order", json.dumps(props)).exit_code == 0
    shown = flow("show", "shop", "order", "[red]3").stdout
    assert "order [red]3" in shown
    assert "\\u001b[2J\\x9b[bold]" in shown
    assert lines(flow("show", "shop", "order", "[red]3", "--json"))[0]["props"].items() >= props.items()


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["cancel", "shpo", "order", "1"], "no worker of an app 'shpo'"),
        (["signal", "shop", "ordr", "1", "go"], "did you mean 'order'?"),
        (["signal", "shop", "order", "9", "og"], "'og'"),
        (["show", "shop", "order", "404"], "has no run '404'"),
        (["start", "shop", "order"], "named by the property 'id'"),
        (["start", "shop", "order", "{id: 1}"], "not JSON"),
        (["start", "shop", "order", "[1]"], "JSON object"),
        (["list", "a.b"], "'a.b'"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(flow, arguments, says):
    done = flow(*arguments)
    assert (done.exit_code != 0, done.stdout, done.stderr.count("\n")) == (True, "", 1)
    assert says in done.stderr


def test_check_goes_through_every_file_and_names_the_step_and_the_cause(tmp_path):
    bad, saved = tmp_path / "bad.toml", tmp_path / "windows.toml"
    bad.write_text(ORDER.read_text().replace('next = "parcel"', 'nxet = "parcel"'))
    saved.write_text(ORDER.read_text(), encoding="utf-8-sig", newline="\r\n")
    done = invoke("check", bad, ORDER)
    assert done.exit_code == 1
    assert done.stderr == f"{bad}: step 'charge': a task has no 'nxet'; did you mean 'next'?\n"
    assert "order is sound" in done.stdout
    clean, windows = lines(invoke("check", ORDER, saved, "--json"))
    assert clean["flows"] == windows["flows"] != []


def test_check_finds_what_an_app_lacks_and_a_flow_that_stops_its_import(tmp_path):
    (tmp_path / "good.py").write_text(APP)
    (tmp_path / "lacks.py").write_text(APP.replace('run="do@1"', 'run="do@2"'))
    (tmp_path / "astray.py").write_text(APP.replace('next="rest"', 'next="rst"'))
    command = [*TARDIS, "flow", "check", "--json", "good:app", "lacks:app", "astray:app", "good:order", "good.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    good, lacks, astray, other, file = ("\n".join(json.loads(line)["problems"]) for line in done.stdout.splitlines())
    assert good == ""
    assert "lacks.py: flow 'order': step 'do': the app has no function 'do@2'" in lacks
    assert "astray.py: flow 'order': step 'do'" in astray
    assert "try good:app" in other
    assert "good:app" in file


def test_a_request_says_what_it_will_do_and_with_an_id_counts_once(flow):
    flow("start", "shop", "order", '{"id": "said"}')
    reaches(flow, "said", "waiting")
    assert "'do' by jam@1" in flow("cancel", "shop", "order", "said", "--dry-run").stdout
    assert "now       rest: waiting for go" in flow("show", "shop", "order", "said").stdout
    first, again = (flow("signal", "shop", "order", "said", "go", "--id", "once") for _ in range(2))
    assert "ends the wait at 'rest'. The run then ends as done." in first.stderr
    assert first.stdout == again.stdout == "The signal ended a wait.\n"
    assert flow("retry", "shop", "order", "said").exit_code == 1
    assert "retry: refused: order:said has ended" in flow("show", "shop", "order", "said").stdout


def test_a_file_is_deployed_changed_downloaded_and_stopped(router, spawn, tmp_path):
    def flow(*arguments):
        return invoke(*arguments, env={"TARDIS_URL": router.url})

    (tmp_path / "shop.py").write_text(APP)
    spawn([*TARDIS, "worker", "shop:app"], {"TARDIS_URL": router.url})
    wait_for(lambda: "order" in flow("list").stdout)
    file, text = tmp_path / "f.toml", 'name = "f"\nstart = "a"\n[steps.a]\nrun = "{}"\n'
    file.write_text(text.format("do@2"))
    assert "f.toml: step 'a': no running worker has the function 'do@2'" in flow("deploy", file).stderr
    file.write_text(text.format("do@1"))
    [first] = lines(flow("deploy", file, "--json"))
    file.write_text(text.format("fail@1"))
    asked = flow("deploy", file)
    assert asked.exit_code == 1 and """Changes run of 'a' from "do@1" to "fail@1".""" in asked.stderr
    assert flow("deploy", file, "--yes").exit_code == 0 and flow("start", "shop", "f", "--wait").exit_code == 1
    file.write_text(flow("download", "shop", "f", "--revision", first["revision"]).stdout)
    assert first["revision"] in flow("deploy", file, "--yes").stdout
    assert flow("stop", "shop", "f").exit_code == 0 and "f (drawn) (stopped)" in flow("list", "shop").stdout
    assert "the flow is stopped" in flow("start", "shop", "f").stderr
    assert "comes from code" in flow("stop", "shop", "order").stderr
