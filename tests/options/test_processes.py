"""The options with nodes in processes of their own, through kills and restarts. Times are for the benchmarks."""

import asyncio
import json
import signal
from collections import Counter, defaultdict
from datetime import datetime
from itertools import pairwise

import pytest

from tardis_client import NewEvent, SyncClient
from tests.harness import wait_for
from tests.options.nodes import Nodes
from tests.server.failover.conftest import database, join, shared_cluster  # noqa: F401 (fixtures)
from tests.server.failover.rig import leader_of

MAIL = """
    client = Client("mail", rate="5/s")

    @client.on("mail.news", max_attempts=99)
    async def news(event):
        started(event)
        if event.payload == "bad":
            raise ValueError("no such address")

    @client.on("mail.reset", priority=10)
    async def reset(event):
        started(event)
"""


def publish(router, events):
    events = list(events)
    with SyncClient("web", url=router.url) as web:
        for start in range(0, len(events), 10_000):
            web.publish_many(events[start : start + 10_000], timeout=60)


def start_nodes(spawn, router, client_id, body, count=3):
    nodes = Nodes(spawn, router.url, body).add(count)
    wait_for(lambda: router.counts(client_id).get("nodes") == count and not router.counts(client_id)["undeclared"])
    wait_for(lambda: router.counts(client_id)["subscriptions"])
    return nodes


def test_three_nodes_keep_a_rate_through_a_restart_and_nothing_dies_of_waiting(start_router, spawn):
    router = start_router(delivery_retry_max="1s")
    nodes = start_nodes(spawn, router, "mail", MAIL)
    publish(router, [("mail.news", "bad")] + [("mail.news", str(n)) for n in range(200)])
    nodes.wait_for_more(15)
    router.kill()
    router.start()
    nodes.wait_for_more(15)
    starts = nodes.starts()
    assert all(later["time"] - first["time"] > 1 for first, later in zip(starts, starts[6:], strict=False))
    assert Counter(start["payload"] for start in starts)["bad"] >= 3
    assert router.counts("mail")["dead"] == 0 and all(node.stdout for node in nodes)


def test_a_node_that_was_frozen_starts_no_burst(router, spawn):
    nodes = start_nodes(spawn, router, "mail", MAIL, count=1)
    nodes[0].send(signal.SIGSTOP)
    publish(router, [("mail.news", "")] * 50)
    wait_for(lambda: router.counts("mail")["in_flight"] == 16)
    wait_for(lambda: router.call("/v1/clients/mail")["limits"]["client"]["limit"] is None)
    nodes[0].send(signal.SIGCONT)
    nodes.wait_for_more(12)
    starts = nodes.starts()
    assert starts[11]["time"] - starts[0]["time"] > 1


def test_a_reset_passes_a_hundred_thousand_newsletters_and_hurries_the_one_of_its_key(start_router, spawn):
    router = start_router(storage_event_files=False)
    nodes = start_nodes(spawn, router, "mail", MAIL)
    publish(router, (NewEvent("mail.news", str(n), key=f"reader-{n}") for n in range(100_000)))
    for key, expected in [(None, ["reset"]), ("reader-99999", ["99999", "reset"])]:
        router.publish("mail.reset", "reset", key=key)
        before = len(nodes.starts())
        nodes.wait_for_more(3)
        since = [start["payload"] for start in nodes.starts()[before - 2 :]]
        assert [each for each in since if each in expected][-len(expected) :] == expected


def test_ten_thousand_hanging_events_of_one_group_hold_up_no_other(router, spawn):
    body = """
        client = Client("hooks", concurrency=4, grace=0)

        @client.on("webhook.wanted", max_per_group=3)
        async def call(event):
            started(event)
            await asyncio.sleep(600 * (event.group == "hanging"))
    """
    nodes = start_nodes(spawn, router, "hooks", body, count=2)
    publish(router, [NewEvent("webhook.wanted", "hangs", group="hanging")] * 10_000)
    publish(router, [NewEvent("webhook.wanted", "quick", group="other")] * 20)
    wait_for(lambda: router.counts("hooks")["acked"] == 20)
    assert Counter(start["payload"] for start in nodes.starts()) == {"hangs": 3, "quick": 20}


async def test_with_no_limit_a_quiet_group_gets_the_next_free_slot(router, clients):
    client, started, free = clients(router, "hooks", concurrency=4), asyncio.Queue(), asyncio.Semaphore(0)

    @client.on("webhook.wanted")
    async def call(event):
        started.put_nowait(event.group)
        await free.acquire()

    async with client:
        await client.publish_many([NewEvent("webhook.wanted", "", group="noisy")] * 10_000)
        assert [await started.get() for _ in range(4)] == ["noisy"] * 4
        await client.publish("webhook.wanted", "", group="quiet")
        await asyncio.sleep(0.1)  # A handler that takes this long is one for which the node takes nothing ahead.
        free.release()
        assert await started.get() == "quiet"
        await client.close(0)


