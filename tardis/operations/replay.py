"""Giving a client id again the retained events that it subscribes to."""

from collections.abc import Sequence

from tardis.core.client import ClientId
from tardis.core.seq_set import SeqSet
from tardis.engine.operator import Operator
from tardis.operations.plans import Job, Plan, require_subscribed
from tardis.store import lines


async def replay(
    operator: Operator,
    client: ClientId,
    patterns: Sequence[str],
    since: str,
    until: str,
    *,
    dry_run: bool,
    only: SeqSet | None = None,
) -> Job:
    """Replay a time range, or those of its events that are in `only`. A real replay goes on if the caller leaves."""
    subscribed = set(client.subscriptions)
    running = await operator.replay(client, patterns, since, until, dry_run=dry_run, only=only)
    while not running.is_done:
        operator.require_present(client)
        yield {"count": running.count, "progress": running.progress}
        await running.step()
    end = await operator.sync()
    history_from = operator.horizon if since < operator.horizon else None
    result = {"count": running.count, "expired": running.expired, "dry_run": dry_run, "history_from": history_from}
    if not dry_run:
        yield result
        return

    async def carry_out(_: bool) -> Job:
        require_subscribed(operator, client, subscribed)
        async for step in replay(operator, client, patterns, since, until, dry_run=False, only=running.counted):
            yield step

    discarded, cursor = SeqSet(), running.oldest_position
    while cursor < end:
        yield {"count": running.count, "progress": 1.0}
        scan = await operator.scan(cursor, end, [lines.op_needle(b"discard")])
        for record in (lines.decode(line) for _, line in scan.lines if lines.has_op(line, b"discard")):
            if record["client"] == client.name:
                discarded.update(filter(running.counted.__contains__, record["seqs"]))
        cursor = scan.next
    yield result | {"discarded": len(discarded), "plan": Plan(carry_out, running.counted.blocks)}
