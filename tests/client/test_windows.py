"""The library uses nothing that Windows lacks. That is checked here without Windows, in two ways."""

import signal
import subprocess
import sys

from tests.guides import ROOT
from tests.harness import wait_for

AS_ON_WINDOWS = """
import asyncio, os, runpy, select, signal, socket, sys
import aiohttp, http.server, multiprocessing.connection  # They have their own code for Windows.

for name in ("fcntl", "grp", "pwd", "resource", "termios", "uvloop", "cronsim", "pydantic", "click", "tardis"):
    sys.modules[name] = None
for module, names in {
    os: "fork register_at_fork getuid geteuid killpg setsid getpgid",
    signal: "SIGHUP SIGKILL SIGQUIT SIGUSR1 SIGCHLD SIGALRM SIGPIPE pthread_sigmask setitimer alarm siginterrupt",
}.items():
    for name in names.split():
        delattr(module, name)
del asyncio.SelectorEventLoop.add_signal_handler
asyncio.set_event_loop(asyncio.new_event_loop())
import sysconfig; sysconfig.get_config_vars()
sys.platform = "win32"
runpy.run_module("tardis_client", run_name="__main__")
"""
JOBS = """
from tardis_client import SyncClient

client = SyncClient("jobs")
client.publish("job", {"from": "the import"})
client.on("job")(lambda event: print(event.payload, flush=True))
client.cron("0 2 * * *", name="nightly", tz="Europe/Berlin")(print)
"""


def test_it_publishes_and_runs_a_worker_without_what_only_unix_has(router, spawn, tmp_path):
    (tmp_path / "jobs.py").write_text(JOBS)
    command = [sys.executable, "-c", AS_ON_WINDOWS, "worker", "jobs:client", "--url", router.url]
    worker = spawn([*command, "--health-port", "0", "--health-host", "127.0.0.1"])
    wait_for(lambda: worker.stdout or worker.popen.poll() is not None)
    assert (worker.stdout, worker.stop(signal.SIGINT)) == ('{"from":"the import"}\n', 0), worker.stderr
    refused = spawn([*command, "--processes", "2"])
    assert refused.popen.wait(30) == 1 and "on Windows a worker is one process" in refused.stderr


def test_the_type_checker_finds_nothing_missing_on_windows(tmp_path):
    command = [sys.executable, "-m", "mypy", "--platform=win32", f"--cache-dir={tmp_path}", "client/tardis_client"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
