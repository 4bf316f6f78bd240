"""Nothing fails, hangs or waits for nobody without an item in the attention list."""

from tests.harness import wait_for
from tests.operations.service import PATIENT

SETTINGS = PATIENT | {"delivery_ack_timeout": "1s"}


def kinds(service):
    return {item["kind"] for item in service.router.status()["attention"] if item.get("client") == service.name}


def test_an_event_is_failing_until_it_is_finished_or_dead(service):
    service.publish()
    service.fail(service.take(1), delay=0)
    retried = service.take(1)
    assert ("failing" in kinds(service), service.counts()["backing_off"]) == (True, 0)
    service.fail(retried, reject=True)
    assert (kinds(service), service.counts()["failing"]) == ({"dead"}, 0)
    service.post("dead/resend")
    assert service.counts()["failing"] == 1
    service.post("pending/dead")
    service.post("dead/discard")
    assert (kinds(service), service.counts()["failing"]) == (set(), 0)


def test_a_key_whose_first_event_hangs_is_flagged_also_once_that_is_discarded(service, shared_router):
    service.publish(key="k"), service.publish(key="k")
    [first] = service.take(1)

    def renewed():
        service.post("extend", leases=[first["lease"]])
        return kinds(service)

    wait_for(lambda: renewed() >= {"hanging", "blocked_key"})
    assert service.post("pending/discard", seqs=[first["seq"]], dry_run=True)["in_flight"] == 1
    service.post("pending/discard", seqs=[first["seq"]])
    assert "blocked_key" in renewed()
    [key] = shared_router.call(f"/v1/clients/{service.name}")["blocked_keys"]
    assert (key["key"], key["seq"], key["node"], key["event"]) == ("k", first["seq"], "http", None)
    assert service.listed("pending")[0]["held_by"] == "http"


def test_events_that_a_live_node_does_not_take_are_flagged(service):
    service.publish()
    wait_for(lambda: kinds(service) == {"stalled"})


def test_a_delayed_event_for_nobody_is_flagged_though_its_publisher_is_gone(shared_router, name):
    shared_router.publish(name, publisher=name, delay=3600)
    shared_router.call(f"/v1/clients/{name}/remove", {})
    assert "untaken" in {item["kind"] for item in shared_router.status()["attention"]}
