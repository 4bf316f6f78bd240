"""A confirmed replay keeps to the events that were counted, though the router stops in the middle of it."""

import signal
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.harness import wait_for
from tests.operations.service import PATIENT, Service, ids


@pytest.mark.parametrize("store", ["files", "postgres"])
def test_a_replay_gives_just_the_counted_events_through_kills_and_a_checkpoint(start_router, request, store):
    database = request.getfixturevalue("postgres").url() if store == "postgres" else None
    settings = {"storage_url": database, "storage_lease": "1s"} if database else {"storage_event_files": False}
    router = start_router(**PATIENT, **settings)
    service = Service(router, "s")
    counted, held = [], []
    for _ in range(20):
        service.publish_many(1000)
        events = service.take(1000)
        service.ack(events[100:])
        counted += ids(events[100:])
        held.append(events[:100])
    plan = service.post("replay", dry_run=True)["plan"]
    for events in held:
        service.ack(events)
    with closing(HTTPConnection("127.0.0.1", router.port)) as connection:
        connection.request("POST", f"/v1/plans/{plan}", "{}", {"Accept": "application/x-ndjson"})
        assert b"progress" in connection.getresponse().readline()
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
        router.stop(number)
        router.start()
        wait_for(lambda: router.request("/v1/status")[0] == 200)
    assert router.request(f"/v1/plans/{plan}", {})[1]["error"]["code"] == "stale_plan"
    wait_for(lambda: not service.counts()["catching_up"])
    assert ids(service.listed("pending", limit=1000)) == counted
