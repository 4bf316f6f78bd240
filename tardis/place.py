"""Where a record is: its position in the journal's byte stream and its size, packed in one integer.

One integer takes a third of the memory of a pair, and there is one for every pending event.
"""

from collections.abc import Iterable, Iterator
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


def in_slices(places: Iterable[tuple[int, Place]], size: int) -> Iterator[dict[int, Place]]:
    """Group events so that each group's records take at most `size` bytes, or it has only one."""
    group: dict[int, Place] = {}
    taken = 0
    for seq, place in places:
        taken += place & _SIZE_MASK
        if group and taken > size:
            yield group
            group, taken = {}, place & _SIZE_MASK
        group[seq] = place
    if group:
        yield group
