"""Commits and state, with a list of routers or a standby."""

import asyncio
import json

import pytest

from tardis_client import Refused
from tests.cluster.rig import key_of
from tests.cluster.test_standbys import named
from tests.harness import PATIENCE, settled, started, until


async def test_state_is_read_at_its_keys_shard_and_listed_and_counted_over_all(three, clients, name):
    counter, keys = clients(three, name), [key_of(n % 3, 3, prefix) for n, prefix in enumerate("abcdef")]

    @counter.on(name)
    async def count(event):
        event.state.set("seen", (await event.state.get("seen")).get("seen", "") + event.payload)
        event.state.labels = ["counted"]

    await three.reached_by(counter)
    await asyncio.gather(*(counter.publish(name, digit, key=key) for digit in "123" for key in keys))
    await until(lambda: three.counts(name, "acked") == [6, 6, 6])
    reader = clients(three, "reader")
    assert [(await reader.get_state(key, of=name, fields="all")).fields for key in keys] == [{"seen": "123"}] * 6
    assert [state.key async for state in reader.list_states(of=name)] == keys
    assert await reader.count_states(of=name) == {"counted": 6}
    with pytest.raises(Refused, match="shard 1 of 3, which is not in the list"):
        await clients(three[0], "reader").get_state(keys[1], of=name)


async def test_a_commit_that_emits_another_shards_key_changes_nothing_and_says_why(three, clients, name):
    mover, ours = clients(three, name), key_of(0, 3)

    @mover.on(name)
    async def move(event):
        event.state.head = "moved"
        event.emit(f"{name}.moved", "", key=ours)
        event.emit(f"{name}.moved", "", key=key_of(1, 3))

    await three.reached_by(mover)
    await mover.publish(name, "", key=ours)
    await until(lambda: three.counts(name, "dead") == [1, 0, 0])
    dead = json.dumps(three[0].call(f"/v1/clients/{name}/dead"))
    assert "belongs to shard 1 of 3, and this router is shard 0; a commit stays on its own shard" in dead
    assert await mover.get_state(ours) is None
    assert [router.call(f"/v1/events?type={name}.moved")["events"] for router in three] == [[], [], []]


async def test_a_handler_that_began_under_one_leader_commits_once_under_the_next(join, clients):
    leader, standby = join(storage_lease="2s"), join(storage_lease="2s")
    counter, waiting, go_on = clients(named(standby, leader), "counter"), asyncio.Event(), asyncio.Event()

    @counter.on("add")
    async def add(event):
        if event.payload == "b":
            waiting.set()
            await go_on.wait()
        event.state.set("seen", (await event.state.get("seen")).get("seen", "") + event.payload)
        event.emit("added", event.payload)

    await started(counter)
    await counter.publish_many([{"type": "add", "payload": letter, "key": "k"} for letter in "abc"])
    await until(waiting.is_set)
    leader.kill()
    go_on.set()
    await counter.publish("other", "", timeout=PATIENCE)
    await settled(standby, "counter")
    assert (await counter.get_state("k", fields="all")).fields == {"seen": "abc"}
    assert sorted(event["payload"] for event in standby.call("/v1/events?type=added")["events"]) == ["a", "b", "c"]


async def test_a_router_that_holds_state_takes_no_number_that_would_strand_it(router, clients):
    keeper = clients(router, "keeper")

    @keeper.on("t")
    async def keep(event):
        event.state.head = "kept"

    await started(keeper)
    await keeper.publish("t", "", key=key_of(1, 3))
    await settled(router, "keeper")
    await keeper.close()
    router.kill()
    router.settings = {"cluster_shard": 0, "cluster_shards": 3}
    router.launch()
    assert router.process.popen.wait(PATIENCE) == 1
    assert "while it holds state ('keeper' has 1)" in router.log
    router.settings = {"cluster_shard": 1, "cluster_shards": 3}
    assert router.start().counts("keeper")["states"] == 1
