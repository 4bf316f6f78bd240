"""Operators' work that may take long. Each job yields its progress; the last thing it yields is its result."""

import logging
from collections.abc import AsyncIterator, Collection, Sequence

from tardis.core.client import ClientId
from tardis.engine.operator import Operator
from tardis.errors import Refusal
from tardis.operations.selection import Filter, select_held
from tardis.records import Action, Json

log = logging.getLogger("tardis.operator")

Job = AsyncIterator[Json]

_DONE_AS = {"hurry": "retried", "bury": "made dead letters", "resend": "resent", "discard": "discarded"}


async def act(
    operator: Operator, client: ClientId, action: Action, wanted: Filter, *, dead: bool, dry_run: bool
) -> Job:
    # A scheduled event is sent early only when it is named, or its state is.
    named = wanted.ids is not None or wanted.seqs is not None or wanted.state == "delayed"
    hurried = ("backing_off", "delayed") if named else ("backing_off",)
    count, last_seq = 0, operator.last_seq
    try:
        async for step in select_held(operator, client, wanted, dead=dead):
            seqs = [seq for seq in step.seqs if action != "hurry" or client.backlog.state_of(seq) in hurried]
            if seqs and not dry_run:
                await operator.act(client, action, seqs)
            count += len(seqs)
            yield {"count": count, "progress": step.done}
    finally:  # Also if the caller leaves half-way.
        if count and not dry_run:
            log.info("%s of %r %s: %d", "dead letters" if dead else "events", client.name, _DONE_AS[action], count)
    yield {"count": count, "dry_run": dry_run, "last_seq": last_seq}


async def replay(
    operator: Operator, client: ClientId, patterns: Sequence[str], since: str, until: str, *, dry_run: bool
) -> Job:
    """Give the id again the retained events that it subscribes to. It goes on if the caller leaves."""
    running = await operator.replay(client, patterns, since, until, dry_run=dry_run)
    while not running.is_done:
        operator.require_present(client)
        yield {"count": running.count, "progress": running.progress}
        await running.step()
    await operator.sync()
    history_from = operator.horizon if since < operator.horizon else None
    yield {"count": running.count, "expired": running.expired, "dry_run": dry_run, "history_from": history_from}


async def set_paused(operator: Operator, client: ClientId, patterns: Collection[str], *, paused: bool) -> Json:
    stored = operator.pause(client, patterns) if paused else operator.resume(client, patterns)
    log.info("%r is now paused for %s", client.name, sorted(client.paused) or "no type")
    return {"paused": await stored}


async def remove(operator: Operator, client: ClientId, *, discard: bool, dry_run: bool) -> Job:
    backlog = client.backlog
    pending, dead, states = backlog.sizes().pending, backlog.sizes().dead, operator.count_states(client)
    if not dry_run:
        if (pending or dead or states) and not discard:
            and_states = f", and the state of {states:,} keys" if states else ""
            raise Refusal(
                "would_strand",
                f"removing {client.name!r} would discard {pending:,} pending events and {dead:,} dead letters"
                f"{and_states}; ask to discard them",
            )
        operator.require_no_nodes(client)
        for are_dead, before in ((False, 0), (True, pending)):
            async for step in act(operator, client, "discard", Filter(), dead=are_dead, dry_run=False):
                count = before + step["count"]
                yield {"count": count, "progress": min(1, count / max(1, pending + dead))}
        await operator.remove(client)
        log.info("the client id %r was removed", client.name)
    yield {"count": pending + dead, "pending": pending, "dead": dead, "states": states, "dry_run": dry_run}
