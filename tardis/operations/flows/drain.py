"""Ending the subscriptions that a drawn flow no longer has, once their events are finished."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from tardis.core.client import ClientId
from tardis.core.clock import stamp
from tardis.engine.operator import Operator
from tardis.engine.router import Router
from tardis.engine.runtime import give_way
from tardis.errors import Refusal
from tardis.operations.flows.engine_ids import app_of
from tardis.operations.flows.work import is_changing
from tardis.records import Json

Patterns = Mapping[str, float | None]
"""Each with the time after which its events are no longer wanted, or None if all are."""


def by_client(operator: Operator, inputs: Sequence[Json]) -> dict[ClientId, Patterns]:
    """Those of the subscriptions that exist here."""
    found: dict[ClientId, dict[str, float | None]] = {}
    for each in inputs:
        if (client := operator.find_client(each["client"])) and each["type"] in client.subscriptions:
            found.setdefault(client, {})[each["type"]] = each["until"]
    return dict(found)


async def count_unfinished(operator: Operator, client: ClientId, patterns: Patterns) -> int:
    """The pending events and dead letters that only these subscriptions take, or 0 if none of them is wanted."""
    backlog, count, oldest, is_wanted = client.backlog, 0, [], False
    sizes = backlog.sizes()
    for some in backlog.matched_only_by(patterns) if sizes.pending or sizes.dead else ():
        if seqs := [seq for seq in some if seq in backlog]:
            count += len(seqs)
            oldest.append(min(seqs))
            is_wanted |= any(patterns.get(backlog.type_of(seq) or "", 0) is None for seq in seqs)
        await give_way()
    if count and not is_wanted:
        until = stamp(max(each or 0 for each in patterns.values()))
        times = [event["published_at"] async for event in operator.read_events([min(oldest)])]
        is_wanted = not times or times[0] <= until  # If that one has just been finished, the next look will tell.
    return count if is_wanted else 0


async def drain(router: Router, operator: Operator, inputs: Sequence[Json]) -> Json:
    """End all the subscriptions, or none, since one component's event can lead to another's.

    The client ids stay. So if a subscription is made again, its catch-up skips the events that it has had.
    """
    operator.require_serving()
    leaving = by_client(operator, inputs)
    before = [client.counts.acked for client in leaving]
    has_events = any(
        [client.catch_ups or await count_unfinished(operator, client, leaving[client]) for client in leaving]
    )
    is_declared = any(
        not node.patterns.isdisjoint(some) for each, some in leaving.items() for node in operator.nodes(each)
    )
    if not (has_events or is_declared) and before == [client.counts.acked for client in leaving]:
        for client, patterns in leaving.items():
            with suppress(Refusal):  # A node or an event has come meanwhile, so the worker asks again.
                for discard in (False, True):
                    some = [each for each, until in patterns.items() if (until is not None) == discard]
                    # A deploy that is on its way may want the very events that would be discarded.
                    if some and not is_changing(operator, app_of(operator, client) or ""):
                        await router.unsubscribe(client.name, some, discard=discard)
    return {"unfinished": has_events, "subscribed": bool(by_client(operator, inputs))}
