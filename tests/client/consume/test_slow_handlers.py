import asyncio
import threading
import time
from itertools import pairwise

from tests.harness import PATIENCE, collect, settled, started, until


async def test_handlers_that_outlast_the_lease_run_once_and_the_node_stays_alive(start_router, clients):
    router = start_router(delivery_ack_timeout="4s", delivery_heartbeat="500ms", delivery_node_timeout="5s")
    node, calls = clients(router, "billing"), []

    @node.on("waits")
    async def waits(event):
        calls.append("waits")
        await asyncio.sleep(7)

    @node.on("sleeps")
    def sleeps(event):
        calls.append("sleeps")
        time.sleep(7)
        calls.append("woke")

    node.on("quick")(lambda event: calls.append("quick"))
    await started(node)
    await node.publish_many([("waits", ""), ("sleeps", "")])
    await until(lambda: len(calls) == 2)
    await node.publish("quick", "")
    counts = await settled(router, "billing")
    assert calls == ["waits", "sleeps", "quick", "woke"]
    assert (counts["delivered"], counts["failed"], counts["nodes"]) == (3, 0, 1)


async def test_a_slow_node_hoards_nothing_so_a_late_one_takes_half_of_the_rest(router, clients):
    # Both nodes finish an event at each beat, so the count of beats is the time that it all took.
    handled, busy, beat = {"early": 0, "late": 0}, set(), asyncio.Condition()

    async def start(which):
        node = clients(router, "billing", concurrency=1)

        @node.on("job")
        async def handle(event):
            async with beat:
                busy.add(which)
                await beat.wait()
            handled[which] += 1

        await started(node)

    await clients(router, "shop").publish_many([("job", "")] * 20)
    await start("early")
    for number, nodes in enumerate([1] + [2] * 9 + [1]):
        if number == 1:
            await start("late")
        await until(lambda nodes=nodes: len(busy) == nodes)
        await asyncio.sleep(0.15)  # The handlers' work: more than a node asks ahead for.
        assert router.counts("billing")["in_flight"] == nodes
        async with beat:
            busy.clear()
            beat.notify_all()
    await settled(router, "billing")
    assert sorted(handled.values()) in ([10, 10], [9, 11])


async def test_past_the_limit_a_coroutine_is_cancelled_and_a_thread_keeps_its_slot(start_router, clients, caplog):
    router = start_router(delivery_handler_limit="500ms", delivery_retry_first="10ms")
    node, calls, go = clients(router, "billing", concurrency=1), [], threading.Event()

    @node.on("waits", max_attempts=2)
    async def waits(event):
        try:
            await asyncio.Event().wait()
        finally:
            calls.append(event.attempt)

    node.on("blocks", max_attempts=1)(lambda event: go.wait(PATIENCE))
    quick = await collect(node, "quick")
    await node.publish("waits", "")
    assert (await settled(router, "billing"))["dead"] == 1
    assert calls == [1, 2]
    assert "ran past 0.5 s (delivery.handler_limit)" in caplog.text

    await node.publish("blocks", "")
    assert (await settled(router, "billing"))["dead"] == 2
    await node.publish("quick", "")
    assert (router.counts("billing")["in_flight"], quick) == (0, [])
    go.set()
    await until(lambda: quick)


async def test_handlers_that_never_wait_leave_the_loop_its_turns_whatever_the_concurrency(router, clients):
    node, handled = clients(router, "billing", concurrency=64), []

    @node.on("computes")
    async def computes(event):
        time.sleep(0.006)
        handled.append(event)

    await started(node)
    router.call("/v1/events", [{"type": "computes", "payload": ""}] * 64)
    steps, deadline = [0], time.monotonic() + PATIENCE
    while len(handled) < 64 and time.monotonic() < deadline:
        await asyncio.sleep(0)
        if len(handled) > steps[-1]:
            steps.append(len(handled))
    assert steps[-1] == 64
    assert max(after - before for before, after in pairwise(steps)) <= 4
