"""Who sends what to whom."""

from tardis.engine.inspector import Inspector
from tardis.records import Json


async def traffic(inspector: Inspector) -> Json:
    rows: dict[str, list[Json]] = {"published": [], "received": []}
    async for client in inspector.each_client():
        for way, counts in (("published", client.counts.types), ("received", client.counts.received)):
            rows[way] += [{"client": client.name, "type": each, "count": count} for each, count in counts.items()]
    return rows
