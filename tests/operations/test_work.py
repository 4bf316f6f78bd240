"""Listing a client id's events, and acting on them and on the id."""

from concurrent.futures import ThreadPoolExecutor

from tests.harness import collect, wait_for
from tests.operations.service import PATIENT, Service, ids, trace

SETTINGS = PATIENT | {"storage_event_files": False}


def test_pending_events_are_listed_oldest_first_and_filtered(service):
    failing = service.publish("a", key="k")
    service.fail(service.take(1), "no shelf")
    blocked, delayed = service.publish("b", key="k"), service.publish("b", delay=3600)
    rest = service.publish_many(1200, "c")
    assert ids(service.listed("pending", limit=500)) == [failing, blocked, delayed, *rest]
    for query, expected in [
        ({"id": rest[-1]}, [rest[-1]]),
        ({"type": "*.b"}, [blocked, delayed]),
        ({"key": "k", "limit": 1}, [failing, blocked]),
        ({"failing": True}, [failing]),
        ({"state": "delayed"}, [delayed]),
        ({"older_than": 3600}, []),
        ({"older_than": 0, "key": "k"}, [failing, blocked]),
    ]:
        assert ids(service.listed("pending", **query)) == expected, query
    (key,) = service.router.call(f"/v1/clients/{service.name}")["blocked_keys"]
    assert (key["key"], key["waiting"], key["event"]["error"]) == ("k", 1, "no shelf")


def test_a_filter_of_nothing_but_nulls_is_refused_rather_than_taken_for_every_event(service, shared_router):
    service.publish(key="a"), service.publish(key="b"), service.publish(delay=3600)
    for path in (f"/v1/clients/{service.name}/pending/discard", "/v1/delayed/cancel"):
        for body in ({"key": None}, {"ids": None, "last_seq": 2**40}, {"type": None, "seqs": None, "dry_run": False}):
            status, answer = shared_router.request(path, body)
            assert status == 400 and "is null, which would pick every event" in answer["error"]["message"]
    assert service.post("pending/discard", key="a", type=None)["count"] == 1
    assert len(service.listed("pending")) == 2


def test_a_dead_letter_is_read_with_its_error_and_resent_to_that_id_alone(service, shared_router):
    other = Service(shared_router, f"{service.name}-other", service.pattern)
    wanted, left = service.bury(error="Traceback\nKeyError: 'x'", payload="p"), service.bury()
    other.ack(other.take(2))
    letter = service.listed("dead")[0]
    assert (letter["id"], letter["payload"], letter["error"]) == (wanted, "p", "Traceback\nKeyError: 'x'")
    assert service.post("dead/resend", ids=[])["count"] == 0
    assert service.post("dead/resend", dry_run=True)["count"] == 2
    assert service.post("dead/resend", ids=[wanted])["count"] == 1
    assert [(event["id"], event["attempt"]) for event in service.pull()] == [(wanted, 2)]
    assert (ids(service.listed("dead")), other.pull()) == ([left], [])


def test_retry_ends_a_back_off_but_sends_a_delayed_event_early_only_if_it_is_named(service):
    failing, delayed = service.publish(), service.publish(delay=3600)
    service.fail(service.take(1))
    assert service.post("pending/retry")["count"] == 1
    assert ids(service.pull()) == [failing]
    assert service.post("pending/retry", ids=[delayed])["count"] == 1
    assert ids(service.pull()) == [delayed]


def test_making_a_failing_event_a_dead_letter_frees_its_key(service):
    failing, behind = service.publish(key="k"), service.publish(key="k")
    service.fail(service.take(1))
    assert service.post("pending/dead", failing=True)["count"] == 1
    assert (ids(service.pull()), ids(service.listed("dead"))) == ([behind], [failing])


def test_a_discard_can_be_held_to_the_events_that_its_dry_run_counted(service):
    service.publish_many(3)
    counted, later = service.post("pending/discard", dry_run=True), service.publish()
    assert service.post("pending/discard", last_seq=counted["last_seq"])["count"] == counted["count"] == 3
    assert ids(service.listed("pending")) == [later]


