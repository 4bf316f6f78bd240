"""What happened to an event."""

import signal
from concurrent.futures import ThreadPoolExecutor

from tests.harness import wait_for
from tests.operations.service import PATIENT, Service, every_page, ids, trace

SETTINGS = PATIENT


def told(delivery):
    outcomes = [(attempt["attempt"], attempt["outcome"], attempt["error"]) for attempt in delivery["attempts"]]
    return delivery["state"], outcomes, [action["action"] for action in delivery["actions"]]


def in_every_state(service):
    """Makes events whose ids say what became of them, and returns what their traces should tell."""
    service.publish(id="acked")
    service.fail(service.take(1), "once", delay=0)
    service.ack(service.take(1))
    service.bury(id="dead", error="never")
    service.bury(id="discarded")
    service.post("dead/discard", ids=["discarded"])
    service.publish(id="backing_off", key="k")
    service.fail(service.take(1))
    service.publish(id="blocked", key="k")
    service.publish(id="in_flight")
    service.take(1)
    service.publish(id="delayed", delay=3600)
    service.post("pause", types=["*.held"])
    service.publish("held", id="paused")
    service.publish(id="waiting")
    return {
        "acked": ("acked", [(1, "failed", "once"), (2, "acked", None)], []),
        "dead": ("dead", [(1, "rejected", "never")], []),
        "discarded": ("discarded", [(1, "rejected", "it broke")], ["discarded"]),
        "backing_off": ("backing_off", [(1, "failed", "it broke")], []),
        "in_flight": ("in_flight", [(1, "running", None)], []),
        **{state: (state, [], []) for state in ("blocked", "delayed", "paused", "waiting")},
    }


async def test_every_state_is_told_alike_before_and_after_restarts(start_router):
    router = start_router(**PATIENT, delivery_node_timeout="1h")
    service = Service(router, "billing")
    expected = in_every_state(service)
    for ending in (None, signal.SIGKILL, signal.SIGTERM):
        if ending:
            await router.restart(ending)
        assert {event_id: told(service.delivery(event_id)) for event_id in expected} == expected
    assert service.delivery("blocked")["behind"] == trace(router, "backing_off")["seq"]
    assert trace(router, "acked")["history_from"] is None


def test_unfinished_events_keep_their_story_when_history_is_dropped(start_router):
    router = start_router(**PATIENT, storage_history_size="16KiB", delivery_node_timeout="1h")
    service = Service(router, "billing")
    expected = in_every_state(service)
    wait_for(lambda: router.publish("filler", "x" * 20_000) and router.request("/v1/events/acked")[0] == 404)
    del expected["acked"], expected["discarded"]
    assert {event_id: told(service.delivery(event_id)) for event_id in expected} == expected
    assert trace(router, "dead")["history_from"] is not None
    assert sorted(ids(every_page(router, "/v1/events", type="billing.*"))) == sorted(expected)


def test_it_names_the_publisher_and_each_ids_node_and_times(service, shared_router):
    other = Service(shared_router, f"{service.name}-other", service.pattern)
    event_id = service.publish(payload="hello", id=f"a/b?c#d {service.name}", publisher="shop", headers={"h": "v"})
    service.ack(service.pull(node="worker-7"))
    found = trace(shared_router, event_id)
    assert (found["publisher"], found["payload"], found["headers"]) == ("shop", "hello", {"h": "v"})
    assert [(entry["client"], entry["state"]) for entry in found["deliveries"]] == [
        (service.name, "acked"),
        (other.name, "waiting"),
    ]
    (attempt,) = found["deliveries"][0]["attempts"]
    assert attempt["node"] == "worker-7"
    assert found["published_at"] <= attempt["time"] <= attempt["ended"]


def test_an_event_that_nobody_subscribed_to_says_so_until_someone_catches_up(shared_router, name):
    event_id = shared_router.publish(name)["id"]
    assert "No client id subscribed" in trace(shared_router, event_id)["note"]
    shared_router.ack(name, shared_router.pull(name, name, wait=20))
    found = trace(shared_router, event_id)
    assert found["note"] is None
    assert told(found["deliveries"][0]) == ("acked", [(1, "acked", None)], ["catch_up"])


def test_of_very_many_attempts_the_first_and_last_are_shown(service):
    event_id = service.publish()
    for _ in range(60):
        service.fail(service.take(1), delay=0)
    delivery = service.delivery(event_id)
    assert [attempt["attempt"] for attempt in delivery["attempts"]] == [*range(1, 6), *range(16, 61)]
    assert delivery["attempts_omitted"] == 10


def test_a_lease_that_outlives_a_discard_is_followed_to_its_end(service):
    event_id = service.publish()
    events = service.take(1)
    service.post("pending/discard")
    assert told(service.delivery(event_id)) == ("discarded", [(1, "running", None)], ["discarded"])
    for _ in range(3):  # More than one slice of the journal.
        service.router.publish("filler", "x" * 500_000)
    service.fail(events)
    assert told(service.delivery(event_id)) == ("discarded", [(1, "failed", "it broke")], ["discarded"])


def test_a_trace_during_the_ack_shows_either_before_or_after(service):
    service.publish_many(20)
    events = service.take(20)
    for _ in range(10):
        service.router.publish("filler", "x" * 500_000)
    with ThreadPoolExecutor(1) as pool:
        for event in events:
            tracing = pool.submit(service.delivery, event["id"])
            service.router.status()
            service.ack([event])
            state, [(_, outcome, _)], _ = told(tracing.result())
            assert (state, outcome) in (("in_flight", "running"), ("acked", "acked"))


def test_an_id_that_was_used_twice_gives_the_newer_event_unless_a_seq_is_named(start_router):
    router = start_router(delivery_dedup_window="50ms")
    first = router.publish("t", id="reused")["seq"]
    wait_for(lambda: not router.publish("t", id="reused")["duplicate"])
    assert trace(router, "reused")["seq"] == first + 1
    assert trace(router, "reused", seq=first)["seq"] == first
