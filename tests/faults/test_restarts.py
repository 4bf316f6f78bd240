import asyncio
import time

from tests.harness import started, until, wait_for


def test_a_kill_keeps_delays_back_off_and_attempt_counts(faulty_router):
    router = faulty_router().start()
    router.pull("billing", "job")
    router.publish("job", "backing off")
    for delay in (0, 2.5):
        [event] = wait_for(lambda: router.pull("billing", "job", wait=1))
        not_before = time.time() + delay
        router.call("/v1/clients/billing/nack", {"leases": [event["lease"]], "delay": delay})
    router.publish("job", "delayed", delay=2.5)
    router.publish("job", "in flight")
    assert [event["payload"] for event in router.pull("billing", "job")] == ["in flight"]
    router.kill()

    router.start()
    attempts, arrived = {}, {}

    def all_came():
        for event in (events := router.pull("billing", "job", wait=1)):
            attempts.setdefault(event["payload"], event["attempt"])
            arrived.setdefault(event["payload"], time.time())
            router.ack("billing", events)
        return len(attempts) == 3

    wait_for(all_came)
    assert attempts == {"backing off": 3, "delayed": 1, "in flight": 2}
    assert min(arrived["backing off"], arrived["delayed"]) >= not_before - 0.01


async def test_a_wall_clock_that_jumps_drops_no_node_and_ends_no_lease(faulty_router, clients):
    router = faulty_router(delivery_ack_timeout="10m")
    router.set_fault(clock=0)
    router.start()
    worker, begun, go_on = clients(router, "billing"), [], asyncio.Event()

    @worker.on("job")
    async def handle(event):
        begun.append(event)
        await go_on.wait()

    await started(worker)
    ids = []
    for offset in (0, 3600, -3600, 0):
        router.set_fault(clock=offset)
        ids.append(router.publish("job")["id"])
        await until(lambda: len(begun) >= len(ids))
        assert abs(begun[-1].published_at.timestamp() - time.time() - offset) < 600
        # The router has looked at its timers since the jump once a delayed event has come due.
        router.pull("timer", "tick")
        router.publish("tick", delay=0.05)
        router.ack("timer", wait_for(lambda: router.pull("timer", "tick", wait=1)))
        counts = router.counts("billing")
        assert (counts["nodes"], counts["in_flight"], counts["failed"]) == (1, len(ids), 0)
    go_on.set()
    await until(lambda: router.counts("billing")["acked"] == 4)
    assert [event.id for event in begun] == ids and len(set(ids)) == 4


def test_a_large_backlog_is_all_there_after_a_kill_and_the_start_logs_its_progress(start_router):
    router = start_router(storage_event_files=False)
    router.pull("away", "order.*")
    for _ in range(20):
        router.call("/v1/events", [{"type": "order.placed", "payload": "x" * 700}] * 1000)
    router.kill()
    [first] = router.start().pull("away", "order.*")
    assert (first["seq"], first["payload"]) == (1, "x" * 700)
    assert router.counts("away")["pending"] == 20_000
    assert "reading " in router.log
