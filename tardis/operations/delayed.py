"""Listing and cancelling the router's delayed events, with or without a subscriber."""

from collections.abc import AsyncIterator
from dataclasses import replace

from tardis.core.clock import stamp
from tardis.core.seq_set import SeqSet
from tardis.core.submission import Permit
from tardis.engine.inspector import Inspector
from tardis.engine.operator import Operator
from tardis.operations.plans import Job, Plan
from tardis.operations.selection import Filter, Step, first_page, select, shown
from tardis.operations.work import log
from tardis.records import Json
from tardis_client.protocol import matches


async def page(inspector: Inspector, wanted: Filter, *, after: int, limit: int, preview: int | None) -> Json:
    delayed = inspector.delayed()
    records, cursor = await first_page(inspector, _select(inspector, wanted, after), limit)
    events = [
        shown(record, seq, delayed.type_of(seq), delayed.key_of(seq), preview)
        | {"due": stamp(due), "subscribers": delayed.recipients(seq)}
        for seq, record in records.items()
        if (due := delayed.due_at(seq)) is not None
    ]
    return {"events": events, "next": cursor}


async def cancel(operator: Operator, wanted: Filter, permit: Permit, *, dry_run: bool) -> Job:
    """Withdraw events for everyone.

    `permit` must allow the filter's type, or else every event that it names. That is settled before the rest of
    the filter is looked at, or a refusal would tell what an event of another type holds.
    """
    last_seq, count, counted = operator.last_seq, 0, SeqSet()
    if wanted.seqs is None and wanted.ids is None:
        permit(wanted.type or "*")
    else:
        named = [seq async for step in _select(operator, Filter(ids=wanted.ids, seqs=wanted.seqs)) for seq in step.seqs]
        wanted = replace(wanted, ids=None, seqs=frozenset(operator.cancellable(named, permit)))
    try:
        async for step in _select(operator, wanted):
            if dry_run:
                counted.update(step.seqs)
            elif step.seqs:
                await operator.cancel(step.seqs)
            count += len(step.seqs)
            yield {"count": count, "progress": step.done}
    finally:  # Also if the caller leaves half-way.
        if count and not dry_run:
            log.info("delayed events cancelled: %d", count)
    result = {"count": count, "dry_run": dry_run, "last_seq": last_seq}
    if not dry_run:
        yield result
        return
    wanted = wanted.held_to(counted)  # All that it picked is permitted, so the plan need not ask again.
    yield result | {"plan": Plan(lambda _: cancel(operator, wanted, lambda _: None, dry_run=False), counted.blocks)}


def _select(inspector: Inspector, wanted: Filter, after: int = 0) -> AsyncIterator[Step]:
    delayed = inspector.delayed()

    def fits(seq: int) -> bool:
        event_type = delayed.type_of(seq)
        if event_type is None or (wanted.no_subscriber and inspector.subscribers(event_type)):
            return False
        if wanted.no_engine and event_type.startswith("flows."):
            return False
        if wanted.timer and not ((name := delayed.timer_of(seq)) and matches(wanted.timer, name)):
            return False
        return wanted.fits_summary(seq, event_type, delayed.key_of(seq))

    return select(inspector, wanted, delayed.seqs, fits, after)
