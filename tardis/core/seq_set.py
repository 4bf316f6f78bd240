"""A set of seqs that takes a few bits for each, when they lie close together."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Self

BLOCK = 256


class SeqSet:
    """A set of seqs, kept as a bitmap for each block of seqs that has any. It is iterated in rising order."""

    def __init__(self) -> None:
        self._blocks: dict[int, int] = {}

    def __contains__(self, seq: int) -> bool:
        return bool(self._blocks.get(seq // BLOCK, 0) >> seq % BLOCK & 1)

    def __len__(self) -> int:
        return sum(map(int.bit_count, self._blocks.values()))

    def __iter__(self) -> Iterator[int]:
        for block in sorted(self._blocks):
            bits = self._blocks[block]
            while bits:
                lowest = bits & -bits
                yield block * BLOCK + lowest.bit_length() - 1
                bits ^= lowest

    @property
    def blocks(self) -> int:
        """How many blocks it has. Each takes about 150 bytes."""
        return len(self._blocks)

    def update(self, seqs: Iterable[int]) -> None:
        blocks = self._blocks
        for seq in seqs:
            blocks[seq // BLOCK] = blocks.get(seq // BLOCK, 0) | 1 << seq % BLOCK

    def as_record(self) -> dict[str, str]:
        """Each block's number, with its bitmap in hexadecimal."""
        return {str(block): f"{bits:x}" for block, bits in self._blocks.items()}

    @classmethod
    def from_record(cls, record: Mapping[str, str]) -> Self:
        seqs = cls()
        seqs._blocks = {int(block): int(bits, 16) for block, bits in record.items()}
        return seqs
