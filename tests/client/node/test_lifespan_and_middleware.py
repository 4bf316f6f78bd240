import asyncio
import contextvars
import threading

import pytest

from tardis_client import CannotConnect, Client, Reject, SyncClient
from tests.harness import collect, settled, started, until, wait_for


@pytest.fixture
def router(shared_router):
    return shared_router


async def test_lifespans_run_before_the_first_event_and_backward_after_the_last(router, clients, name):
    client, steps, gate = clients(router, name), [], asyncio.Event()

    @client.lifespan
    async def outer():
        await client.ready()
        await client.publish(name, "")
        await asyncio.sleep(0.1)
        steps.append("outer began")
        yield
        await client.publish(f"{name}.last", "")
        steps.append("outer ended")

    @client.lifespan
    def inner():
        thread = threading.current_thread()
        steps.append("inner began")
        yield
        steps.append(
            f"inner ended on its thread: {threading.current_thread() is thread is not threading.main_thread()}"
        )
        raise OSError("this keeps no other from ending")

    @client.on(name)
    async def handle(event):
        steps.append("handling")
        await gate.wait()
        steps.append("handled")

    async with client:
        assert steps[:2] == ["outer began", "inner began"]
        await until(lambda: "handling" in steps)
        asyncio.get_running_loop().call_later(0.1, gate.set)
    assert steps[2:] == ["handling", "handled", "inner ended on its thread: True", "outer ended"]


@pytest.mark.parametrize("start", [Client.run, Client.__aenter__])
async def test_a_lifespan_that_fails_ends_the_client_before_it_subscribes(router, clients, name, start):
    client, steps = clients(router, name), []

    @client.lifespan
    async def first():
        yield
        steps.append("cleaned up")

    @client.lifespan
    async def second():
        raise OSError("the database is away")
        yield

    client.on(name)(print)
    with pytest.raises(OSError, match="away"):
        await start(client)
    assert (steps, router.counts(name).get("subscriptions", [])) == (["cleaned up"], [])


async def test_a_lifespan_ends_when_the_client_cannot_connect(router, name):
    client, steps = Client(name, url=f"{router.url}/elsewhere"), []

    @client.lifespan
    async def only():
        yield
        steps.append("cleaned up")

    with pytest.raises(CannotConnect):
        await client.run()
    assert steps == ["cleaned up"]


async def test_a_lifespan_that_hangs_does_not_hold_up_the_close(router, clients, name, caplog):
    client = clients(router, name)

    @client.lifespan
    async def hang():
        yield
        await asyncio.Event().wait()

    await started(client)
    await client.close(grace=0)
    assert "a lifespan was still running" in caplog.text


def test_a_sync_client_has_both_and_a_publisher_runs_no_lifespan(router, name):
    client, steps, user = SyncClient(name, url=router.url), [], contextvars.ContextVar("user")

    @client.lifespan
    def connect():
        client.publish(name, "ada")
        yield
        steps.append("ended")

    @client.middleware
    async def set_user(event, call_next):
        user.set(event.payload)
        await call_next(event)

    client.on(name)(lambda event: steps.append(user.get()))
    client.publish(f"{name}.other", "")
    assert router.counts(name)["published"] == 1
    with client:
        wait_for(lambda: steps)
    assert steps == ["ada", "ended"]


async def test_middleware_surrounds_handlers_batches_and_broadcasts(router, clients, name):
    client, steps = clients(router, name), []

    for layer in ("outer", "inner"):

        async def wrap(event, call_next, layer=layer):
            steps.append((layer, event.id, event.batch and len(event.batch)))
            await call_next(event)

        client.middleware(wrap)

    await collect(client, f"{name}.one")
    await collect(client, f"{name}.all", broadcast=True)
    client.on(f"{name}.many", batch=2)(lambda events: None)
    await client.ready()
    expected = []
    for kind, count in (("one", 1), ("all", 1), ("many", 2)):
        first, *_ = await client.publish_many([(f"{name}.{kind}", "")] * count)
        expected += [(layer, first.id, count if kind == "many" else None) for layer in ("outer", "inner")]
        await until(lambda expected=expected: len(steps) == len(expected))
    assert steps == expected


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_middleware_decides_what_becomes_of_the_event(router, clients, name):
    client, handled = clients(router, name), []

    @client.middleware
    async def wrap(event, call_next):
        if event.payload == "forgets to await":
            call_next(event)
        elif event.payload != "skips":
            try:
                await call_next(event)
            except KeyError as error:
                raise Reject("translated") from error

    @client.on(name, max_attempts=1)
    def handle(event):
        handled.append(event.payload)
        raise KeyError

    await started(client)
    await client.publish_many((name, payload) for payload in ("skips", "forgets to await", "translates"))
    assert ((await settled(router, name))["acked"], handled) == (1, ["translates"])
    errors = {each["payload"]: each["error"] for each in router.call(f"/v1/clients/{name}/dead")["events"]}
    assert "write `await call_next(event)`" in errors["forgets to await"] and "translated" in errors["translates"]


def test_a_function_of_the_wrong_kind_is_refused_where_it_is_registered():
    client = Client("any")

    async def one_argument(event): ...

    with pytest.raises(TypeError, match="generator"):
        client.lifespan(lambda: None)
    with pytest.raises(TypeError, match="async def"):
        client.middleware(lambda event, call_next: None)
    with pytest.raises(TypeError, match="call_next"):
        client.middleware(one_argument)


async def test_a_close_does_not_wait_out_its_grace_for_a_lifespan_that_has_not_begun(router, clients, name):
    client, steps = clients(router, name, grace="1h"), []

    @client.lifespan
    async def first():
        steps.append("began")
        yield
        steps.append("cleaned up")

    @client.lifespan
    async def second():
        await asyncio.Event().wait()
        yield

    running = asyncio.create_task(client.run())
    await until(lambda: steps)
    await client.close()
    assert (await running, steps) == (None, ["began", "cleaned up"])
