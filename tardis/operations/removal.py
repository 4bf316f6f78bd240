"""Removing a client id, or some of its subscriptions.

Neither can spare an event, since an id holds only what it subscribes to. So their plans are refused if any is new.
"""

from collections.abc import AsyncIterator, Collection, Iterable, Sequence

from tardis.core import subscriptions
from tardis.core.client import ClientId
from tardis.core.columns import ROWS, cut
from tardis.core.seq_set import SeqSet
from tardis.engine.operator import Operator
from tardis.engine.router import Router
from tardis.engine.runtime import give_way
from tardis.errors import Refusal
from tardis.operations.plans import Job, Plan, require_subscribed, stale
from tardis.operations.selection import Filter
from tardis.operations.work import act, log


async def remove(operator: Operator, client: ClientId, *, discard: bool) -> Job:
    backlog = client.backlog
    pending, dead, states = backlog.sizes().pending, backlog.sizes().dead, operator.count_states(client)
    if (pending or dead or states) and not discard:
        and_states = f", and the state of {states:,} keys" if states else ""
        raise Refusal(
            "would_strand",
            f"removing {client.name!r} would discard {pending:,} pending events and {dead:,} dead letters"
            f"{and_states}; ask to discard them",
        )
    operator.require_no_nodes(client)
    # A few go in the same step as the id, so that no event can arrive in between.
    for are_dead, before in ((False, 0), (True, pending)) if pending + dead > ROWS else ():
        async for step in act(operator, client, "discard", Filter(), dead=are_dead, dry_run=False):
            count = before + step["count"]
            yield {"count": count, "progress": min(1, count / (pending + dead))}
    await operator.remove(client)
    log.info("the client id %r was removed", client.name)
    yield {"count": pending + dead, "pending": pending, "dead": dead, "states": states, "dry_run": False}


async def count_remove(operator: Operator, client: ClientId) -> Job:
    """The dry run of `remove`."""
    backlog, subscribed = client.backlog, set(client.subscriptions)
    states, acked = operator.count_states(client), client.counts.acked
    held = backlog.pending(), backlog.dead()
    pending, dead = [await _gather(client, cut(seqs, ROWS)) for seqs in held]

    async def carry_out(discard_new: bool) -> Job:
        if not discard_new:
            await _require_counted(client, cut(backlog.pending(), ROWS), pending)
            await _require_counted(client, cut(backlog.dead(), ROWS), dead)
        require_subscribed(operator, client, subscribed)
        # State is written only by commits, and each of those acks an event.
        if operator.count_states(client) and client.counts.acked != acked:
            raise stale(f"the state that {client.name!r} keeps may have changed")
        async for step in remove(operator, client, discard=True):
            yield step

    counts = {"count": len(pending) + len(dead), "pending": len(pending), "dead": len(dead), "states": states}
    yield counts | {"dry_run": True, "plan": Plan(carry_out, pending.blocks + dead.blocks)}


async def unsubscribe(
    router: Router, operator: Operator, client: ClientId, patterns: Collection[str], *, discard: bool, dry_run: bool
) -> Job:
    if not dry_run:
        schedules = sorted(client.timings.keys() & patterns)
        discarded = await router.unsubscribe(client.name, patterns, discard=discard)
        for schedule in schedules:
            log.info("the schedule %r was removed", schedule)
        yield {"discarded": discarded}
        return
    router.require_undeclared(client.name, patterns)
    patterns, subscribed = set(patterns), set(client.subscriptions)
    stranded = await _gather(client, subscriptions.stranded_by(client, patterns))

    async def carry_out(discard_new: bool) -> Job:
        require_subscribed(operator, client, subscribed)
        if not discard_new:
            await _require_counted(client, subscriptions.stranded_by(client, patterns), stranded)
            require_subscribed(operator, client, subscribed)
        async for step in unsubscribe(router, operator, client, patterns, discard=discard, dry_run=False):
            yield step

    yield {"discarded": len(stranded), "plan": Plan(carry_out, stranded.blocks)}


async def _paced(client: ClientId, slices: Iterable[Sequence[int]]) -> AsyncIterator[Sequence[int]]:
    """Pass slices of the id's events on. Only if it has many does routing go on in between."""
    sizes = client.backlog.sizes()
    for seqs in slices:
        yield seqs
        if sizes.pending + sizes.dead > ROWS:
            await give_way()


async def _gather(client: ClientId, slices: Iterable[Sequence[int]]) -> SeqSet:
    found = SeqSet()
    async for seqs in _paced(client, slices):
        found.update(seqs)
    return found


async def _require_counted(client: ClientId, slices: Iterable[Sequence[int]], counted: SeqSet) -> None:
    async for seqs in _paced(client, slices):
        if not all(map(counted.__contains__, seqs)):
            raise stale(f"more events of {client.name!r} have arrived or died")
