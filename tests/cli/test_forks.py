"""A process that a handler starts takes nothing of the worker's with it."""

import json
import os
import signal
import sys

import psutil
import pytest

from tests.cli.programs import WORKER, is_alive
from tests.harness import PATIENCE, wait_for

TERMINATING = """
import json
from concurrent.futures import ProcessPoolExecutor
from tardis_client import Client

client = Client(NAME, concurrency=1)

def signal_state():
    handlers = [signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)]
    own = handlers == [signal.SIG_DFL, signal.default_int_handler]
    return [own, signal.set_wakeup_fd(-1), list(signal.pthread_sigmask(signal.SIG_BLOCK, []))]

def use_children(method):
    context, statuses = multiprocessing.get_context(method), set()
    for _ in range(10 if method == "fork" else 1):
        child = context.Process(target=time.sleep, args=[600], daemon=True)
        child.start()
        child.terminate()
        child.join(10)
        statuses.add(child.exitcode)
        if child.exitcode is None:
            break
    with ProcessPoolExecutor(1, context) as pool:
        say(json.dumps([list(statuses), *pool.submit(signal_state).result()]))

@client.on(NAME)
async def on_the_loop(event):
    use_children(event.payload)

@client.on(NAME)
def on_a_thread(event):
    use_children("fork")

async def main():
    running = asyncio.create_task(client.run())
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, lambda: (say("stopping"), running.cancel()))
    await asyncio.wait([running])

if __name__ == "__main__":
    __import__(sys.argv[1]).run(main())
"""


@pytest.mark.parametrize(
    ("method", "command"),
    [
        ("fork", [*WORKER, "jobs:client", "--reload"]),
        ("forkserver", [*WORKER, "jobs:client"]),
        ("spawn", [*WORKER, "jobs:client"]),
        ("fork", [sys.executable, "jobs.py", "asyncio"]),
        ("fork", [sys.executable, "jobs.py", "uvloop"]),
    ],
    ids=["fork", "forkserver", "spawn", "a script", "a script on uvloop"],
)
def test_a_child_can_be_terminated_at_once_and_the_worker_goes_on(program, shared, name, method, command):
    worker = program(TERMINATING, command=command, payloads=[method])
    wait_for(lambda: shared.counts(name).get("acked"))
    assert list(map(json.loads, worker.stdout.splitlines())) == [[[-signal.SIGTERM], True, -1, []]] * 2
    assert "stopping" not in worker.stderr
    assert worker.stop() == 0


OUTLIVING = """
from tardis_client import {kind}

client = {kind}(NAME)

def stay():
    say(os.getppid(), os.getpid())
    time.sleep(600)

@client.on(NAME)
def work(event):
    child = multiprocessing.get_context("fork").Process(target=stay)
    child.start()
    child.join()

if __name__ == "__main__":
    client.run()
"""


@pytest.mark.parametrize(
    ("kind", "command"),
    [("SyncClient", [sys.executable, "jobs.py"]), ("Client", [*WORKER, "jobs:client", "--processes", "1"])],
    ids=["a script", "a supervised worker"],
)
def test_the_router_sees_a_node_die_while_its_child_lives(program, shared, name, kind, command):
    worker = program(OUTLIVING.format(kind=kind), command=command)
    wait_for(lambda: worker.stdout)
    node, child = map(int, worker.stdout.split())
    assert [one for one in psutil.Process(child).net_connections("tcp") if one.raddr] == []
    if "--processes" in command:
        lifeline = int(psutil.Process(node).cmdline()[psutil.Process(node).cmdline().index("--supervisor-socket") + 1])
        assert lifeline not in [one.fd for one in psutil.Process(child).net_connections("unix")]
    worker.kill()
    if is_alive(node):
        os.kill(node, signal.SIGKILL)
    wait_for(lambda: shared.counts(name)["nodes"] == 0)
    assert is_alive(child)


FORKING = """
import atexit
from tardis_client import Client
from tardis_client.flows import App, Flow

client, app = Client(NAME, concurrency=1), App(NAME)
atexit.register(say, "hook")

def fork(where, ending):
    if child := os.fork():
        say(where, ending, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    elif ending == "exits":
        sys.exit(3)
    elif ending == "raises":
        raise ValueError("in the child")

ENDINGS = ["returns", "exits", "raises"]

for ending in ENDINGS:
    @client.on(NAME)
    def plain(event, ending=ending):
        fork("plain", ending)

    @client.on(NAME)
    async def on_the_loop(event, ending=ending):
        fork("async", ending)

    @client.on(NAME)
    async def in_a_task(event, ending=ending):
        async def task():
            fork("task", ending)
        await asyncio.create_task(task())

@app.step("fork@1")
async def step(ctx):
    fork("step", ctx.props["ending"])

app.add(Flow("f", start="s").step("s", run="fork@1"))

async def main():
    async with client, app:
        await app.ready()
        for ending in ENDINGS:
            await app.start("f", {"ending": ending}, key=ending)
        while not os.path.exists("done"):
            await asyncio.sleep(0.02)

asyncio.run(main())
"""


def test_a_forked_child_ends_where_it_leaves_the_handler_and_runs_no_other(program, shared, name, tmp_path):
    script = program(FORKING, command=[sys.executable, "jobs.py"], payloads=["1", "2"])
    endings = ["returns 0", "exits 3", "raises 1"]
    expected = [f"{where} {ending}" for where in ["plain", "async", "task"] * 2 + ["step"] for ending in endings]
    wait_for(lambda: script.stdout.count("\n") >= len(expected))
    (tmp_path / "done").touch()
    assert script.popen.wait(PATIENCE) == 0
    assert sorted(script.stdout.splitlines()) == sorted([*expected, "hook"])
    assert script.stderr.count("ValueError: in the child") == 7
    assert (shared.counts(name)["acked"], shared.counts(name)["failed"]) == (2, 0)


def test_a_child_publishes_and_closes_as_a_program_of_its_own(program, shared, name):
    worker = program("""
        from tardis_client import Client

        client = Client(NAME)

        async def report():
            publishing = asyncio.create_task(client.publish(f"{NAME}.report", ""))
            await client.close()
            say("stored" if publishing.done() else "lost")

        @client.on(NAME)
        def work(event):
            child = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(report()))
            child.start()
            child.join()
        """)
    wait_for(lambda: shared.counts(name).get("acked"))
    assert (worker.stdout, shared.counts(name)["published"]) == ("stored\n", 1)
