"""Where a record is: its position in the journal's byte stream and its size, packed in one integer.

One integer takes a third of the memory of a pair, and there is one for every pending event.
"""

from typing import Any

Place = int
Record = dict[str, Any]

_SIZE_BITS = 28
_SIZE_MASK = (1 << _SIZE_BITS) - 1


def place_of(position: int, size: int) -> Place:
    return position << _SIZE_BITS | size


def position_of(place: Place) -> int:
    return place >> _SIZE_BITS


def size_of(place: Place) -> int:
    return place & _SIZE_MASK
