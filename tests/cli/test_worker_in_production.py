"""A worker's probes, and the replacing of its processes."""

import re
import signal
import sys
import urllib.error
import urllib.request
from collections import Counter

import psutil
import pytest

from tardis_client._worker import health
from tests.harness import wait_for

WORKER = [sys.executable, "-P", "-m", "tardis_client", "worker", "jobs:client"]
PROBES = ["--health-port", "0", "--health-host", "127.0.0.1"]
JOBS = """
import asyncio, os, time
from tardis_client import Client

client = Client("jobs", grace=GRACE)
kept = []

async def until(file):
    while not os.path.exists(file):
        await asyncio.sleep(0.01)

@client.lifespan
async def lifespan():
    await until("start")
    yield
    print("ended", os.getpid(), flush=True)

@client.on("job")
async def work(event):
    print("began", os.getpid(), event.payload, flush=True)
    if event.payload == "slow":
        await until("finish")
    elif event.payload == "leak":
        kept.append(b"x" * 300_000_000)
"""


def probe(worker, path):
    port = wait_for(lambda: re.search(r"/readyz on port (\d+)", worker.stderr))[1]
    try:
        return (
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}").status
        )
    except urllib.error.HTTPError as error:
        return error.code


def began(worker):
    return re.findall(r"began (\d+) (.*)\n", worker.stdout)


@pytest.fixture
def start(router, spawn, tmp_path):
    def start(*options, grace=25, started=True):
        (tmp_path / "jobs.py").write_text(JOBS.replace("GRACE", str(grace)))
        if started:
            (tmp_path / "start").touch()
        return spawn([*WORKER, *options], {"TARDIS_URL": router.url})

    return start


@pytest.mark.parametrize("options", [[], ["--processes", "2"]], ids=["alone", "supervised"])
def test_a_worker_is_ready_only_while_it_takes_events_and_alive_throughout(start, router, tmp_path, options):
    worker = start(*PROBES, *options, started=False)
    wait_for(lambda: router.counts("jobs").get("nodes"))
    assert [probe(worker, path) for path in ("/livez", "/readyz", "/")] == [200, 503, 404]
    (tmp_path / "start").touch()
    wait_for(lambda: probe(worker, "/readyz") == 200)
    router.kill()
    wait_for(lambda: probe(worker, "/readyz") == 503)
    assert probe(worker, "/livez") == 200
    router.start()
    wait_for(lambda: probe(worker, "/readyz") == 200)
    router.publish("job", "slow")
    wait_for(lambda: began(worker))
    worker.send(signal.SIGTERM)
    wait_for(lambda: probe(worker, "/readyz") == 503)
    assert probe(worker, "/livez") == 200
    (tmp_path / "finish").touch()
    assert worker.popen.wait(30) == 0


@pytest.mark.parametrize("options", [[], ["--processes", "1"]], ids=["alone", "supervised"])
def test_a_worker_whose_loop_stands_still_is_not_alive(router, spawn, tmp_path, options):
    (tmp_path / "jobs.py").write_text(JOBS.replace("GRACE", "0").replace('await until("finish")', "time.sleep(600)"))
    (tmp_path / "start").touch()
    program = f"import runpy, {health.__name__} as health; health.STUCK_AFTER = 1; runpy.run_module('tardis_client')"
    worker = spawn([sys.executable, "-c", program, *WORKER[4:], *PROBES, *options], {"TARDIS_URL": router.url})
    wait_for(lambda: probe(worker, "/readyz") == 200)
    router.publish("job", "slow")
    wait_for(lambda: (probe(worker, "/livez"), probe(worker, "/readyz")) == (503, 503))
    for child in psutil.Process(worker.popen.pid).children():
        child.kill()


def test_a_process_starts_exactly_its_share_of_events_and_none_is_repeated(start, router):
    router.call("/v1/events", [{"type": "job", "payload": str(number)} for number in range(70)])
    worker = start("--max-events", "30")
    wait_for(lambda: router.counts("jobs").get("acked") == 70)
    assert worker.stop() == 0
    assert list(Counter(pid for pid, _ in began(worker)).values()) == [30, 30, 10]
    assert (worker.stdout.count("ended"), router.counts("jobs")["failed"]) == (3, 0)
    assert "warning" not in worker.stderr


def test_a_process_that_retires_finishes_past_its_grace_while_the_next_one_works(start, router, tmp_path):
    worker = start("--max-memory", "250MiB", grace=0)
    for payload in ("slow", "leak"):
        router.publish("job", payload)
        wait_for(lambda payload=payload: payload in worker.stdout)
    wait_for(lambda: "has reached --max-memory" in worker.stderr)
    router.publish("job", "next")
    wait_for(lambda: len(began(worker)) == 3)
    old, same, new = (pid for pid, _ in began(worker))
    assert old == same != new and "ended" not in worker.stdout
    (tmp_path / "finish").touch()
    wait_for(lambda: f"ended {old}" in worker.stdout and router.counts("jobs")["acked"] == 3)
    assert (worker.stop(), len(began(worker))) == (0, 3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--max-memory", "500"], "give a size like 500MiB"),
        (["--max-events", "0"], "not a whole number from 1"),
        (["--health-port", "{port}", "--health-host", "127.0.0.1"], "cannot answer probes on port"),
    ],
)
def test_a_bad_option_gives_one_line(shared, one_line, options, words):
    (shared.folder / "jobs.py").write_text(JOBS.replace("GRACE", "0"))
    assert words in one_line(shared.cli("worker", "jobs:client", *(each.format(port=shared.port) for each in options)))
