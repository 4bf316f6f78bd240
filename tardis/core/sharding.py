"""A router's number among several, which decides the keys and ids that are its own."""

from tardis.core.ledger import Ledger
from tardis.core.moment import Moment
from tardis.errors import CannotStart
from tardis_client.protocol import Shard, shard_of, show_shard


def take_number(ledger: Ledger, shard: Shard | None, now: Moment) -> None:
    """Under another numbering, a key's new events could go to another router and overtake those held here."""
    if shard == ledger.shard:
        return
    held = [(client.name, client.backlog.keys) for client in ledger.clients.values() if client.backlog.keys]
    # This is also how a router finds itself after damage has taken the record of its number.
    fits = (
        shard
        and ledger.shard is None
        and all(shard_of(key, shard.shards) == shard.shard for _, keys in held for key in keys.values())
    )
    if held and not fits:
        raise CannotStart(
            f"this router was {show_shard(ledger.shard)} and cannot become {show_shard(shard)} while it holds events "
            f"with a key ({held[0][0]!r} has {len(held[0][1]):,}, pending or dead); "
            "start it with its former [cluster] settings, and handle or discard them first"
        )
    ledger.record({"op": "shard", "shard": shard and list(shard)}, now)
