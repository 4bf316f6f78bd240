"""`tardis worker` with `--processes` and `--reload`, and with targets other than a `Client`."""

import os
import re
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.harness import wait_for

JOBS = """
import os, time
from tardis_client import SyncClient

client = SyncClient(os.environ["NAME"], concurrency=1)
os.write(1, f"loaded {os.getpid()} one\\n".encode())

@client.on(os.environ["NAME"])
def work(event):
    os.write(1, b"began\\n")
    while not os.path.exists("gate"):
        time.sleep(0.01)
"""

APP = """
import asyncio, os

class App:
    async def run(self):
        print("running", flush=True)
        if not os.path.exists("finish"):
            await asyncio.Event().wait()

    async def close(self):
        print("closed", flush=True)

app = App()
"""


def pids(worker):
    return [int(pid) for pid in re.findall(r"loaded (\d+)", worker.stdout)]


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


@pytest.fixture
def start(shared, tardis, tmp_path, name):
    """Starts a worker in a process group of its own, which is killed afterwards."""
    workers = []

    def start(*options, source=JOBS, target="jobs:client"):
        (tmp_path / "jobs.py").write_text(source)
        workers.append(tardis(shared, "worker", target, *options, env={"NAME": name}, start_new_session=True))
        return workers[-1]

    yield start
    for worker in workers:
        with suppress(ProcessLookupError):
            os.killpg(worker.popen.pid, signal.SIGKILL)


@pytest.fixture
def busy(start, shared, name):
    """Two processes, each in the middle of a handler."""
    shared.call("/v1/events", [{"type": name, "payload": ""}] * 2)
    worker = start("--processes", "2")
    wait_for(lambda: worker.stdout.count("began") == 2)
    return worker


@pytest.mark.parametrize(
    ("send", "number", "status"),
    [(os.kill, signal.SIGTERM, 0), (os.killpg, signal.SIGINT, 0), (os.kill, signal.SIGKILL, -9)],
    ids=["SIGTERM", "Ctrl-C", "killed"],
)
def test_however_the_parent_ends_handlers_finish_and_no_child_stays(busy, shared, name, tmp_path, send, number, status):
    send(busy.popen.pid, number)
    wait_for(lambda: busy.stderr.count("stopping") == 2)
    (tmp_path / "gate").touch()
    assert busy.popen.wait(30) == status
    wait_for(lambda: not any(map(is_alive, pids(busy))))
    assert (shared.counts(name)["acked"], len(pids(busy))) == (2, 2)
    assert "Traceback" not in busy.stderr


def test_a_second_signal_kills_the_children(busy):
    busy.send(signal.SIGTERM)
    wait_for(lambda: busy.stderr.count("stopping") == 2)
    assert busy.stop(signal.SIGTERM) == 143
    wait_for(lambda: not any(map(is_alive, pids(busy))), timeout=15)


def test_a_crashed_process_is_replaced_after_a_growing_wait_and_a_crash_while_stopping_is_status_1(start, shared, name):
    worker = start("--processes", "1")
    for count, number in [(1, signal.SIGKILL), (2, signal.SIGTERM)]:
        wait_for(lambda: worker.stderr.count("running a node") == count)  # noqa: B023
        os.kill(pids(worker)[-1], number)
    shared.publish(name)
    wait_for(lambda: "began" in worker.stdout)
    assert re.findall(r"another in (\S+) s", worker.stderr) == ["0.5", "1"]
    said = worker.stderr.count("stopping")
    worker.send(signal.SIGTERM)
    wait_for(lambda: worker.stderr.count("stopping") > said)
    os.kill(pids(worker)[-1], signal.SIGKILL)
    assert worker.popen.wait(30) == 1


def test_what_a_restart_cannot_mend_ends_the_command(start, shared):
    broken = start("--processes", "3", source="def oops(:")
    assert broken.popen.wait(30) == 1
    assert broken.stderr.count("SyntaxError") == 1
    lost = start("--processes", "2", "--url", f"{shared.url}/elsewhere")
    assert lost.popen.wait(30) == 1
    assert "is not a Tardis router" in lost.stderr


def test_reload_runs_each_saved_version_and_waits_out_a_syntax_error(start, tmp_path):
    worker = start("--reload")
    wait_for(lambda: "running a node" in worker.stderr)
    (tmp_path / "jobs.py").write_text("def oops(:")
    wait_for(lambda: "SyntaxError" in worker.stderr and "waiting for a file to change" in worker.stderr)
    assert not is_alive(pids(worker)[0])
    (tmp_path / "jobs.py").write_text(JOBS.replace(" one", " two"))
    wait_for(lambda: " two" in worker.stdout)
    assert worker.stop() == 0
    assert not any(map(is_alive, pids(worker)))


def test_any_object_with_run_and_close_is_run_and_one_that_finishes_is_not_restarted(start, tmp_path):
    worker = start(source=APP, target="jobs:app")
    wait_for(lambda: worker.stdout)
    assert (worker.stop(), worker.stdout) == (0, "running\nclosed\n")
    (tmp_path / "finish").touch()
    worker = start("--processes", "2", source=APP, target="jobs:app")
    assert (worker.popen.wait(30), worker.stdout.count("running")) == (0, 2)
