"""Sending an event, from a handler, under a key that may be another shard's."""

import hashlib
import os
from collections.abc import Sequence

from tardis_client import Client, Event, Refused
from tardis_client.protocol import Frame


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=10).hexdigest()


def identity(event: Event) -> str:
    """A chosen id may be used again once the router has forgotten it, so the time is part of this."""
    return digest(event.id, event.published_at.isoformat())


class Post:
    def __init__(self, url: str | Sequence[str] | None) -> None:
        given = url or os.environ.get("TARDIS_URL", "")
        self.one_router = len((given if isinstance(given, str) else " ".join(given)).split()) <= 1

    async def send(self, client: Client, event: Event, events: Sequence[Frame], cause: str) -> None:
        """In the handler's commit where that is sure to be allowed, else under ids that follow from `cause`."""
        for number, new in enumerate(events):
            if self.one_router or new.get("key") in (None, event.key):
                event.emit(new["type"], new["payload"], key=new.get("key"))
                continue
            try:
                event_id = f"flows:{digest(cause, new['type'], new['key'], number)}"
                await client.publish(new["type"], new["payload"], key=new["key"], id=event_id)
            except Refused as refusal:
                if refusal.code != "id_conflict":  # An earlier try sent it, with another payload.
                    raise