def test_a_replay_gives_one_id_its_past_by_time_and_type_in_order(service, shared_router):
    other = Service(shared_router, f"{service.name}-other", service.pattern)
    _, first, _, second, last = (service.publish(suffix) for suffix in "aabaa")
    shared_router.publish("unsubscribed.a")
    for each in (service, other):
        each.ack(each.take(5))
    since, until = (trace(shared_router, event_id)["published_at"] for event_id in (first, last))
    asked = {"since": since, "until": until, "types": ["*.a"]}
    assert service.post("replay", **asked, dry_run=True)["count"] == 2
    assert service.pull() == []
    assert service.post("replay", **asked)["count"] == 2
    assert service.post("replay", since=since, types=["*.a"])["count"] == 1  # The others are pending now.
    assert (ids(service.pull()), other.pull()) == ([first, second, last], [])
    assert "before until" in service.refusal("replay", since=until, until=since)["message"]


def test_a_paused_type_collects_while_others_flow_and_a_resume_wakes_a_waiting_pull(service):
    assert service.post("pause", types=["*.a"])["paused"] == ["*.a"]
    held, flowing = service.publish("a"), service.publish("b")
    assert ids(service.pull()) == [flowing]
    assert service.refusal("resume", types=[f"{service.name}.a"])["code"] == "not_paused"
    with ThreadPoolExecutor(1) as pool:
        pulling = pool.submit(service.pull, wait=25, node="waiting")
        wait_for(lambda: service.counts()["nodes"] == 2)
        assert service.post("resume") == {"paused": [], "resumed": ["*.a"]}
        assert ids(pulling.result()) == [held]


def test_removing_an_id_tells_what_it_would_discard_and_leaves_other_ids_their_events(service, shared_router):
    other = Service(shared_router, f"{service.name}-other", service.pattern)
    dead, pending = service.bury(), service.publish_many(2)
    counted = service.post("remove", dry_run=True)
    assert counted == {"count": 3, "pending": 2, "dead": 1, "states": 0, "dry_run": True, "plan": counted["plan"]}
    assert "2 pending events and 1 dead letters" in service.refusal("remove")["message"]
    assert service.post("remove", discard=True)["count"] == 3
    assert service.counts() == {}
    assert service.delivery(dead)["state"] == "discarded"
    assert shared_router.publish(f"{service.name}.x")["subscribers"] == [other.name]
    assert ids(other.pull())[:3] == [dead, *pending]


async def test_an_id_with_a_live_node_is_not_removed(service, shared_router, clients):
    service.publish()
    await collect(clients(shared_router, service.name), "something else")
    assert service.refusal("remove", discard=True)["code"] == "still_declared"
    assert service.counts()["pending"] == 1


def test_unsubscribing_discards_a_mass_of_events_and_counts_each_once(start_router):
    router = start_router(storage_event_files=False, delivery_heartbeat="50ms", delivery_node_timeout="100ms")
    service = Service(router, "billing")
    assert router.pull("billing", "billing.kept") == []
    kept = service.publish("kept")
    service.publish_many(6000)
    service.publish_many(6000)
    wait_for(lambda: not service.counts()["nodes"])
    assert service.post("unsubscribe", types=["billing.*"], discard=True) == {"discarded": 12_000}
    assert ids(service.listed("pending")) == [kept]


async def test_what_an_operator_did_survives_a_crash(start_router):
    router = start_router(**PATIENT)
    service, _ = Service(router, "billing"), Service(router, "gone")
    replayed = service.publish()
    service.ack(service.take(1))
    resent, discarded, dead = service.bury(), service.bury(), service.bury()
    service.post("dead/resend", ids=[resent])
    service.post("replay")
    service.post("dead/discard", ids=[discarded])
    service.post("pause")
    router.call("/v1/clients/gone/remove", {})
    await router.restart()
    assert (service.pull(), router.counts("gone"), ids(service.listed("dead"))) == ([], {}, [dead])
    service.post("resume")
    assert ids(service.pull()) == [resent, replayed]
