"""The options, from the library to a real router and back."""

import asyncio
import json
import time
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

from tardis_client import NewEvent, Reject, Retry, SyncClient
from tardis_client._connection.clock import RouterClock
from tests.harness import collect, settled, started, until

SETTINGS = {"delivery_retry_first": "20ms", "delivery_handler_limit": "1s"}


@pytest.fixture
def router(shared_router):
    return shared_router


def states(router, event_id):
    return [delivery["state"] for delivery in router.call(f"/v1/events/{event_id}")["deliveries"]]


async def test_an_event_carries_its_fields_to_the_handler_its_file_and_a_copy(router, start_router, clients, name):
    client = clients(router, name)
    events = await collect(client, name)
    expires = datetime(2999, 1, 1, tzinfo=UTC)
    await client.publish_many(
        [(name, "plain"), NewEvent(name, "all", group="g", timer=name, delay="10ms", expires=expires)]
    )
    await until(lambda: len(events) == 2)
    assert [(e.group, e.timer, e.expires) for e in events] == [(None, None, None), ("g", name, expires)]
    assert "group" not in events[0].as_dict()
    (file,) = [
        each for each in router.data.glob("events/*/*.json") if json.loads(each.read_text()).get("timer") == name
    ]
    other = start_router()
    assert other.cli("publish", "--file", str(file)).returncode == 0
    (copy,) = other.call("/v1/events")["events"]
    assert (copy["group"], datetime.fromisoformat(copy["expires"])) == ("g", expires)


async def test_cancels_and_publishes_take_effect_in_the_order_of_the_calls(router, clients, name):
    web = clients(router, name)

    def set_timer(payload, key=None):
        return web.publish(name, payload, timer=name, key=key, delay="1h")

    calls = [web.cancel(name), set_timer("a"), set_timer("b", "k"), web.cancel(name), set_timer("c", "k")]
    answers = await asyncio.gather(*calls, web.cancel(name, key="other"))
    assert (answers[0], answers[3], answers[5]) == (False, True, False)
    assert [event["payload"] for event in router.call(f"/v1/delayed?timer={name}")["events"]] == ["c"]
    with SyncClient(name, url=router.url) as blocking:
        assert [blocking.cancel(name, key="k"), blocking.cancel(name)] == [True, False]


async def test_a_cancel_never_answers_true_for_an_event_that_has_started(router, clients, name):
    client = clients(router, name)
    events = await collect(client, name)
    await client.publish(name, "", id=name, timer=name, delay="1h")
    assert router.cli("pending", "retry", "--id", name, "--event", name).returncode == 0
    await until(lambda: events)
    assert await client.cancel(name) is False
    assert router.call(f"/v1/delayed?timer={name}")["events"] == []


async def test_a_name_under_thousands_of_keys_is_cancelled_whole(router, clients, name):
    web = clients(router, name)
    await web.publish_many(NewEvent(name, "", timer=name, key=str(key), delay="1h") for key in range(4500))
    assert [await web.cancel(name), await web.cancel(name)] == [True, False]


async def test_a_handler_sets_moves_and_cancels_timers_with_its_ack(router, clients, name):
    client = clients(router, name)

    @client.on(name)
    async def plan(event):
        event.cancel(f"{name}:old")
        event.emit("later", "taken back", timer=f"{name}:both", delay="1h")
        event.cancel(f"{name}:both")
        event.cancel(f"{name}:moved", key="k")
        event.emit("later", "stays", timer=f"{name}:moved", key="k", delay="1h")

    await started(client)
    for timer, key in (("old", "any"), ("both", None), ("moved", "k")):
        await client.publish("later", "earlier", timer=f"{name}:{timer}", key=key, delay="1h")
    await client.publish(name, "")
    await settled(router, name)
    assert [event["payload"] for event in router.call(f"/v1/delayed?timer={name}:*")["events"]] == ["stays"]


