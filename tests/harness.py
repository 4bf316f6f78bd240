"""Real routers and workers as processes, and ways to wait for them."""

import asyncio
import inspect
import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

TARDIS = [sys.executable, "-m", "tardis"]
PATIENCE = 30


def environment(**extra):
    """The tests' environment without any Tardis variable of the developer's."""
    return {name: value for name, value in os.environ.items() if not name.startswith("TARDIS_")} | extra


def wait_for(condition, timeout=PATIENCE):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {inspect.getsource(condition).strip()}"
        time.sleep(0.02)
    return value


async def until(condition, timeout=PATIENCE):
    """`wait_for`, for a test whose event loop must keep running."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(0.02)
    return value


class Process:
    """A child process whose output goes to files, so that it never blocks on a pipe."""

    def __init__(self, command, folder, name, env=None, **options):
        self._out, self._err = Path(folder, f"{name}.out"), Path(folder, f"{name}.err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.popen = subprocess.Popen(
                command, cwd=folder, env=environment(**env or {}), stdout=out, stderr=err, **options
            )

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def send(self, number):
        self.popen.send_signal(number)

    def stop(self, number=signal.SIGTERM, timeout=PATIENCE):
        """Returns the exit status."""
        self.send(number)
        return self.popen.wait(timeout)

    def kill(self):
        self.stop(signal.SIGKILL)


class RouterProcess:
    """`tardis serve` in a folder of its own. It keeps its port and its data over restarts.

    Settings are named like `delivery_ack_timeout="1s"`. `toml` is the text of its settings file.
    """

    def __init__(self, folder, *, toml="", token=None, data=None, command=TARDIS, **settings):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data = Path(data) if data else self.folder / "data"
        self.settings = settings
        self.token = token
        self.command = command
        self.port = 0
        self.process = None
        (self.folder / "application.toml").write_text(toml)

    def launch(self):
        env = {f"TARDIS_{name.upper()}": str(value) for name, value in self.settings.items()}
        command = [*self.command, "serve", "--port", str(self.port), "--data-dir", str(self.data)]
        self.process = Process(command, self.folder, "router", env)

    def start(self):
        self.launch()
        wait_for(lambda: "page: " in self.process.stdout or self.process.popen.poll() is not None)
        assert self.process.popen.poll() is None, self.log
        self.url = self.process.stdout.split("page: ")[1].strip().rstrip("/")
        self.port = int(self.url.rpartition(":")[2])
        return self

    async def restart(self, number=signal.SIGKILL):
        await asyncio.to_thread(self.process.stop, number)
        await asyncio.to_thread(self.start)

    def stop(self, number=signal.SIGTERM):
        return self.process.stop(number)

    def kill(self):
        self.process.kill()

    @property
    def log(self):
        return self.process.stderr

    def request(self, path, body=None, *, method=None, headers=None, token=None):
        """Returns the status and the parsed answer. A body that is not bytes is sent as JSON."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        token = self.token if token is None else token
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = opener.open(urllib.request.Request(self.url + path, data, headers, method=method), timeout=60)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, json.load(response)

    def call(self, path, body=None, **options):
        """A request that must succeed."""
        status, answer = self.request(path, body, **options)
        assert status == 200, answer
        return answer

    def status(self):
        return self.call("/v1/status")

    def counts(self, client_id):
        """One client id's entry in the status, or {}."""
        return next((client for client in self.status()["clients"] if client["id"] == client_id), {})

    def publish(self, event_type, payload="", **fields):
        return self.call("/v1/events", {"type": event_type, "payload": payload, **fields})

    def pull(self, client_id, *types, **fields):
        return self.call(f"/v1/clients/{client_id}/pull", {"types": types, **fields})["events"]

    def ack(self, client_id, events):
        return self.call(f"/v1/clients/{client_id}/ack", {"leases": [event["lease"] for event in events]})

    def cli(self, *arguments, env=None, **options):
        """Run a `tardis` command against this router, to its end."""
        env = environment(TARDIS_URL=self.url, TARDIS_TOKEN=self.token or "") | (env or {})
        return subprocess.run(
            [*TARDIS, *arguments], cwd=self.folder, env=env, capture_output=True, text=True, timeout=60, **options
        )


async def started(client):
    """Start a library client's handlers, and wait until its subscriptions are stored."""
    await client.__aenter__()
    await client.ready(PATIENCE)
    return client


async def collect(client, *types, **options):
    """Start a library client with one handler. Returns the list to which that adds each event."""
    events = []

    @client.on(*types, **options)
    async def keep(event):
        events.append(event)

    await started(client)
    return events


async def settled(router, client_id):
    """Wait until nothing is pending for the id, and return its counts."""
    await until(lambda: router.counts(client_id).get("pending") == 0, timeout=2 * PATIENCE)
    return router.counts(client_id)
