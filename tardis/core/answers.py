"""What commits were answered, for those that are sent again."""

from collections import OrderedDict
from typing import Any

import orjson

from tardis.place import Record

MAX_SIZE = 16 * 1024 * 1024
ENTRY_OVERHEAD = 250


class Answers:
    """An answer is kept until its node says that it saw it, or newer ones need the room.

    Forgetting one is safe: its lease has ended, so the commit is then refused and still not applied twice.
    """

    def __init__(self) -> None:
        self.kept: OrderedDict[str, str] = OrderedDict()  # "client id/lease" -> the answer as JSON
        self._size = 0

    def find(self, client: str, lease: str) -> Any:
        """The emitted and the cancelled, or None."""
        found = self.kept.get(f"{client}/{lease}")
        return found and orjson.loads(found)

    def note(self, ack: Record) -> None:
        self.keep(f"{ack['client']}/{ack['lease']}", orjson.dumps((ack["emitted"], ack["cancelled"])).decode())

    def keep(self, name: str, answer: str) -> None:
        self._drop(name)
        self.kept[name] = answer
        self._size += len(answer) + ENTRY_OVERHEAD
        while self._size > MAX_SIZE:
            self._drop(next(iter(self.kept)))

    def forget(self, client: str, leases: list[str]) -> None:
        for lease in leases:
            self._drop(f"{client}/{lease}")

    def _drop(self, name: str) -> None:
        if (answer := self.kept.pop(name, None)) is not None:
            self._size -= len(answer) + ENTRY_OVERHEAD
