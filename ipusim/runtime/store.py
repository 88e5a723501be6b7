"""Data off the tiles, as immutable pieces of bounded size. A write replaces pieces and never changes one."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, cast

import numpy as np

from ipusim.ir.program import Source, Variable

PIECE_BYTES = 1 << 26


class Store(Protocol):
    """A place for arrays that every process of a run can read. An array stays for as long as its handle is held."""

    def put(self, array: np.ndarray) -> object:
        """Keep an array that nobody will change, and give its handle."""

    def get(self, handle: object) -> np.ndarray: ...


class LocalStore:
    """The store of a run in one process, where an array is its own handle."""

    def put(self, array: np.ndarray) -> object:
        return array

    def get(self, handle: object) -> np.ndarray:
        return cast(np.ndarray, handle)


@dataclass(frozen=True)
class Piece:
    """A run of a variable: positions `start` to `stop - 1` are the elements from `skip` on of a stored array."""

    start: int
    stop: int
    handle: object
    skip: int = 0

    def values(self, store: Store) -> np.ndarray:
        return store.get(self.handle)[self.skip : self.skip + self.stop - self.start]


# What a variable is loaded with. Positions that no piece covers are zero.
Content = Sequence[Piece] | Source


class OffTileVariable:
    """A host or remote variable: its pieces, in order, so that a read or a write looks only at those it touches."""

    def __init__(self, pieces: Iterable[Piece] = ()) -> None:
        self._pieces = sorted(pieces, key=lambda piece: piece.start)

    def read(self, start: int, stop: int) -> list[Piece]:
        return clipped(self._pieces[self._touched(start, stop)], start, stop)

    def write(self, start: int, stop: int, pieces: Sequence[Piece]) -> None:
        """Replace positions `start` to `stop - 1` with pieces that lie in that range."""
        touched = self._touched(start, stop)
        old = self._pieces[touched]
        before = clipped(old[:1], 0, start)
        after = clipped(old[-1:], stop, old[-1].stop) if old else []
        self._pieces[touched] = [*before, *pieces, *after]

    def _touched(self, start: int, stop: int) -> slice:
        first = bisect_right(self._pieces, start, key=lambda piece: piece.stop)
        end = bisect_left(self._pieces, stop, key=lambda piece: piece.start)
        return slice(first, end)


def bounded(start: int, stop: int, itemsize: int) -> Iterator[tuple[int, int]]:
    """A range of positions, cut into ranges that each fit in a piece."""
    step = PIECE_BYTES // itemsize
    return ((first, min(first + step, stop)) for first in range(start, stop, step))


def split(store: Store, values: np.ndarray) -> list[Piece]:
    ranges = bounded(0, len(values), values.itemsize)
    return [Piece(start, stop, store.put(values[start:stop])) for start, stop in ranges]


def fill(store: Store, pieces: Sequence[Piece], out: np.ndarray, start: int = 0) -> np.ndarray:
    """Write the positions from `start` on into `out`."""
    covered = sum(piece.stop - piece.start for piece in pieces)
    if covered < len(out):
        out[:] = 0
    for piece in pieces:
        out[piece.start - start : piece.stop - start] = piece.values(store)
    return out


def join(store: Store, pieces: Sequence[Piece], variable: Variable) -> np.ndarray:
    """All of a variable as one array."""
    return fill(store, pieces, np.empty(variable.layout.size, variable.dtype.storage))


def clipped(pieces: Sequence[Piece], start: int, stop: int) -> list[Piece]:
    """What the pieces have of positions `start` to `stop - 1`."""
    kept = []
    for piece in pieces:
        first = max(piece.start, start)
        end = min(piece.stop, stop)
        if first < end:
            kept.append(Piece(first, end, piece.handle, piece.skip + first - piece.start))
    return kept


def shifted(pieces: Sequence[Piece], distance: int) -> list[Piece]:
    """The same data, `distance` positions further on."""
    return [Piece(piece.start + distance, piece.stop + distance, piece.handle, piece.skip) for piece in pieces]
