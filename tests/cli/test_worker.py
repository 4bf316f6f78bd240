import signal
import sys

import pytest

from tests.harness import wait_for

# -P keeps the working directory off the import path, as it is for the installed `tardis` script.
WORKER = [sys.executable, "-P", "-m", "tardis", "worker"]

GATED = """
import asyncio, os
from tardis_client import Client

client = Client("gated", concurrency=2)
queued = []

@client.on("job")
async def work(event):
    print("began", event.payload, flush=True)
    while not os.path.exists("gate"):
        await asyncio.sleep(0.01)
    queued.extend(asyncio.create_task(client.publish("result", event.payload)) for _ in range(500))
"""

BLOCKING = """
import logging, time
from tardis_client import Client

logging.basicConfig(level="INFO", format="mine: %(message)s")
client = Client("blocking")

@client.on("block")
async def work(event):
    print("began", flush=True)
    time.sleep(600)
"""


def test_on_sigterm_handlers_finish_publishes_go_out_and_the_rest_moves_on(shared, spawn, tmp_path):
    (tmp_path / "jobs.py").write_text(GATED)
    shared.pull("results", "result")
    shared.call("/v1/events", [{"type": "job", "payload": str(n)} for n in range(10)])
    worker = spawn([*WORKER, "jobs:client", "--url", shared.url])
    wait_for(lambda: worker.stdout.count("began") == 2)
    worker.send(signal.SIGTERM)
    wait_for(lambda: "stopping" in worker.stderr)

    rest = shared.pull("gated", "job", max=10, wait=20)
    assert [(event["payload"], event["attempt"]) for event in rest] == [(str(n), 1) for n in range(2, 10)]
    assert worker.popen.poll() is None

    (tmp_path / "gate").touch()
    assert worker.popen.wait(30) == 0
    assert worker.stdout == "began 0\nbegan 1\n"
    counts = shared.counts("gated")
    assert (counts["acked"], counts["failed"], counts["nodes"]) == (2, 0, 1)
    assert shared.counts("results")["pending"] == 1000


def test_a_second_signal_stops_a_worker_whose_loop_is_blocked(shared, spawn, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/jobs.py").write_text(BLOCKING)
    shared.publish("block")
    worker = spawn([*WORKER, "app.jobs:client"], {"TARDIS_URL": shared.url})
    wait_for(lambda: worker.stdout)
    wait_for(lambda: worker.send(signal.SIGINT) or worker.popen.poll())
    assert worker.popen.returncode == 130
    assert shared.counts("blocking")["pending"] == 1
    assert worker.stderr == "mine: running a node of 'blocking', with up to 16 handlers at once\n"


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("jobs", "is not MODULE:CLIENT"),
        ("nothing.here:client", "no module 'nothing.here'"),
        ("jobs.py:client", "leave out the .py"),
        ("jobs:clinet", "does not exist; try jobs:client"),
        ("jobs:queued", "is a list, not a Client"),
    ],
)
def test_a_wrong_target_gives_one_line(shared, one_line, target, words):
    (shared.folder / "jobs.py").write_text(GATED)
    assert words in one_line(shared.cli("worker", target))


@pytest.mark.parametrize("line", ["import broken_dependency", "import tardis_client; tardis_client.Client('a/b')"])
def test_an_error_inside_the_module_gives_its_traceback(shared, line):
    (shared.folder / "broken.py").write_text(line)
    done = shared.cli("worker", "broken:client")
    assert done.returncode == 1
    assert done.stderr.startswith("Traceback")
    assert 'broken.py", line 1' in done.stderr.splitlines()[1]


def test_a_worker_that_cannot_ever_connect_fails(shared):
    (shared.folder / "jobs.py").write_text(GATED)
    done = shared.cli("worker", "jobs:client", "--url", f"{shared.url}/elsewhere")
    assert done.returncode == 1
    assert done.stderr.count("is not a Tardis router") == 1
    assert "Traceback" not in done.stderr
