"""Retrying, setting aside, resending and discarding a client id's events."""

import logging

from tardis.core.client import ClientId
from tardis.core.seq_set import SeqSet
from tardis.engine.operator import Operator
from tardis.operations.plans import Job, Plan
from tardis.operations.selection import Filter, select_held
from tardis.records import Action

log = logging.getLogger("tardis.operator")

_DONE_AS = {"hurry": "retried", "bury": "made dead letters", "resend": "resent", "discard": "discarded"}


async def act(
    operator: Operator, client: ClientId, action: Action, wanted: Filter, *, dead: bool, dry_run: bool
) -> Job:
    operator.require_present(client)
    # A scheduled event is sent early only when it is named, or its state is.
    named = (wanted.ids, wanted.seqs, wanted.counted) != (None, None, None) or wanted.state == "delayed"
    hurried = ("backing_off", "delayed") if named else ("backing_off",)
    count, in_flight, counted, last_seq = 0, 0, SeqSet(), operator.last_seq
    try:
        async for step in select_held(operator, client, wanted, dead=dead):
            seqs = [seq for seq in step.seqs if action != "hurry" or client.backlog.state_of(seq) in hurried]
            in_flight += len(client.backlog.leases.keys() & seqs)
            if dry_run:
                counted.update(seqs)
            elif seqs:
                await operator.act(client, action, seqs)
            count += len(seqs)
            yield {"count": count, "progress": step.done}
    finally:  # Also if the caller leaves half-way.
        if count and not dry_run:
            log.info("%s of %r %s: %d", "dead letters" if dead else "events", client.name, _DONE_AS[action], count)
    result = {"count": count, "dry_run": dry_run, "last_seq": last_seq}
    if not dry_run:
        yield result
        return
    wanted = wanted.held_to(counted)
    plan = Plan(lambda _: act(operator, client, action, wanted, dead=dead, dry_run=False), counted.blocks)
    yield result | {"in_flight": in_flight, "plan": plan}
