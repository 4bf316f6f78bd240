"""A client id that a test drives over HTTP."""

from urllib.parse import quote, urlencode

from tests.harness import wait_for

PATIENT = {"delivery_retry_first": "1h", "delivery_retry_max": "1h", "delivery_ack_timeout": "1h"}
"""Settings under which nothing happens by itself."""


class Service:
    def __init__(self, router, name, pattern=None):
        self.router, self.name, self.pattern = router, name, pattern or f"{name}.*"
        assert self.pull(since="now") == []

    def publish(self, suffix="x", payload="", **fields):
        """Returns the event's id."""
        return self.router.publish(f"{self.name}.{suffix}", payload, **fields)["id"]

    def publish_many(self, count, suffix="x", **fields):
        events = [{"type": f"{self.name}.{suffix}", "payload": str(n), **fields} for n in range(count)]
        return ids(self.router.call("/v1/events", events))

    def pull(self, **fields):
        return self.router.pull(self.name, self.pattern, **{"max": 1000, **fields})

    def take(self, count):
        """Wait for that many events."""
        events = []
        wait_for(lambda: events.extend(self.pull(wait=1)) or len(events) >= count)
        return events

    def ack(self, events):
        self.router.ack(self.name, events)

    def fail(self, events, error="it broke", **how):
        self.post("nack", leases=[event["lease"] for event in events], error=error, **how)

    def bury(self, suffix="x", error="it broke", **fields):
        """Publish an event and reject it. Returns its id."""
        event_id = self.publish(suffix, **fields)
        self.fail(self.take(1), error, reject=True)
        return event_id

    def post(self, action, **body):
        return self.router.call(f"/v1/clients/{self.name}/{action}", body)

    def refusal(self, action, **body):
        status, answer = self.router.request(f"/v1/clients/{self.name}/{action}", body)
        assert status != 200, answer
        return answer["error"]

    def listed(self, kind, **query):
        return every_page(self.router, f"/v1/clients/{self.name}/{kind}", **query)

    def delivery(self, event_id):
        (own,) = (entry for entry in trace(self.router, event_id)["deliveries"] if entry["client"] == self.name)
        return own

    def counts(self):
        return self.router.counts(self.name)


def ids(events):
    return [event["id"] for event in events]


def trace(router, event_id, **query):
    return router.call(f"/v1/events/{quote(event_id, safe='')}?{urlencode(query)}")


def every_page(router, path, **query):
    events = []
    while True:
        page = router.call(f"{path}?{urlencode(query, doseq=True)}")
        assert len(page["events"]) <= query.get("limit", 100)
        events += page["events"]
        if page["next"] is None:
            return events
        query["cursor"] = page["next"]