STATS = """
    client = Client("stats", grace=0)

    @client.on("page.viewed", batch=500, batch_wait="1m", max_attempts=3)
    async def store(events):
        rows = [[event.key, event.payload] for event in events]
        is_bad = any(event.payload == "bad" for event in events)
        started(events[0], rows=rows, is_bad=is_bad)
        await asyncio.sleep(600 * (events[0].payload == "hang"))
        if is_bad:
            raise ValueError("a bad row")
"""


def test_batches_are_full_keep_five_keys_in_order_and_lose_only_the_bad_event(start_router, spawn):
    router = start_router(delivery_retry_first="50ms")
    nodes = start_nodes(spawn, router, "stats", STATS, count=2)
    publish(router, (NewEvent("page.viewed", "bad" if n == 6007 else str(n), key=f"k{n % 5}") for n in range(10_000)))
    wait_for(lambda: router.counts("stats")["pending"] == 0)
    starts, by_key = nodes.starts(), defaultdict(list)
    for key, payload in (row for start in starts if not start["is_bad"] for row in start["rows"]):
        by_key[key].append(int(payload))
    assert by_key == {f"k{key}": [n for n in range(key, 10_000, 5) if n != 6007] for key in range(5)}
    assert Counter(len(start["rows"]) for start in starts)[500] == 20
    (letter,) = router.call("/v1/clients/stats/dead")["events"]
    assert (letter["payload"], letter["attempts"], router.counts("stats")["failed"]) == ("bad", 3, 3)


def test_sixteen_batches_run_at_once_and_are_kept_through_a_restart(start_router, spawn):
    router = start_router(delivery_ack_timeout="6s", delivery_reconnect_grace="20s")
    nodes = start_nodes(spawn, router, "stats", STATS, count=1)
    publish(router, [("page.viewed", "hang")] * 9000)
    wait_for(lambda: len(nodes.starts()) == 16)
    router.kill()
    router.start()
    wait_for(lambda: router.counts("stats")["nodes"])
    router.publish("clock", delay=8)  # By then a lease that was not renewed has run out.
    assert router.pull("clock", "clock", wait=25)
    assert [len(start["rows"]) for start in nodes.starts()] == [500] * 16
    assert (router.counts("stats")["in_flight"], router.counts("stats")["failed"]) == (8000, 0)


def test_a_moved_timer_fires_once_and_what_was_cancelled_or_has_expired_never_starts(router, spawn):
    with SyncClient("web", url=router.url) as web:
        web.publish("due", "expired", expires="1s")
        web.publish("due", "cancelled", timer="other", delay="1h")
        for number in range(1000):
            web.publish("due", str(number), timer="reminder", delay="2s" if number == 999 else "1m")
            if number == 500:
                router.kill()
                router.start()
        assert web.cancel("other") is True
        router.kill()
        router.start()
        web.publish("due", "end", delay="2s")
    nodes = start_nodes(
        spawn, router, "late", 'client = Client("late")\nclient.on("due", since="earliest")(started)', 1
    )
    wait_for(lambda: "end" in [start["payload"] for start in nodes.starts()])
    assert router.cli("replay", "--id", "late", "--since", "earliest").stdout == "Replayed 2 events to 'late'.\n"
    assert {start["payload"] for start in nodes.starts()} == {"999", "end"}
    assert router.status()["delayed"]["count"] == 0


@pytest.mark.parametrize("fails_over", [False, True])
def test_three_nodes_run_each_tick_once_through_deploys_and_kills(request, start_router, spawn, fails_over):
    routers = [request.getfixturevalue("join")() for _ in range(2)] if fails_over else [start_router()]
    body = 'client = Client("reports")\nclient.every("300ms", name="sweep")(started)'
    nodes = Nodes(spawn, ",".join(router.url for router in routers), body).add(3)
    for old in list(nodes):
        nodes.wait_for_more(3)
        assert old.stop() == 0
        nodes.add()
    for _ in range(2):
        nodes.wait_for_more(3)
        (leader := leader_of(*routers)).kill()
        if fails_over:
            leader_of(*[router for router in routers if router is not leader])
        leader.start()
    nodes.wait_for_more(3)
    started = [start["id"] for start in nodes.starts()]
    stored = [json.loads(line)["id"] for line in leader_of(*routers).cli("export").stdout.splitlines()]
    assert started == stored[: len(started)] and len(set(stored)) == len(stored)
    times = [datetime.fromisoformat(json.loads(start["payload"])["at"]) for start in nodes.starts()]
    steps = [(later - earlier).total_seconds() / 0.3 for earlier, later in pairwise(times)]
    assert all(step == pytest.approx(round(step), abs=0.001) for step in steps), "a deploy moved the interval"
