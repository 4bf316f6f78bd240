"""A router that is killed, frozen or emptied while the library works."""

import asyncio
import shutil
import signal

import pytest

from tests.harness import until, wait_for
from tests.proxy import DOWN, Proxy
from tests.server.failover.rig import LEASE, leader_of

KEYS = 4
TRAFFIC = f"""
const client = new Client(NAME);
client.on("work", {{ maxAttempts: 1 }}, (event) => say([event.key, event.json()]));
const publish = async (key) => {{
  let count = 0;
  for (; !existsSync("enough"); await sleep(5)) {{
    await Promise.all([count++, count++].map((n) => client.publish("work", n, {{ key, timeout: 60 }})));
  }}
  return count;
}};
const serving = serve(client);
say(await Promise.all(Array.from({{ length: {KEYS} }}, (_, key) => publish(String(key)))).then((sent) => ({{ sent }})));
await serving;
"""
"""A program that publishes numbers under each key until it is told, and says each one that it handles."""


def go_on(program):
    program.heard(len(program.said) + 50)


def assert_each_was_stored_and_handled_once_in_order(program, router, name):
    go_on(program)
    program.tell("enough")
    [sent] = wait_for(lambda: [each["sent"] for each in program.said if isinstance(each, dict)])
    wait_for(lambda: router.request(f"/v1/clients/{name}")[1].get("acked") == sum(sent), timeout=60)
    assert router.counts(name)["published"] == sum(sent)
    handled = [each for each in program.said if isinstance(each, list)]
    assert [[n for key, n in handled if key == str(each)] for each in range(KEYS)] == [list(range(n)) for n in sent]
    assert program.process.stop() == 0


def test_traffic_outlasts_a_router_that_is_killed_midway(router, node, name):
    program = node(router.url, TRAFFIC)
    for _ in range(2):
        go_on(program)
        router.kill()
        router.start()
    assert_each_was_stored_and_handled_once_in_order(program, router, name)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_traffic_follows_a_standby_that_takes_over(postgres, start_router, node, name, fault):
    settings = {"storage_url": postgres.url(), "storage_schema": name, "storage_lease": LEASE}
    leader = leader_of(start_router(**settings))
    standby = start_router(**settings)
    program = node(f"{standby.url},{leader.url.removeprefix('http://')}", TRAFFIC)
    go_on(program)
    leader.process.send(fault)
    leader_of(standby)
    assert_each_was_stored_and_handled_once_in_order(program, standby, name)
    assert "no answer within 10 s" not in program.log


def test_a_slow_handler_keeps_its_event_across_a_restart_and_its_ack_is_resent(start_router, node, name):
    code = """
    const client = new Client(NAME);
    client.on("slow", async (event) => { say(event.attempt); await told("finish"); say("done"); });
    await serve(client);
    """
    router = start_router(delivery_ack_timeout="6s", delivery_retry_first="10ms")
    program = node(router.url, code).ready()
    router.publish("slow")
    program.heard(1)
    router.kill()
    router.start()
    router.publish("clock", delay=8)
    assert router.pull("clock", "clock", wait=25)
    router.kill()
    program.tell("finish")
    program.heard(2)
    router.start()
    wait_for(lambda: router.counts(name)["acked"] == 1)
    assert program.said == [1, "done"] and router.counts(name)["failed"] == 0


async def test_the_events_of_a_lost_answer_come_again_with_no_attempt_counted(shared_router, node, name):
    code = """
    const client = new Client(NAME);
    client.on(NAME, async (event) => { say([event.payload, event.attempt]); await told("finish"); });
    await serve(client);
    """
    shared_router.publish(name, "lost")
    async with Proxy(shared_router.port) as proxy:
        proxy.stall(DOWN)
        program = node(proxy.url, code)
        await until(lambda: shared_router.counts(name).get("in_flight"))
        proxy.cut()
        proxy.resume()
        await asyncio.to_thread(program.heard, 1)
        proxy.cut()
        shared_router.publish(name, "next")
        assert await asyncio.to_thread(program.heard, 2) == [["lost", 1], ["next", 1]]


def test_a_router_that_starts_empty_gets_the_subscriptions_and_their_options_again(router, node, name):
    code = """
    const client = new Client(NAME, { maxInFlight: 5 });
    client.on("a", { maxAttempts: 3 }, (event) => say(event.payload));
    await serve(client);
    """
    program = node(router.url, code).ready()
    router.kill()
    shutil.rmtree(router.data)
    router.start().publish("a", "again")
    assert program.heard(1) == ["again"]
    details = router.call(f"/v1/clients/{name}")
    assert (details["max_attempts"], details["limits"]["client"]["options"]) == ({"a": 3}, {"max_in_flight": 5})
