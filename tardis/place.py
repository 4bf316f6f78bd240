"""Where a record is: its position in the journal's byte stream and its size, packed in one integer.

One integer takes a third of the memory of a pair, and there is one for every pending event.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, islice
from typing import Any

Place = int
Record = dict[str, Any]

SIZE_BITS = 28
SIZE_MASK = (1 << SIZE_BITS) - 1


def place_of(position: int, size: int) -> Place:
    return position << SIZE_BITS | size


def position_of(place: Place) -> int:
    return place >> SIZE_BITS


def size_of(place: Place) -> int:
    return place & SIZE_MASK


def in_slices(places: dict[int, Place], size: int) -> Iterator[dict[int, Place]]:
    """Group events so that each group's records take at most `size` bytes, or it has only one."""
    totals = list(accumulate([place & SIZE_MASK for place in places.values()], initial=0))
    rest, start = iter(places.items()), 0
    while start < len(places):
        stop = max(start + 1, bisect_right(totals, totals[start] + size) - 1)
        yield places if stop - start == len(places) else dict(islice(rest, stop - start))
        start = stop
