"""Sending an event, from a handler, under a key that may be another shard's."""

import hashlib
import os
from collections.abc import Sequence

from tardis_client import Client, Event, Refused
from tardis_client.protocol import Frame


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=10).hexdigest()


def identity(event: Event) -> str:
    """A digest that is the same for each delivery of an event, and for no other event.

    A chosen id may be used again once the router has forgotten it, so the time is part of this.
    """
    return digest(event.id, event.published_at.isoformat())


class Emitter:
    """Sends a handler's new events, each once, whether or not their keys belong to the handler's own shard."""

    def __init__(self, url: str | Sequence[str] | None) -> None:
        given = url or os.environ.get("TARDIS_URL", "")
        self.one_router = len((given if isinstance(given, str) else " ".join(given)).split()) <= 1

    async def send(self, client: Client, event: Event, events: Sequence[Frame], cause: str) -> None:
        """Emit the events in the handler's commit where that is sure to be allowed, and otherwise publish them.

        Those that are published get ids that follow from `cause`, so another try stores nothing new.
        """
        for number, new in enumerate(events):
            if self.one_router or new.get("key") in (None, event.key):
                event.emit(new["type"], new["payload"], key=new.get("key"), headers=new.get("headers"))
                continue
            try:
                event_id = f"flows:{digest(cause, new['type'], new['key'], number)}"
                await client.publish(
                    new["type"], new["payload"], key=new["key"], headers=new.get("headers"), id=event_id
                )
            except Refused as refusal:
                if refusal.code != "id_conflict":  # An earlier try sent it, with another payload.
                    raise
