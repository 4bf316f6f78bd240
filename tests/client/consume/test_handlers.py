import asyncio
import contextvars
import logging
import threading
import time
from collections import Counter, defaultdict
from itertools import pairwise

import pytest

from tardis_client import Client, Reject, Retry
from tests.harness import PATIENCE, collect, settled, started, until

SETTINGS = {"delivery_retry_first": "200ms"}


@pytest.fixture
def router(shared_router):
    return shared_router


@pytest.fixture
def node(router, clients, name):
    return clients(router, name)


async def test_a_failed_event_comes_back_after_a_growing_delay_while_others_flow(router, node, name, caplog):
    tries, others = [], []

    @node.on(name)
    async def handle(event):
        if event.payload == "good":
            others.append(len(tries))
            return
        tries.append((event.attempt, time.monotonic()))
        if event.attempt < 3 or len(others) < 20:
            raise ValueError("card declined")

    await started(node)
    await node.publish(name, "bad")
    await until(lambda: tries)
    await node.publish_many([(name, "good")] * 20)
    assert (await settled(router, name))["acked"] == 21
    assert [attempt for attempt, _ in tries[:3]] == [1, 2, 3]
    first, second, *_ = [b - a for (_, a), (_, b) in pairwise(tries)]
    assert first >= 0.19
    assert second >= 0.39
    assert "ValueError: card declined" in caplog.text


async def test_every_matching_handler_runs_in_order_and_one_failure_repeats_them_all(router, node, name):
    calls = []

    @node.on(f"{name}.*", f"{name}.paid")
    async def first(event):
        calls.append("first")

    @node.on(f"{name}.sent")
    async def never(event):
        calls.append("never")

    @node.on(f"{name}.paid")
    def second(event):
        calls.append("second")
        assert event.attempt == 2

    await started(node)
    await node.publish(f"{name}.paid", "")
    await settled(router, name)
    assert calls == ["first", "second"] * 2


async def test_retry_sets_the_wait(router, node, name):
    times = []

    @node.on(name)
    async def handle(event):
        times.append(time.monotonic())
        if event.attempt == 1:
            raise Retry("later", after=0.6)

    await started(node)
    await node.publish(name, "")
    await settled(router, name)
    assert times[1] - times[0] >= 0.59


@pytest.mark.parametrize(("error", "attempts"), [(Reject("no such user"), [1]), (Retry(after=0), [1, 2, 3])])
async def test_reject_and_max_attempts_make_a_dead_letter_which_frees_its_key(router, node, name, error, attempts):
    seen = []

    @node.on(name, max_attempts=3)
    async def handle(event):
        seen.append(event.attempt if event.payload == "bad" else event.payload)
        if event.payload == "bad":
            raise error

    await started(node)
    await node.publish(name, "bad", key="k")
    await node.publish(name, "next", key="k")
    assert (await settled(router, name))["dead"] == 1
    assert seen == [*attempts, "next"]


class Unusual(BaseException):
    pass


class Later(Retry):
    def __init__(self):
        pass


async def cancel_own_task(event):
    asyncio.current_task().cancel()
    await asyncio.Event().wait()


def raising(error, *, on_thread=False):
    def plain(event):
        raise error

    async def coroutine(event):
        raise error

    return plain if on_thread else coroutine


@pytest.mark.parametrize(
    "fail",
    [
        pytest.param(cancel_own_task, id="cancelled"),
        pytest.param(raising(asyncio.CancelledError()), id="CancelledError"),
        pytest.param(raising(Unusual()), id="BaseException"),
        pytest.param(raising(Later()), id="a subclass of Retry"),
        pytest.param(raising(ValueError("\ud800" + "x" * 100_000)), id="a long error that is not text"),
        pytest.param(raising(StopIteration(), on_thread=True), id="StopIteration on a thread"),
        pytest.param(raising(SystemExit(1), on_thread=True), id="sys.exit on a thread"),
    ],
)
async def test_any_failure_is_reported_and_the_node_goes_on(router, node, name, fail, caplog):
    caplog.set_level(logging.CRITICAL, "tardis_client")  # xdist cannot carry a log with half a surrogate pair.
    node.on(f"{name}.bad", max_attempts=1)(fail)
    good = await collect(node, f"{name}.good")
    await node.publish(f"{name}.bad", "")
    await until(lambda: router.counts(name)["dead"] == 1, timeout=20)  # Before the lease could run out.
    await node.publish(f"{name}.good", "")
    await until(lambda: good)


