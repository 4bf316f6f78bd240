"""`close`. Each program must end by itself, which shows that nothing is left to keep it alive."""

import asyncio
import signal

from tests.harness import until
from tests.proxy import DOWN, Proxy


def test_a_running_handler_finishes_and_publishes_and_no_other_starts(shared_router, node, name):
    code = """
    const client = new Client(NAME);
    client.on(NAME, async () => {
      say("started");
      await once(process, "SIGTERM");
      say("closing");
      await told("finish");
      client.publish(`${NAME}.done`, "not awaited");
    });
    await serve(client);
    await assert.rejects(client.publish(NAME, ""), ClientClosed);
    """
    program = node(shared_router.url, code).ready()
    shared_router.publish(name)
    program.heard(1)
    program.process.send(signal.SIGTERM)
    program.heard(2)
    shared_router.publish(name)
    program.tell("finish")
    assert program.result() == ["started", "closing", "closed"]
    assert shared_router.counts(name).items() >= {"acked": 1, "published": 1, "pending": 1, "in_flight": 0}.items()


def test_handlers_that_outlast_a_shortened_grace_are_aborted_and_cost_no_attempt(shared_router, node, name):
    code = """
    const client = new Client(NAME, { grace: "1h" });
    client.on(NAME, async ({ payload }, { signal }) => {
      say("started");
      await (payload === "hangs" ? new Promise(() => {}) : once(signal, "abort"));
      if (payload === "throws") throw signal.reason;
    });
    told("close").then(() => Promise.all([client.close(), client.close({ grace: 0.1 })]));
    await serve(client);
    """
    program = node(shared_router.url, code).ready()
    for payload in ("returns", "throws", "hangs"):
        shared_router.publish(name, payload)
    program.heard(3)
    program.tell("close")
    program.result()
    assert [event["attempt"] for event in shared_router.pull(name, name, max=3)] == [1, 1, 1]


async def test_an_event_that_is_on_its_way_at_the_close_is_given_back(shared_router, node, name):
    code = """
    const client = new Client(NAME);
    client.on(NAME, () => say("started"));
    process.on("SIGTERM", () => say("closing"));
    await serve(client);
    """
    async with Proxy(shared_router.port) as proxy:
        program = await asyncio.to_thread(node(proxy.url, code).ready)
        while not shared_router.counts(name)["in_flight"]:  # The stall may catch the answer of an empty pull instead.
            proxy.resume()
            await asyncio.sleep(0.1)
            proxy.stall(DOWN)
            shared_router.publish(name)
        program.process.send(signal.SIGTERM)
        await until(lambda: "closing" in program.said)
        proxy.resume()
        said = await asyncio.to_thread(program.result)
    assert said[said.index("closing") :] == ["closing", "closed"]
    assert {event["attempt"] for event in shared_router.pull(name, name, max=100)} == {1}


def test_a_frozen_router_does_not_hold_up_the_close(router, node):
    code = """
    const client = new Client(NAME, { grace: 0 });
    client.on(NAME, () => {});
    const published = told("frozen").then(() => Promise.all([outcome(client.publish(NAME, "")), client.close()]));
    await serve(client);
    say((await published)[0]);
    """
    program = node(router.url, code).ready()
    router.process.send(signal.SIGSTOP)
    program.tell("frozen")
    [error] = program.result()
    assert (error["name"], error["maybeStored"]) == ("ClientClosed", True)
