"""What is remembered of an event's failed attempts for one client id."""

import struct
from typing import NamedTuple, Self

from tardis.place import Place, place_of, position_of, size_of

KEPT_FIRST = 2
KEPT_LAST = 4
LOSSES_TO_SUSPECT = 2

_HEAD = struct.Struct("<IIIdd")
_NOTE = struct.Struct("<8sQI")


class Attempts(NamedTuple):
    """Held packed, since an outage can fail a million events. The errors themselves stay in the journal."""

    made: int = 0
    failures: int = 0
    """The attempts that count toward `max_attempts`."""
    losses: int = 0
    """Nodes that went down holding the event since a node last answered for it."""
    ended: float = 0.0
    wait: float = 0.0
    notes: tuple[tuple[str, Place], ...] = ()
    """For the first and last few attempts: the grant it was leased under, and its `fail` record."""

    @property
    def suspect(self) -> bool:
        return self.losses >= LOSSES_TO_SUSPECT

    def has_grant(self, grant: str) -> bool:
        return any(grant == noted for noted, _ in self.notes)

    def with_note(self, grant: str, place: Place) -> Self:
        notes = (*self.notes, (grant, place))
        return self._replace(notes=notes[:KEPT_FIRST] + notes[KEPT_FIRST:][-KEPT_LAST:])

    def pack(self) -> bytes:
        return _HEAD.pack(*self[:5]) + b"".join(
            _NOTE.pack(bytes.fromhex(grant), position_of(place), size_of(place)) for grant, place in self.notes
        )

    @classmethod
    def unpack(cls, packed: bytes | None) -> Self:
        if packed is None:
            return cls()
        made, failures, losses, ended, wait = _HEAD.unpack_from(packed)
        notes = _NOTE.iter_unpack(packed[_HEAD.size :])
        return cls(made, failures, losses, ended, wait, tuple((g.hex(), place_of(p, s)) for g, p, s in notes))
