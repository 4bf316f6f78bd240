"""`tail`, `trace`, `pending`, `dead`, `replay`, `pause`, `resume`, `remove` and `status --watch`."""

import json
import os
import pty
import select
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.harness import TARDIS, environment, until, wait_for
from tests.operations.service import Service, ids, trace
from tests.web.peers import Node

SETTINGS = {"delivery_retry_first": "1h", "delivery_retry_max": "1h", "storage_event_files": False}
HOSTILE = "[red]\x1b[2J\x9b{x}"
AS_TEXT = "[red]\\x1b[2J\\x9b{x}"


@pytest.fixture
def service(shared_router, name):
    return Service(shared_router, name)


@pytest.fixture
def run(service):
    """Runs a command for the test's client id, which must succeed, and gives its output."""

    def run(*arguments):
        done = service.router.cli(*arguments, "--id", service.name)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def terminal():
    """Starts a command on a terminal."""
    started = []

    class Terminal:
        def __init__(self, router, *arguments):
            self._fd, theirs = pty.openpty()
            env = environment(TARDIS_URL=router.url, TERM="xterm", COLUMNS="120", LINES="200")
            self.popen = subprocess.Popen([*TARDIS, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=env)
            os.close(theirs)
            self._shown = b""
            started.append(self)

        def shows(self, text):
            with suppress(OSError):  # The command has ended.
                while select.select([self._fd], [], [], 0)[0] and (more := os.read(self._fd, 65536)):
                    self._shown += more
            return text.encode() in self._shown

        def type(self, line):
            os.write(self._fd, f"{line}\n".encode())

        def end(self):
            wait_for(lambda: self.shows("") and self.popen.poll() is not None)
            return self.popen.returncode

    yield Terminal
    for each in started:
        each.popen.kill()
        each.popen.wait()
        os.close(each._fd)


def test_tail_prints_events_as_text_or_json_and_leaves_no_client_id(service, shared_router, tardis):
    before = ids(shared_router.status()["clients"])
    text, lines = (tardis(shared_router, "tail", service.pattern, *more) for more in ([], ["--json", "--count", "2"]))
    wait_for(lambda: "Watching" in text.stderr and "Watching" in lines.stderr)
    payloads = [HOSTILE, "x" * 900_000, "last"]
    for payload in payloads:
        service.publish(payload=payload, publisher=service.name)
    assert lines.popen.wait(30) == 0
    assert [json.loads(line)["payload"] for line in lines.stdout.splitlines()] == payloads[:2]
    wait_for(lambda: "last" in text.stdout)
    assert text.stop(signal.SIGINT) == 0
    assert [line.split("  ")[2] for line in text.stdout.splitlines()] == [AS_TEXT, "x" * 200 + "...", "last"]
    assert ids(shared_router.status()["clients"]) == before


async def test_tail_and_watch_go_on_after_a_restart_and_say_so(router, tardis):
    tail, watch = tardis(router, "tail"), tardis(router, "status", "--watch", "--json")
    await until(lambda: "Watching" in tail.stderr and watch.stdout)
    await router.restart()
    await until(lambda: tail.stderr.count("Watching") == 2)
    router.publish("afterwards")
    await until(lambda: "afterwards" in tail.stdout and "afterwards" in watch.stdout)
    assert (tail.stop(), watch.stop()) == (0, 0)
    assert tail.stderr.count("Lost the router") == watch.stderr.count("Lost the router") == 1
    assert json.loads(watch.stdout.splitlines()[-1])["totals"]["published"] == 1


def test_watch_redraws_a_terminal_with_what_needs_attention(service, shared_router, terminal):
    screen = terminal(shared_router, "status", "--watch")
    wait_for(lambda: screen.shows(service.name))
    service.bury()
    wait_for(lambda: screen.shows(f"{service.name}: 1 dead letter to resend or discard."))
    screen.popen.send_signal(signal.SIGINT)
    assert screen.end() == 0
    assert screen.shows("\x1b[?25h")  # The cursor is back.


def test_trace_tells_the_story_and_keeps_errors_as_text(service, shared_router):
    service.bury(id="..", error=f"Traceback\n{HOSTILE}", payload=HOSTILE)
    service.post("dead/resend")
    service.ack(service.pull(node="{node}"))
    shown = shared_router.cli("trace", "..").stdout
    story = [line.partition("Z  ")[2] or line for line in shown.partition("\n\n")[2].splitlines()]
    assert f"payload   {AS_TEXT}\n" in shown
    assert story == [
        f"{service.name}: acked",
        "attempt 1 on http: rejected",
        "    | Traceback",
        f"    | {AS_TEXT}",
        "resent",
        "attempt 2 on {node}: acked",
    ]
    assert json.loads(shared_router.cli("trace", "..", "--json").stdout) == trace(shared_router, "..")
    assert shared_router.cli("shell", input="trace ..\n").stdout == shown


def test_a_list_is_a_short_table_or_every_event_as_json(service, shared_router, run):
    failing = service.publish(key="k")
    service.fail(service.take(1), f"Traceback\n{HOSTILE}\n")
    rest = service.publish_many(1100)
    done = shared_router.cli("pending", "list", "--id", service.name)
    rows = [line.split() for line in done.stdout.splitlines()[1:]]
    assert [row[0] for row in rows] == [failing, *rest[:99]]
    assert rows[0][-3:] == ["backing_off", "1", AS_TEXT]
    assert "more than these 100" in done.stderr
    assert ids(map(json.loads, run("pending", "list", "--json").splitlines())) == [failing, *rest]
    filters = ["--event", failing, "--type", "*.x", "--key", "k", "--older-than", "0s", "--failing"]
    assert json.loads(run("pending", "list", "--json", *filters, "--state", "backing_off"))["id"] == failing


def test_events_are_retried_set_aside_resent_and_discarded(service, run, name):
    first, second = service.publish("a"), service.publish("b")
    service.fail(service.take(2))
    assert run("pending", "retry", "--type", "*.a") == f"Retried 1 pending event of '{name}'.\n"
    assert ids(service.pull()) == [first]
    assert json.loads(run("pending", "dead", "--json")) == {"count": 2, "dry_run": False}
    assert run("dead", "discard", "--dry-run") == f"Would discard 2 dead letters of '{name}'.\n"
    assert run("dead", "resend", "--event", second) == f"Resent 1 dead letter of '{name}'.\n"
    assert run("dead", "discard", "--yes") == f"Discarded 1 dead letter of '{name}'.\n"
    assert (ids(service.pull()), service.listed("dead")) == ([second], [])


def test_a_discard_asks_first_and_spares_what_arrives_meanwhile(service, shared_router, terminal):
    service.publish_many(3)
    refused, agreed = (terminal(shared_router, "pending", "discard", "--id", service.name) for _ in range(2))
    wait_for(lambda: all(screen.shows("would discard 3 pending events") for screen in (refused, agreed)))
    later = service.publish()
    refused.type("")
    assert (refused.end(), service.counts()["pending"]) == (1, 4)
    agreed.type("y")
    assert (agreed.end(), ids(service.listed("pending"))) == (0, [later])
    assert agreed.shows("Discarding") and agreed.shows("100%")


def test_a_discard_spares_what_dies_while_it_asks_and_a_replay_what_is_acked(service, shared_router, terminal):
    service.publish_many(3)
    first, second, third = service.take(3)
    service.fail([first], reject=True)
    discard = terminal(shared_router, "dead", "discard", "--id", service.name)
    wait_for(lambda: discard.shows("would discard 1 dead letter"))
    service.fail([second], reject=True)
    discard.type("y")
    assert (discard.end(), ids(service.listed("dead"))) == (0, [second["id"]])
    replay = terminal(shared_router, "replay", "--id", service.name, "--since", "1h", "--ask")
    wait_for(lambda: replay.shows("would replay 1 event"))
    service.ack([third])
    replay.type("y")
    assert (replay.end(), ids(service.pull())) == (0, [first["id"]])
    assert replay.shows("includes 1 event that had been discarded")


@pytest.mark.parametrize("command", ["remove", "unsubscribe"])
def test_what_cannot_spare_a_new_event_asks_again(shared_router, name, terminal, command):
    with Node(shared_router) as node:
        node.greet(name).ask("declare", subscriptions=[{"type": name}])
        node.ask("goodbye")
    shared_router.publish(name)
    screen = terminal(shared_router, command, "--id", name, *([name, "--ask"] if command == "unsubscribe" else []))
    wait_for(lambda: screen.shows("and discard 1 "))
    shared_router.publish(name)
    screen.type("y")
    wait_for(lambda: screen.shows("and discard 2 "))
    assert shared_router.counts(name)["pending"] == 2
    screen.type("y")
    assert (screen.end(), shared_router.counts(name).get("subscriptions", [])) == (0, [])


def test_replay_pause_resume_and_remove(service, run, name):
    event_id = service.publish()
    service.ack(service.take(1))
    assert run("pause", "*.x") == f"'{name}' is paused for '*.x'.\n"
    assert run("replay", "--since", "earliest", "--until", "1h", "--dry-run") == f"Would replay 0 events to '{name}'.\n"
    assert run("replay", "--since", "1h", "*.x") == f"Replayed 1 event to '{name}'.\n"
    assert service.pull() == []
    assert json.loads(run("resume", "--json")) == {"paused": []}
    assert ids(service.pull()) == [event_id]
    assert run("remove", "--yes") == f"Removed '{name}' and discarded 1 pending event and 0 dead letters.\n"
    assert service.counts() == {}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["pending", "discard"], "would discard 1 pending event"),
        (["remove"], "discard 1 pending event and 0 dead letters; pass --yes"),
        (["pending", "discard", "--yes", "--key", ""], "key has 0 characters"),
        (["pending", "discard", "--yes", "--event", ""], "event id has 0 characters"),
        (["replay", "--since", "2030-01-31T09:00"], "a time with its zone"),
        (["replay", "--since", "20300131"], "a time with its zone"),
    ],
)
def test_what_is_unconfirmed_or_unclear_gives_one_line_and_changes_nothing(service, one_line, arguments, words):
    service.publish()
    assert words in one_line(service.router.cli(*arguments, "--id", service.name, input="y\n"))
    assert service.counts()["pending"] == 1


@pytest.mark.parametrize("command", ["trace nobody", "dead resend --id nobody"])
def test_an_unknown_name_gives_one_line(shared_router, one_line, command):
    assert "'nobody'" in one_line(shared_router.cli(*command.split()))
