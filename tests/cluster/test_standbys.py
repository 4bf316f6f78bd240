"""A URL that names a router with its standbys."""

import asyncio
import json
import signal
import socket
from types import SimpleNamespace

from tests.harness import PATIENCE, settled, started, until


def named(*routers):
    return SimpleNamespace(url="http://" + ",".join(f"127.0.0.1:{router.port}" for router in routers))


async def test_a_client_leaves_a_frozen_leader_and_keeps_the_event_that_it_is_running(join, clients):
    leader, standby = join(storage_lease="3s"), join(storage_lease="3s")
    both = named(standby, leader)
    shop, billing = clients(both, "shop"), clients(both, "billing")
    attempts, finish = [], asyncio.Event()

    @billing.on("slow")
    async def slow(event):
        attempts.append(event.attempt)
        await finish.wait()

    await started(billing)
    first = await shop.publish("slow", "")
    await until(lambda: attempts)
    leader.process.send(signal.SIGSTOP)
    assert not (await shop.publish("other", "", timeout=PATIENCE)).duplicate
    await until(lambda: standby.counts("billing")["nodes"])
    finish.set()
    await settled(standby, "billing")
    trace = await asyncio.to_thread(standby.cli, "trace", first.id, "--json", "--url", named(leader, standby).url)
    assert [attempt["outcome"] for attempt in json.loads(trace.stdout)["deliveries"][0]["attempts"]] == ["acked"]
    assert attempts == [1]


async def test_an_address_that_accepts_and_never_answers_holds_up_no_other(router, clients, caplog):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        both = named(SimpleNamespace(port=mute.getsockname()[1]), router)
        assert (await clients(both, "shop").publish("t", "", timeout=4)).seq == 1
    assert not caplog.records


async def test_two_routers_that_are_joined_by_a_comma_are_reported(start_router, clients, caplog):
    await started(clients(named(start_router(), start_router()), "shop"))
    await until(lambda: "put spaces between different routers" in caplog.text)
