"""Showing a client id's options, and what waits for its limits."""

from collections import Counter

from tardis.core.client import ClientId
from tardis.core.clock import ClockReading
from tardis.core.queue.limits import Wait
from tardis.core.queue.rules import WHOLE_ID
from tardis.records import Json


def shown_wait(wait: Wait | None) -> Json | None:
    """A limit that holds events back. Its subscription is null if it is a limit of the whole id."""
    return wait and {"option": wait.option, "value": wait.value, "subscription": wait.scope or None}


def count_limited(client: ClientId, now: ClockReading) -> int:
    """The pending events that no node holds, of the subscriptions that are at a limit. A filling batch is none."""
    offers = client.backlog.offers
    unleased = client.backlog.count_unleased().items()
    waits = [(offers.wait_for(offers.rules.of(patterns), None, now.wall), count) for patterns, count in unleased]
    return sum(count for wait, count in waits if wait and wait.option != "batch")


def limits_of(client: ClientId, now: ClockReading) -> Json:
    """The options of the whole id and of each subscription, with the events that wait for them."""
    offers = client.backlog.offers
    waiting: Counter[str] = Counter()
    waits: dict[str, Wait] = {}
    for patterns, count in client.backlog.count_unleased().items():
        if wait := offers.wait_for(offers.rules.of(patterns), None, now.wall):
            for pattern in (*patterns, WHOLE_ID) if wait.scope == WHOLE_ID else patterns:
                waiting[pattern] += count
                waits[pattern] = wait

    def shown(pattern: str, options: Json) -> Json:
        return {"options": options, "limited": waiting[pattern], "limit": shown_wait(waits.get(pattern))}

    by_pattern = {pattern: shown(pattern, each.options.as_record()) for pattern, each in client.subscriptions.items()}
    return {"client": shown(WHOLE_ID, client.options.as_record()), "subscriptions": by_pattern}
