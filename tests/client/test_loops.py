import asyncio

import pytest

from tardis_client import CannotConnect, Client, Reject, SyncClient
from tests.harness import settled, until, wait_for

SETTINGS = {"delivery_retry_first": "1h", "delivery_retry_max": "1h"}


def outcomes(router, receipt):
    [delivery] = router.call(f"/v1/events/{receipt['id']}")["deliveries"]
    return [attempt["outcome"] for attempt in delivery["attempts"]]


def publish(router, name, count):
    return [router.publish(name, str(number)) for number in range(count)]


@pytest.mark.parametrize("leave", ["break", "raise", "cancel"])
async def test_the_event_at_which_a_loop_is_left_fails_and_the_earlier_ones_are_acked(
    shared_router, clients, name, leave
):
    first, second, third = publish(shared_router, name, 3)
    events = clients(shared_router, name).events(name)  # Holding this does not keep the event.

    async def consume():
        async for event in events:
            if event.payload == "1":
                if leave == "break":
                    break
                if leave == "raise":
                    raise KeyError
                asyncio.current_task().cancel()
                await asyncio.Event().wait()

    ending = await asyncio.gather(consume(), return_exceptions=True)
    await until(lambda: outcomes(shared_router, second) == ["failed"] and not shared_router.counts(name)["in_flight"])
    assert (ending == [None]) == (leave == "break")
    assert outcomes(shared_router, first) == ["acked"]
    assert [(event["id"], event["attempt"]) for event in shared_router.pull(name, name)] == [(third["id"], 1)]


async def test_the_body_can_decide_for_itself_and_closing_sends_its_word(shared_router, name):
    first, second, third = publish(shared_router, name, 3)
    async with Client(name, url=shared_router.url) as client:
        events = client.events(name)
        async for event in events:
            if event.payload == "0":
                events.fail(Reject("no such customer"))
            else:
                events.ack()
                break
        with pytest.raises(RuntimeError, match="no current event"):
            events.ack()
    assert (outcomes(shared_router, first), outcomes(shared_router, second)) == (["rejected"], ["acked"])
    assert [(event["id"], event["attempt"]) for event in shared_router.pull(name, name)] == [(third["id"], 1)]


async def test_closing_lets_the_body_finish_and_publish_and_then_ends_the_loop(shared_router, clients, name):
    publish(shared_router, name, 2)
    client, receipts = clients(shared_router, name), []
    async for _ in client.events(name):
        closing = asyncio.create_task(client.close())
        await until(lambda: client._closed)
        receipts.append(await client.publish(f"done {name}", ""))
    await closing
    counts = shared_router.counts(name)
    assert (len(receipts), counts["acked"], counts["pending"]) == (1, 1, 1)


async def test_a_busy_loop_leaves_the_other_events_to_other_nodes(shared_router, clients, name):
    publish(shared_router, name, 5)
    seen = []

    async def consume():
        async for event in clients(shared_router, name).events(name):
            seen.append(event.payload)

    async for _ in clients(shared_router, name).events(name):
        other = asyncio.create_task(consume())
        await until(lambda: len(seen) == 4)
        break
    other.cancel()
    assert seen == ["1", "2", "3", "4"]


async def test_a_loop_raises_what_ends_its_connection():
    with pytest.raises(CannotConnect, match="not a router's URL"):
        async for _ in Client("billing", url="nonsense").events("a"):
            pass


def test_a_plain_loop_follows_the_same_rules(shared_router, name):
    first, second = publish(shared_router, name, 2)
    with pytest.raises(KeyError), SyncClient(name, url=shared_router.url) as client:
        for event in client.events(name):
            if event.payload == "1":
                raise KeyError
    assert (outcomes(shared_router, first), outcomes(shared_router, second)) == (["acked"], ["failed"])


def test_a_plain_loop_can_close_its_own_client(shared_router, name):
    publish(shared_router, name, 2)
    client, seen = SyncClient(name, url=shared_router.url, grace=3600), []
    for event in client.events(name):
        seen.append(event.payload)
        client.close()
    assert (seen, shared_router.counts(name)["acked"]) == (["0"], 1)
    wait_for(lambda: shared_router.counts(name)["nodes"] == 0)


async def test_a_sync_clients_events_can_be_awaited_on_any_loop(shared_router, name):
    publish(shared_router, name, 2)
    async with SyncClient(name, url=shared_router.url).async_client as client:
        async for event in client.events(name):
            if event.payload == "1":
                await client.close()
    assert (await settled(shared_router, name))["acked"] == 2
