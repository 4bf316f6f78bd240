"""Routers that share a journal in PostgreSQL, and a steady publisher that follows whichever leads."""

import http.client
import itertools
import json
import threading
import time
from collections import Counter

import psycopg

from tests.harness import wait_for

LEASE = 1.5


def leads(router):
    return router.request("/healthz")[0] == 200


def leader_of(*routers):
    return wait_for(lambda: next(filter(leads, routers), None))


def lasting(router, path, body=None):
    """A request that must succeed in the end. On a busy machine a short lease can lapse at any time."""
    return wait_for(lambda: (answer := router.request(path, body))[0] != 503 and [answer[1]])[0]


def connect(cluster, schema):
    """A connection of the test's own, whose transaction stays open until it is ended."""
    return psycopg.connect(cluster.url(), options=f"-c search_path={schema}")


def waits_for(cluster, event):
    """The process ids of routers' sessions that wait for this kind of thing."""
    query = f"select pid from pg_stat_activity where application_name ~ '^tardis ' and wait_event ~ '{event}'"
    return cluster.sql(query).split()


def stored_ids(router):
    """The ids of all events in the journal, as often as they are there. It takes them as a new subscriber."""
    seen, body = {}, {"types": ["*"], "since": "earliest", "max": 1000}

    def done():
        caught_up = router.request("/v1/clients/audit")[1].get("catching_up") is False
        events = lasting(router, "/v1/clients/audit/pull", body)["events"]
        seen.update({event["seq"]: event["id"] for event in events})
        if events:
            lasting(router, "/v1/clients/audit/ack", {"leases": [event["lease"] for event in events]})
        return caught_up and not events and lasting(router, "/v1/clients/audit")["pending"] == 0

    wait_for(done)
    return Counter(seen.values())


class Publishers:
    """Each sends one chosen id until it is acked, trying the routers in turn. Use it in a `with`."""

    def __init__(self, *routers, count=3):
        self.acked = []
        self.refusals = set()
        self._routers = routers
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._publish, args=[n]) for n in range(count)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def go_on(self, count=20):
        """Wait for this many more acks."""
        wanted = len(self.acked) + count
        wait_for(lambda: len(self.acked) >= wanted)

    def all_stored_once(self, router):
        stored = stored_ids(router)
        assert set(self.acked) <= stored.keys()
        assert set(stored.values()) == {1}
        assert self.refusals <= {503}

    def _publish(self, number):
        routers = itertools.cycle(self._routers)
        router, sent = next(routers), 0
        while not self._stop.is_set():
            if self._send(router, event_id := f"{number}-{sent}"):
                self.acked.append(event_id)
                sent += 1
            else:
                router = next(routers)
            time.sleep(0.01)

    def _send(self, router, event_id):
        connection = http.client.HTTPConnection("127.0.0.1", router.port, timeout=1)
        try:
            connection.request("POST", "/v1/events", json.dumps({"type": "t", "payload": "x" * 200, "id": event_id}))
            status = connection.getresponse().status
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()
        self.refusals |= {status} - {200}
        return status == 200
