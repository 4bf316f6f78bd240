"""The `tardis` commands with a list of routers."""

import json
import socket

import pytest

from tests.cluster.rig import key_of
from tests.harness import TARDIS, wait_for


@pytest.fixture
def gone():
    """The URL of a port that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def lines(done):
    assert done.returncode == 0, done.stderr
    return list(map(json.loads, done.stdout.splitlines()))


def kill_events(routers, name):
    """One dead letter at each router, in this order. Returns their ids."""
    ids = []
    for router in routers:
        router.pull(name, name)
        ids.append(router.publish(name)["id"])
        leases = [event["lease"] for event in router.pull(name, name, wait=20)]
        router.call(f"/v1/clients/{name}/nack", {"leases": leases, "reject": True})
    return ids


def test_status_trace_and_dead_letters_cover_the_list(three, name):
    ids = kill_events([three[2], three[0]], name)
    [status] = lines(three.cli("status", "--json"))
    assert [client["dead"] for client in status["clients"] if client["id"] == name] == [2]
    assert [router["status"]["shard"] for router in status["routers"]] == [0, 1, 2]
    [event] = lines(three.cli("trace", ids[0], "--json"))
    assert (event["router"], event["deliveries"][0]["state"]) == (three[2].url, "dead")
    listed = [row.split() for row in three.cli("dead", "list", "--id", name).stdout.splitlines()[1:]]
    assert [(row[0], row[-1]) for row in listed] == [(ids[0], three[2].url), (ids[1], three[0].url)]
    assert lines(three.cli("dead", "resend", "--id", name, "--json")) == [{"count": 2, "dry_run": False}]
    assert three.counts(name, "pending") == [1, 0, 1]
    assert {event["id"] for event in lines(three.cli("export", "--type", name))} == set(ids)
    assert lines(three.cli("remove", "--id", name, "--yes", "--json"))[0]["pending"] == 2


def test_a_router_that_does_not_answer_is_named_and_the_rest_is_done(three, name, gone):
    kill_events(three[:1], name)
    url, missing = f"{three[0].url} {gone}", f"{gone} did not answer (connection refused)"
    status = three.cli("status", "--url", url)
    assert name in status.stdout and "no answer" in status.stdout and "3 shards, and only 2 are listed" in status.stdout
    discarded = three.cli("dead", "discard", "--id", name, "--yes", "--url", url)
    assert "Discarded 1 dead letter" in discarded.stdout
    unknown = three.cli("trace", "nothing", "--url", url)
    assert "no pending or retained event" in unknown.stderr
    for done in (status, discarded, unknown):
        assert done.returncode == 1 and missing in done.stderr and done.stderr.count("\n") == 1
    assert "one router at a time" in three.cli("backup", "copy").stderr


def test_tail_watches_every_router_that_is_up(three, name, spawn, gone):
    tail = spawn([*TARDIS, "tail", name, "--count", "3", "--json"], {"TARDIS_URL": f"{three.url} {gone}"})
    wait_for(lambda: tail.stderr.count("Watching at") == 3 and f"Lost the router at {gone}" in tail.stderr)
    ids = {router.publish(name)["id"] for router in three}
    assert tail.popen.wait(30) == 0
    assert {json.loads(line)["id"] for line in tail.stdout.splitlines()} == ids


def test_a_file_is_dealt_out_to_the_shards_and_goes_on_once_a_refused_line_is_mended(three, name, tmp_path):
    keys = [None, *(key_of(shard, 3) for shard in range(3))]
    events = [{"type": name, "payload": str(n), "key": keys[n % 4]} for n in range(80)]
    file, last = tmp_path / "events.jsonl", max(range(3), key=lambda shard: three[shard].url)

    def publish(events):
        file.write_text("".join(f"{json.dumps(event)}\n" for event in events))
        return three.cli("publish", "--file", str(file), env={"XDG_STATE_HOME": str(tmp_path)})

    taken = key_of(last, 3, name)
    three[last].publish("other", id=taken)
    refused = publish([*events[:9], {"type": name, "payload": "", "id": taken}, *events[9:]])
    assert refused.returncode == 1 and "line 10: id" in refused.stderr
    [counts] = lines(publish(events))
    assert counts["skipped"] > 40 and counts["published"] + counts["skipped"] == 80
    stored = [router.call(f"/v1/events?type={name}&limit=100")["events"][::-1] for router in three]
    assert sorted(int(event["payload"]) for events in stored for event in events) == list(range(80))
    for shard, events in enumerate(stored):
        assert [int(event["payload"]) for event in events if event["key"]] == list(range(shard + 1, 80, 4))
