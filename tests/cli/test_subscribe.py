import json
import os
import shlex
import signal
import subprocess

import pytest

from tests.harness import TARDIS, environment, wait_for


def fill(router, event_type, count, padding=""):
    router.call("/v1/events", [{"type": event_type, "payload": f"{n}{padding}"} for n in range(count)])


def payloads(text):
    return [json.loads(line)["payload"] for line in text.splitlines()]


def tally(router, client_id):
    counts = router.counts(client_id)
    return counts["acked"], counts["pending"], counts["in_flight"], counts["failed"]


def in_shell(router, client_id, rest):
    """Subscribes to the type that is named like the client id."""
    line = f"set -o pipefail; {shlex.join(TARDIS)} subscribe --id {client_id} {client_id} {rest}"
    env = environment(TARDIS_URL=router.url)
    return subprocess.run(["bash", "-c", line], env=env, capture_output=True, text=True, timeout=60)


def test_count_prints_and_acks_exactly_that_many_in_order(shared):
    fill(shared, "counted", 300)
    first = shared.cli("subscribe", "--id", "counter", "count*", "counted", "--count", "100")
    assert (first.returncode, first.stderr) == (0, "")
    assert tally(shared, "counter") == (100, 200, 0, 0)
    second = shared.cli("subscribe", "--id", "counter", "count*", "counted", "--count", "200")
    assert payloads(first.stdout + second.stdout) == list(map(str, range(300)))


@pytest.mark.parametrize("waiting", [1, 50])
def test_head_ends_it_quietly_and_only_its_line_is_acked(shared, waiting):
    name = f"head{waiting}"
    fill(shared, name, waiting)
    done = in_shell(shared, name, "| head -1")
    assert (done.returncode, payloads(done.stdout), done.stderr) == (0, ["0"], "")
    assert tally(shared, name) == (1, waiting - 1, 0, 0)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_output_that_cannot_be_written_is_not_acked(shared, one_line):
    fill(shared, "full", 3)
    assert "No space left" in one_line(in_shell(shared, "full", "> /dev/full"))
    assert tally(shared, "full") == (0, 3, 0, 0)


def test_sigterm_ends_it_while_its_reader_is_stuck(shared):
    fill(shared, "stuck", 3, "x" * 500_000)
    command = [*TARDIS, "subscribe", "--id", "stuck", "stuck", "--url", shared.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment()) as process:
        process.stdout.read(1)
        process.terminate()
        assert process.wait(30) == 0
    assert tally(shared, "stuck") == (0, 3, 0, 0)


def test_since_now_skips_the_past_and_ctrl_c_ends_it(shared, tardis):
    shared.publish("news", "old")
    process = tardis(shared, "subscribe", "--id", "reader", "news", "--since", "now")
    wait_for(lambda: shared.counts("reader").get("subscriptions"))
    shared.publish("news", "new")
    wait_for(lambda: process.stdout)
    assert (process.stop(signal.SIGINT), payloads(process.stdout), process.stderr) == (0, ["new"], "")
    assert tally(shared, "reader") == (1, 0, 0, 0)


def test_with_wait_it_may_start_first_and_it_outlasts_a_restart(router, tardis):
    router.stop()
    process = tardis(router, "subscribe", "--id", "early", "t", "--wait")
    wait_for(lambda: "trying again" in process.stderr)
    router.start().publish("t", "1")
    wait_for(lambda: router.counts("early").get("acked"))
    router.stop()
    router.start().publish("t", "2")
    wait_for(lambda: process.stdout.count("\n") == 2)
    assert (process.stop(), payloads(process.stdout)) == (0, ["1", "2"])


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_the_shell_too_acks_nothing_that_it_could_not_print(shared):
    fill(shared, "unprinted", 3)
    command = [*TARDIS, "shell", "--id", "unprinted", "--url", shared.url]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, input=b"subscribe unprinted\nwait 1\n", stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert done.stderr.endswith(b"No space left on device\n")
    assert b"Traceback" not in done.stderr
    assert tally(shared, "unprinted") == (0, 3, 0, 0)
