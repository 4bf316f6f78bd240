"""Operators' work that may take long. Each job yields its progress; the last thing it yields is its result."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

from tardis.core import subscriptions
from tardis.core.actions import Action, act_on, state_of
from tardis.core.client import CatchUp, ClientId, Reach
from tardis.errors import Refusal
from tardis.log import Until
from tardis.operations.selection import Filter, select
from tardis.place import Record
from tardis.router import Router

log = logging.getLogger("tardis.operator")

Job = AsyncIterator[Record]

MAX_REPLAYS = 16
REPORT_EVERY = 0.05

_DONE_AS = {"hurry": "retried", "bury": "made dead letters", "resend": "resent", "discard": "discarded"}


async def act(router: Router, client: ClientId, action: Action, wanted: Filter, *, dead: bool, dry_run: bool) -> Job:
    # A scheduled event is sent early only when it is named, or its state is.
    named = wanted.ids is not None or wanted.seqs is not None or wanted.state == "delayed"
    hurried = ("backing_off", "delayed") if named else ("backing_off",)
    count, last_seq = 0, router.ledger.last_seq
    try:
        async for step in select(router, client, wanted, dead=dead):
            seqs = [seq for seq in step.seqs if action != "hurry" or state_of(client, seq) in hurried]
            if seqs and not dry_run:
                router.require_serving()
                act_on(router.ledger, action, client, seqs, router.clock.now())
                await router.log.after(Until.SYNCED, None)
            count += len(seqs)
            yield {"count": count, "progress": step.done}
    finally:  # Also if the caller leaves half-way.
        if count and not dry_run:
            log.info("%s of %r %s: %d", "dead letters" if dead else "events", client.name, _DONE_AS[action], count)
    yield {"count": count, "dry_run": dry_run, "last_seq": last_seq}


async def replay(
    router: Router, client: ClientId, patterns: Sequence[str], since: str, until: str, *, dry_run: bool
) -> Job:
    """Give the id again the retained events that it subscribes to. It goes on if the caller leaves."""
    ledger = router.ledger
    if not client.subscriptions:
        raise Refusal("invalid", f"{client.name!r} subscribes to nothing, so nothing can be replayed to it")
    running = CatchUp([Reach(p, since, ledger.last_seq, until) for p in patterns], router.log.position, replay=True)
    first = router.catch_ups.cursor(running)
    if not dry_run:
        if len(client.catch_ups) >= MAX_REPLAYS:
            raise Refusal("limit_reached", f"{client.name!r} has {MAX_REPLAYS} replays waiting, which is the limit")
        record = {"op": "replay", "client": client.name, "types": list(patterns), "since": since, "until": until}
        ledger.record(record, router.clock.now())
        running = client.catch_ups[-1]
        router.catch_ups.wake()
    await router.log.after(Until.SYNCED, None)
    while running.cursor < running.end:
        router.require_serving()
        if ledger.known_client(client.name) is not client:
            raise Refusal("not_found", f"{client.name!r} was removed meanwhile")
        yield {"count": running.added, "progress": max(0, running.cursor - first) / max(1, running.end - first)}
        if dry_run:
            cursor, events = await router.catch_ups.next_slice(running)
            running = replace(
                running, cursor=cursor, added=running.added + len(subscriptions.owed(client, running, events))
            )
        else:
            await asyncio.sleep(REPORT_EVERY)
    await router.log.after(Until.SYNCED, None)
    history_from = ledger.horizon if since < ledger.horizon else None
    yield {"count": running.added, "dry_run": dry_run, "history_from": history_from}


async def remove(router: Router, client: ClientId, *, discard: bool, dry_run: bool) -> Job:
    backlog, ledger = client.backlog, router.ledger
    pending, dead, states = len(backlog.pending), len(backlog.dead), ledger.states.count(client.name)
    if not dry_run:
        if (pending or dead or states) and not discard:
            and_states = f", and the state of {states:,} keys" if states else ""
            raise Refusal(
                "would_strand",
                f"removing {client.name!r} would discard {pending:,} pending events and {dead:,} dead letters"
                f"{and_states}; ask to discard them",
            )
        router.delivery.require_no_nodes(client)
        for are_dead, before in ((False, 0), (True, pending)):
            async for step in act(router, client, "discard", Filter(), dead=are_dead, dry_run=False):
                count = before + step["count"]
                yield {"count": count, "progress": min(1, count / max(1, pending + dead))}
        if ledger.known_client(client.name) is not client:
            raise Refusal("not_found", f"{client.name!r} was removed meanwhile")
        router.delivery.forget(client)
        now = router.clock.now()
        act_on(ledger, "discard", client, [*backlog.pending, *backlog.dead], now)
        ledger.record({"op": "remove", "client": client.name}, now)
        await router.log.after(Until.SYNCED, None)
        log.info("the client id %r was removed", client.name)
    yield {"count": pending + dead, "pending": pending, "dead": dead, "states": states, "dry_run": dry_run}
