"""Data off the tiles, as immutable pieces of bounded size. A write replaces pieces and never changes one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ipusim.ir.program import Variable

PIECE_BYTES = 1 << 26


@dataclass(frozen=True)
class Piece:
    """Positions `start` to `stop - 1` are the elements from `skip` on of the array that `handle` stands for."""

    start: int
    stop: int
    handle: Any
    skip: int = 0


class Shelf:
    """Where pieces are kept. This one is the process's own memory, so a handle is the array itself."""

    def put(self, array: np.ndarray) -> Any:
        return array

    def get(self, handle: Any) -> np.ndarray:
        return np.asarray(handle)

    def split(self, values: np.ndarray) -> list[Piece]:
        return [Piece(a, b, self.put(values[a:b])) for a, b in bounded(0, len(values), values.itemsize)]

    def fill(self, pieces: Sequence[Piece], out: np.ndarray) -> np.ndarray:
        """Positions that no piece covers are zero."""
        if sum(piece.stop - piece.start for piece in pieces) < len(out):
            out[:] = 0
        for piece in pieces:
            out[piece.start : piece.stop] = self.get(piece.handle)[piece.skip : piece.skip + piece.stop - piece.start]
        return out

    def join(self, pieces: Sequence[Piece], variable: Variable) -> np.ndarray:
        return self.fill(pieces, np.empty(variable.layout.size, variable.dtype.storage))


def bounded(start: int, stop: int, itemsize: int) -> Iterator[tuple[int, int]]:
    step = PIECE_BYTES // itemsize
    return ((first, min(first + step, stop)) for first in range(start, stop, step))


def window(pieces: Sequence[Piece], start: int, stop: int, to: int = 0) -> list[Piece]:
    """Positions `start` to `stop - 1`, renumbered from `to`."""
    return [
        Piece(
            max(p.start, start) - start + to, min(p.stop, stop) - start + to, p.handle, p.skip + max(start - p.start, 0)
        )
        for p in pieces
        if max(p.start, start) < min(p.stop, stop)
    ]


def overwritten(pieces: Sequence[Piece], start: int, stop: int, new: Sequence[Piece]) -> list[Piece]:
    """The pieces with positions `start` to `stop - 1` replaced by `new`, which is numbered from zero."""
    return [*window(pieces, 0, start), *window(new, 0, stop - start, start), *window(pieces, stop, 1 << 62, stop)]