async def test_an_event_that_expires_on_its_node_never_starts(router, clients, name):
    client, seen = clients(router, name, concurrency=1), []

    @client.on(name)
    async def handle(event):
        seen.append(event.payload)
        if event.payload == "slow":
            await asyncio.sleep(0.3)

    await started(client)
    for _ in range(5):  # The node learns that its handler is quick, and then takes events ahead.
        await client.publish(name, "quick")
        await settled(router, name)
    _, stale = await client.publish_many([(name, "slow"), NewEvent(name, "stale", expires="150ms")])
    assert (await settled(router, name))["expired"] == 1
    assert "stale" not in seen and states(router, stale.id) == ["expired"]


async def test_an_expired_broadcast_is_not_handled(router, clients, name):
    client = clients(router, name)
    events = await collect(client, name, broadcast=True)
    await client.publish_many([NewEvent(name, "old", expires=datetime(2001, 1, 1, tzinfo=UTC)), (name, "new")])
    await until(lambda: events)
    assert [event.payload for event in events] == ["new"]


async def test_a_timeout_may_be_shorter_or_longer_than_the_routers_limit(router, clients, name):
    client = clients(router, name)

    async def sleep(event):
        await asyncio.sleep(1.6)

    client.on(f"{name}.short", timeout="50ms", max_attempts=1)(sleep)
    client.on(f"{name}.long", timeout="1m")(sleep)
    await started(client)
    _, long = await client.publish_many([(f"{name}.short", ""), (f"{name}.long", "")])
    await settled(router, name)
    (letter,) = router.call(f"/v1/clients/{name}/dead")["events"]
    assert (letter["error"], states(router, long.id)) == ("the handler ran past 50ms (timeout)", ["acked"])


async def test_the_types_of_one_handler_share_its_limit(router, clients, name):
    client, running, release = clients(router, name), [], asyncio.Event()

    @client.on(f"{name}.a", f"{name}.b", max_in_flight=1, timeout="1m")
    async def handle(event):
        running.append(event)
        await release.wait()

    await started(client)
    _, second = await client.publish_many([(f"{name}.a", ""), (f"{name}.b", "")])
    await until(lambda: running)
    assert f"waiting for max_in_flight=1 of {name}.a" in router.cli("trace", second.id).stdout
    assert (len(running), router.counts(name)["limited"]) == (1, 1)
    release.set()
    await settled(router, name)


async def test_a_typed_batch_sets_aside_the_payload_that_does_not_fit(router, clients, name):
    @dataclass
    class View:
        page: int

    client, stored = clients(router, name), []

    @client.on(f"{name}.a", f"{name}.b", batch=8, batch_wait="1h")
    def store(views: list[View], events):
        stored.extend((view.page, event.type[-1]) for view, event in zip(views, events, strict=True))

    await started(client)
    await client.publish_many((f"{name}.{'ab'[n % 2]}", {"page": "five" if n == 5 else n}) for n in range(8))
    counts = await settled(router, name)
    assert sorted(stored) == [(n, "ab"[n % 2]) for n in range(8) if n != 5]
    assert (counts["dead"], counts["failed"]) == (1, 1)


async def test_retry_puts_off_a_whole_batch_and_a_commit_in_one_is_refused(router, clients, name):
    client, sizes = clients(router, name), []

    @client.on(name, batch=300)
    async def store(events):
        sizes.append(len(events))
        if len(sizes) == 1:
            raise Retry("the database is down")

    @client.on(f"{name}.emits", batch=1)
    async def emit(events):
        events[0].emit("other", "")

    await started(client)
    await client.publish_many([(name, "x" * 8000)] * 300 + [(f"{name}.emits", "")])  # The batch takes three frames.
    await settled(router, name)
    assert sizes == [300, 300]
    assert "do not work in a batch" in router.call(f"/v1/clients/{name}/dead")["events"][0]["error"]


