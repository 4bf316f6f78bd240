"""npm, and Node.js programs on the library."""

import json
import shutil
import subprocess

import pytest

from tests.guides import ROOT
from tests.harness import PATIENCE, environment, wait_for

LIBRARY = ROOT / "client/node"
NPM_OPTIONS = {"npm_config_audit": "false", "npm_config_fund": "false", "npm_config_prefer_offline": "true"}

PRELUDE = """
import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { CannotConnect, Client, ClientClosed, InvalidEvent, Refused, Reject, Retry } from "tardis-router-client";

const NAME = process.env.NAME;
const say = (value) => console.log(JSON.stringify(value));
const told = async (word) => { while (!existsSync(word)) await sleep(10); };
const outcome = (promise) => promise.catch(({ name, code, maybeStored, eventId, message }) => (
  { name, code, maybeStored, eventId, message }
));
const serve = async (client) => {
  process.on("SIGTERM", () => client.close().then(() => say("closed")));
  client.ready({ timeout: 60 }).then(() => console.error("ready"), () => {});
  await client.run();
};
"""
"""What each test's program may use. `told` waits for `Program.tell`, and `outcome` turns an error into data."""


def require_node():
    if not all(map(shutil.which, ["node", "npm"])):
        pytest.skip("Node.js or npm is not installed")


def run(folder, *command):
    """Run a command that must succeed, and return its output."""
    env = environment(no_proxy="127.0.0.1", **NPM_OPTIONS)
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=10 * PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Program:
    """A running Node.js process, which reports in lines of JSON."""

    def __init__(self, process, folder):
        self.process = process
        self._folder = folder

    @property
    def said(self):
        return [json.loads(line) for line in self.process.stdout.split("\n")[:-1]]

    @property
    def log(self):
        return self.process.stderr

    def ready(self):
        """Wait until the client that it serves has subscribed."""
        self._wait(lambda: "ready\n" in self.log)
        return self

    def heard(self, count):
        """Wait until it has said so many things, and return all that it has said."""
        self._wait(lambda: len(self.said) >= count)
        return self.said

    def tell(self, word):
        (self._folder / word).touch()

    def result(self):
        """Wait until it has ended well by itself, and return what it said."""
        assert self.process.popen.wait(2 * PATIENCE) == 0, self.log
        return self.said

    def _wait(self, condition):
        wait_for(lambda: self.process.popen.poll() is not None or condition())
        assert condition(), self.log