async def test_events_of_one_key_are_handled_in_order_one_at_a_time_across_nodes(router, clients, name):
    done, running, most = defaultdict(list), Counter(), Counter()

    async def handle(event):
        running[event.key] += 1
        most[event.key] = max(most[event.key], running[event.key])
        most["all"] = max(most["all"], running.total())
        await asyncio.sleep(0.005)
        running[event.key] -= 1
        if event.json() % 7 == 0 and event.attempt == 1:
            raise Retry(after=0)
        done[event.key].append(event.json())

    nodes = [clients(router, name) for _ in range(2)]
    for node in nodes:
        node.on(name)(handle)
        await started(node)
    await asyncio.gather(*(node.publish(name, n, key=key) for n in range(20) for key in "abcde"))
    await settled(router, name)
    assert done == {key: list(range(20)) for key in "abcde"}
    assert most.pop("all") > 1
    assert set(most.values()) == {1}


@pytest.mark.parametrize(("options", "slots"), [({}, 16), ({"concurrency": 40}, 40)])
async def test_a_node_runs_as_many_threads_as_its_concurrency_and_takes_no_more(router, clients, name, options, slots):
    node, threads, go = clients(router, name, **options), set(), threading.Event()

    @node.on(name)
    def handle(event):
        threads.add(threading.current_thread())
        go.wait(PATIENCE)

    await started(node)
    await node.publish_many([(name, "")] * 100)
    await until(lambda: len(threads) == slots)
    assert router.counts(name)["in_flight"] == slots
    go.set()
    await settled(router, name)
    assert len(threads) == slots
    assert threading.main_thread() not in threads


async def test_concurrency_and_grace_can_be_set_on_a_client_that_is_not_open_yet(router, clients, name):
    node, running = clients(router, name), []
    node.concurrency, node.grace = 2, 0

    @node.on(name)
    async def hang(event):
        running.append(event)
        await asyncio.Event().wait()

    await started(node)
    await node.publish_many([(name, "")] * 5)
    await until(lambda: len(running) == 2)
    assert router.counts(name)["in_flight"] == 2
    await asyncio.wait_for(node.close(), 20)  # Less than the default grace.


async def test_fast_handlers_get_deep_batches_and_what_sits_unstarted_goes_back_uncounted(router, clients, name):
    first, stuck = clients(router, name, concurrency=1), []

    @first.on(name)
    async def handle(event):
        if event.payload == "slow":
            stuck.append(router.counts(name)["in_flight"])
            await asyncio.Event().wait()

    await started(first)
    await first.publish_many([(name, "fast")] * 200)
    await settled(router, name)
    await first.publish_many([(name, "slow")] * 10)
    await until(lambda: stuck)
    assert stuck[0] > 1
    rest = await collect(clients(router, name), name)
    await until(lambda: len(rest) == 9)
    assert {event.attempt for event in rest} == {1}


async def test_a_handler_may_be_added_while_the_client_runs(node, name):
    await node.ready()
    node.on(f"{name}.a")(lambda event: None)
    await node.ready()
    await started(node)
    late = await collect(node, f"{name}.b", since="now")
    assert (await node.publish(f"{name}.b", "")).subscribers == [name]
    await until(lambda: late)


async def test_a_handler_that_was_refused_subscribes_to_nothing(router, node, name):
    node.on(f"{name}.a", max_attempts=1)(print)
    with pytest.raises(ValueError, match="differ in max_attempts"):
        node.on(f"{name}.b", f"{name}.a", max_attempts=2)(print)
    await started(node)
    assert router.counts(name)["subscriptions"] == [f"{name}.a"]


def test_mistakes_in_registering_are_named():
    client = Client("billing")
    with pytest.raises(TypeError, match="name the types"):
        client.on(print)
    with pytest.raises(TypeError, match="generator"):
        client.on("a")(lambda event: (yield))
    with pytest.raises(ValueError, match="since"):
        client.on("a", since="yesterday")
    with pytest.raises(ValueError, match="max_attempts"):
        client.on("a", max_attempts=0)
    with pytest.raises(ValueError, match="broadcast"):
        client.on("a", broadcast=True, max_attempts=1)
    with pytest.raises(ValueError, match="concurrency"):
        Client("billing", concurrency=0)


async def test_handlers_do_not_see_the_context_of_whoever_connected(node, name):
    user, seen = contextvars.ContextVar("user", default=None), []
    node.on(name)(lambda event: seen.append(user.get()))
    user.set("alice")
    await started(node)
    await node.publish(name, "")
    assert await until(lambda: seen) == [None]


async def test_handlers_that_publish_into_a_full_queue_do_not_deadlock(start_router, clients):
    router = start_router(storage_event_files=False)
    node, handled = clients(router, "relay", concurrency=64), []

    @node.on("in")
    async def relay(event):
        await asyncio.gather(*(node.publish("out", "x" * 30_000, timeout=100) for _ in range(4)))
        handled.append(event.seq)

    await node.publish_many([("in", "")] * 200)
    flood = asyncio.gather(*(node.publish("out", "", timeout=100) for _ in range(25_000)))
    await started(node)
    await flood
    counts = await settled(router, "relay")
    assert len(handled) == len(set(handled)) == 200
    assert (counts["published"], counts["failed"], counts["nodes"]) == (200 + 25_000 + 800, 0, 1)
