"""Pausing and resuming delivery to a client id."""

from collections.abc import Collection

from tardis.core.client import SHOWN_TYPES, ClientId
from tardis.core.queue.matcher import Matcher
from tardis.engine.operator import Operator
from tardis.operations.plans import Job, Plan
from tardis.operations.work import log


async def pause(operator: Operator, client: ClientId, patterns: Collection[str], *, dry_run: bool) -> Job:
    more = {"unmatched": unmatched(client, patterns)}
    if dry_run:
        plan = Plan(lambda _: pause(operator, client, patterns, dry_run=False))
        yield {"paused": sorted(client.paused.union(patterns)), **more, "plan": plan}
    else:
        stored = operator.pause(client, patterns)
        _log(client)
        yield {"paused": await stored, **more}


async def resume(operator: Operator, client: ClientId, patterns: Collection[str], *, exact: bool, dry_run: bool) -> Job:
    """End the pauses that the patterns cover, or if `exact`, only the pauses of these very patterns."""
    ending = operator.pauses_ended_by(client, patterns, exact=exact)
    if dry_run:
        plan = Plan(lambda _: resume(operator, client, ending, exact=True, dry_run=False))
        yield {"paused": sorted(client.paused.difference(ending)), "resumed": ending, "plan": plan}
    else:
        stored = operator.resume(client, ending, exact=True)
        _log(client)
        yield {"paused": await stored, "resumed": ending}


def unmatched(client: ClientId, patterns: Collection[str]) -> list[str]:
    """The patterns that cover none of the id's subscriptions, and no type that it has received."""
    if not patterns:
        return []
    left, matcher, received = set(patterns), Matcher(patterns), client.counts.received
    if len(received) >= SHOWN_TYPES:  # It may have received others, of which nothing is known.
        left = {pattern for pattern in left if not client.backlog.subscriptions_for(pattern)}
    for name in (*client.subscriptions, *received):
        if not (left := left - matcher.matching(name)):
            break
    return sorted(left)


def _log(client: ClientId) -> None:
    log.info("%r is now paused for %s", client.name, sorted(client.paused) or "no type")