async def test_the_node_that_started_last_sets_options_and_a_visitor_only_those_that_it_names(router, clients, name):
    def options():
        limits = router.call(f"/v1/clients/{name}")["limits"]
        return limits["client"]["options"], limits["subscriptions"][name]["options"]

    first = clients(router, name, rate="900/s")
    await collect(first, name, priority=3, backoff=("1m", "6h"), max_attempts=2)
    await first.close()
    await clients(router, name).publish(name, "")
    assert router.cli("subscribe", "--id", name, name, "--count", "1", "--rate", "7/s").returncode == 0
    router.pull(name, name, priority=None, timeout="10s", client={"max_in_flight": 4})
    expected = {"max_attempts": 2, "rate": "7/s", "backoff": [60, 21600], "timeout": 10}
    assert options() == ({"rate": "900/s", "max_in_flight": 4}, expected)
    await collect(clients(router, name), name)
    assert options() == ({}, {})


async def test_a_loop_takes_limits_too(router, clients, name):
    client = clients(router, name, max_in_flight=9)
    await client.publish(name, "")
    events = client.events(name, rate="3/h")
    async for _ in events:
        events.fail(Reject("enough"))
        break
    limits = router.call(f"/v1/clients/{name}")["limits"]
    assert (limits["client"]["options"], limits["subscriptions"][name]["options"]) == (
        {"max_in_flight": 9},
        {"rate": "3/h"},
    )


async def test_events_under_a_rate_that_wait_for_a_slot_do_not_start_together(router, clients, name):
    client, starts = clients(router, name, concurrency=4), []

    @client.on(f"{name}.plain")
    async def plain(event):
        await asyncio.sleep(float(event.payload))

    @client.on(f"{name}.rated", rate="5/s")
    async def rated(event):
        starts.append(time.monotonic())

    await started(client)
    await client.publish_many([(f"{name}.plain", "0")] * 200)  # The node learns to take events ahead.
    await settled(router, name)
    await client.publish_many([(f"{name}.plain", "0.45")] * 4)
    await client.publish_many([(f"{name}.rated", "")] * 4)
    await settled(router, name)
    assert len(starts) == 4 and min(third - first for first, third in zip(starts, starts[2:], strict=False)) > 0.2


async def test_a_batch_under_a_rate_starts_however_long_it_takes_to_arrive(router, clients, name, monkeypatch):
    monkeypatch.setattr(RouterClock, "delay_since", lambda *_: 60)
    client = clients(router, name)
    batches = await collect(client, name, batch=2, rate="50/s")
    await client.publish_many([(name, "")] * 4)
    assert (await settled(router, name))["failed"] == 0
    assert list(map(len, batches)) == [2, 2]


async def test_a_thread_past_its_timeout_counts_toward_its_limit_until_it_returns(router, clients, name):
    client, steps = clients(router, name), []

    @client.on(name, max_in_flight=1, timeout="50ms", max_attempts=1)
    def slow(event):
        steps.append("in")
        time.sleep(0.3)
        steps.append("out")

    await started(client)
    await client.publish_many([(name, "")] * 2)
    await settled(router, name)
    errors = [letter["error"] for letter in router.call(f"/v1/clients/{name}/dead")["events"]]
    assert (steps, errors) == (["in", "out"] * 2, ["the handler ran past 50ms (timeout)"] * 2)


async def test_an_event_that_expires_while_a_loops_batch_fills_never_reaches_the_body(router, clients, name):
    client = clients(router, name)
    await client.publish_many([NewEvent(name, "stale", expires="700ms"), (name, "fresh")])
    events = client.events(name, max_attempts=1, timeout="1m")
    async for batch in events.batches(5, within="1s"):
        events.ack()
        assert [event.payload for event in batch] == ["fresh"]
        break
    counts = await settled(router, name)
    assert (counts["expired"], counts["dead"]) == (1, 0)
