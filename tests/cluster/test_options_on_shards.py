import asyncio
import json

import pytest

from tardis_client import CannotConnect, Client, Refused, TimedOut
from tardis_client.protocol import shard_of
from tests.cluster.rig import key_of, shards
from tests.harness import collect, until


async def test_a_timer_lives_on_the_shard_of_its_key_or_name_and_a_cancel_reaches_all(three, clients, name):
    def timers():
        return [len(router.call(f"/v1/delayed?timer={name}")["events"]) for router in three]

    web = clients(three, name)
    keys = [None, None, *(key_of(shard, 3) for shard in range(3))]
    await asyncio.gather(*(web.publish(name, "", timer=name, key=key, delay="1h") for key in keys))
    assert timers() == [1 + (shard == shard_of(name, 3)) for shard in range(3)]
    assert await web.cancel(name, key=keys[2]) and "Cancelled" in three.cli("cancel", name, "--key", keys[3]).stdout
    with pytest.raises(Refused, match="only 1 were asked"):
        await clients(three[0], name).cancel(f"{name}-other")
    assert (sum(timers()), await web.cancel(name), sum(timers())) == (2, True, 0)


async def test_a_cancel_raises_while_a_shard_is_away(start_fleet, clients):
    fleet = start_fleet(*shards(2))
    fleet[1].kill()
    with pytest.raises(TimedOut):
        await clients(fleet, "web").cancel("reminder", timeout=2)


async def test_max_in_flight_holds_in_total(three, clients, name):
    client, running = clients(three, name), []

    @client.on(name, max_in_flight=4)
    async def hang(event):
        running.append(event)
        await asyncio.Event().wait()

    await three.reached_by(client)
    await asyncio.gather(*(client.publish(name, "", key=key_of(n % 3, 3, f"k{n}")) for n in range(12)))
    await until(lambda: len(running) == 4)
    assert three.counts(name, "in_flight") == [2, 1, 1]


async def test_a_schedule_ticks_on_one_shard(three, clients, name):
    client, ticks = clients(three, name), []
    client.every("100ms", name="sweep")(ticks.append)
    await three.reached_by(client)
    await until(lambda: len(ticks) >= 5)
    assert [bool(count) for count in three.counts(name, "published")].count(True) == 1
    listed = [json.loads(line) for line in three.cli("schedule", "list", "--json").stdout.splitlines()]
    assert [each["name"] for each in listed if each["client"] == name] == ["sweep"]
    assert three.cli("schedule", "run", "--id", name, "sweep").returncode == 0
    await client.close()
    assert three.cli("schedule", "remove", "--id", name, "sweep").returncode == 0
    assert three.counts(name, "subscriptions") == [[]] * 3


async def test_routers_without_numbers_refuse_limits_and_schedules_but_not_priorities(start_fleet, clients):
    fleet = start_fleet({}, {})
    await collect(clients(fleet, "plain"), "t", priority=3)
    limited, scheduled = Client("limited", url=fleet.url, rate="5/s"), Client("scheduled", url=fleet.url)
    limited.on("t")(print)
    scheduled.cron("@daily", name="nightly")(print)
    for client in (limited, scheduled):
        with pytest.raises(CannotConnect, match="limits and schedules need shards"):
            await client.run()
