"""Recording which event was published in answer to which."""

import asyncio
import json

import pytest
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from tardis_client import InvalidEvent, NewEvent, SyncClient
from tardis_client import sqlalchemy as outbox
from tardis_client.flows import App, Flow
from tests.harness import collect, settled, started, until


def causes(router, name):
    return {event["payload"]: event.get("cause") for event in router.call(f"/v1/events?type={name}.out")["events"]}


async def test_whatever_a_handler_publishes_has_its_event_as_cause_until_it_returns(router, clients, name, tmp_path):
    client, other, blocking = clients(router, name), clients(router, f"{name}-other"), SyncClient(name, url=router.url)
    out, returned, later = f"{name}.out", asyncio.Event(), []
    engine = create_engine(f"sqlite:///{tmp_path}/outbox.db")
    outbox.metadata.create_all(engine)

    async def outlive():
        await returned.wait()
        await client.publish(out, "after it returned")

    @client.on(name)
    async def handle(event):
        event.emit(out, "emit")
        await other.publish_many([(out, "another client"), NewEvent(out, "chosen", cause="mine")])
        await asyncio.gather(
            asyncio.create_task(client.publish(out, "task")), asyncio.to_thread(blocking.publish, out, "thread")
        )
        with Session(engine) as session, session.begin():
            outbox.publish(session, out, "outbox")
        later.append(asyncio.create_task(outlive()))

    @client.on(f"{name}.next")
    async def next_one(event):  # It may run on the same task.
        returned.set()
        await later[0]

    await started(client)
    first = await client.publish(name, "")
    await settled(router, name)
    await client.publish(f"{name}.next", "")
    await client.publish(out, "outside")
    await settled(router, name)
    await outbox.Relay(engine, name, url=router.url).drain()
    blocking.close()
    expected = dict.fromkeys(["emit", "another client", "task", "thread", "outbox"], first.id)
    assert causes(router, name) == expected | {"chosen": "mine", "after it returned": None, "outside": None}


async def test_handlers_side_by_side_each_keep_their_own_cause(router, clients, name):
    client, blocking = clients(router, name), SyncClient(name, url=router.url)
    client.on(name)(lambda event: blocking.publish(f"{name}.out", event.id))
    events = await collect(client, f"{name}.out")
    await client.publish_many([(name, "")] * 100)
    await until(lambda: len(events) == 100)
    blocking.close()
    assert [event.cause for event in events] == [event.payload for event in events]
    assert events[0].as_dict()["cause"] == events[0].payload


async def test_a_broadcast_and_a_loop_are_causes_and_a_batch_is_none(router, clients, name):
    client, out = clients(router, name), f"{name}.out"
    client.on(f"{name}.all", broadcast=True)(lambda event: client_publish("broadcast"))
    client.on(f"{name}.many", batch=1)(lambda events: client_publish("batch"))

    def client_publish(payload):
        return client.publish(out, payload)

    await started(client)
    heard, _, looped = await client.publish_many((f"{name}.{kind}", "") for kind in ("all", "many", "loop"))
    async for _ in (events := client.events(f"{name}.loop")):
        await client.publish(out, "loop")
        events.ack()
        break
    await client.publish(out, "after the loop")
    await until(lambda: len(causes(router, name)) == 4)
    assert causes(router, name) == {"broadcast": heard.id, "loop": looped.id, "batch": None, "after the loop": None}


async def test_what_a_flows_step_publishes_is_in_the_story_of_the_event_that_started_it(router, clients, name):
    app, client = App(name, url=router.url), clients(router, name)

    @app.step("tell@1")
    async def tell(context):
        await client.publish(f"{name}.out", "from the step")

    flow = Flow("order", on=name, start="tell")
    flow.step("tell", run="tell@1", next="end")
    app.add(flow)
    async with app:
        await app.ready()
        first = await client.publish(name, {}, key="k")
        await until(lambda: causes(router, name))
    assert f"{name}.out" in [event["type"] for event in router.call(f"/v1/stories/{first.id}")["events"]]


async def test_a_cause_is_checked_plays_no_part_in_a_resend_and_is_in_the_events_file(router, clients, name):
    with pytest.raises(InvalidEvent, match="cause"):
        await clients(router, name).publish(name, "", cause="")
    receipts = [router.publish(f"{name}.out", "once", id=name, cause=cause) for cause in ("first", "second")]
    assert ([receipt["duplicate"] for receipt in receipts], causes(router, name)) == ([False, True], {"once": "first"})
    router.pull(name, f"{name}.out")
    files = [json.loads(path.read_text()) for path in router.data.glob("events/*/*.json") if name in path.read_text()]
    assert "first" in [each.get("cause") for each in files]
