"""One-dimensional arrays whose pieces stay where a stage made them."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ipusim.ir.layout import digest, offsets_of
from ipusim.ir.program import Source
from ipusim.ir.types import DType
from ipusim.runtime.stages import Brief, Held, Workers

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Spread:
    """The array called `key` of each block, end to end. NumPy takes it as an array, which gathers all of it.

    A piece may be stored in a narrower type that holds its values exactly.
    """

    blocks: Sequence[Held[Arrays]]
    key: str
    offsets: np.ndarray
    dtype: np.dtype
    largest: Any = None
    """Of integers. Known only where the pieces are in other processes, as is `is_float32`."""
    is_float32: bool = False

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[0 : len(self)], dtype)

    def __getitem__(self, chosen: Any) -> np.ndarray:
        """A slice, or the elements at an array of indices. Only the pieces that have some are fetched."""
        if not isinstance(chosen, slice):
            return self._take(np.asarray(chosen))
        start, stop, _ = chosen.indices(len(self))
        parts = [part for _, part in self.parts(start, stop)]
        if len(parts) == 1:
            return parts[0].astype(self.dtype, copy=False)
        return np.concatenate(parts, dtype=self.dtype) if parts else np.zeros(0, self.dtype)

    def max(self, initial: int = 0) -> Any:
        return np.max(np.asarray(self), initial=initial) if self.largest is None else max(self.largest, initial)

    def piece(self, number: int) -> np.ndarray:
        return self.blocks[number].get()[self.key].astype(self.dtype, copy=False)

    def parts(self, start: int, stop: int) -> Iterator[tuple[int, np.ndarray]]:
        """What each piece has of a range, as it is stored, with the place where that begins."""
        touched = (self.offsets[:-1] < stop) & (self.offsets[1:] > start)
        for number in np.flatnonzero(touched).tolist():
            offset = int(self.offsets[number])
            first = max(start, offset)
            yield first, self.blocks[number].get()[self.key][first - offset : stop - offset]

    def _take(self, indices: np.ndarray) -> np.ndarray:
        taken = np.empty(len(indices), self.dtype)
        numbers = np.searchsorted(self.offsets, indices, side="right") - 1
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            here = numbers == number
            taken[here] = self.blocks[number].get()[self.key][indices[here] - self.offsets[number]]
        return taken


@dataclass(frozen=True, eq=False)
class SpreadSource(Source):
    """A tensor's data, which each tile group takes from the pieces itself. Tile t has `offsets[t]` up to the next."""

    spread: Spread
    offsets: np.ndarray
    dtype: DType

    def fill(self, tiles: range, out: np.ndarray) -> None:
        start = int(self.offsets[tiles.start])
        for first, part in self.spread.parts(start, int(self.offsets[tiles.stop])):
            out[first - start : first - start + len(part)] = self.dtype.encode(part)

    def fingerprint(self) -> str:
        return digest(self.gathered())

    def gathered(self) -> np.ndarray:
        """All of it, in a temporary file, of which this process need keep nothing in memory."""
        if not len(self.spread):
            return np.zeros(0, self.dtype.storage)
        with tempfile.TemporaryFile() as file:
            stored = np.asarray(np.memmap(file, self.dtype.storage, "w+", shape=len(self.spread)))
        self.fill(range(len(self.offsets) - 1), stored)
        return stored


class _Facts(NamedTuple):
    length: int
    dtype: np.dtype
    largest: Any
    is_float32: bool


def spread_stage(
    workers: Workers, name: str, work: Callable[[int], tuple[Brief, Arrays]], count: int, narrow: bool = True
) -> tuple[list[Brief], dict[str, Spread]]:
    """A stage whose bulk is named arrays. Gives the briefs, and for each name the arrays of all blocks as one.

    With `narrow`, pieces that go to Plasma take as few bytes there as hold them exactly.
    """
    described, blocks = workers.run(name, partial(_described, work, narrow and not workers.in_process), count)
    spreads = {}
    for key in described[0][1]:
        facts = [of_block[key] for _, of_block in described]
        known = [each.largest for each in facts if each.largest is not None]
        spreads[key] = Spread(
            blocks,
            key,
            offsets_of(np.array([each.length for each in facts])),
            np.result_type(*(each.dtype for each in facts)),
            max(known, default=None),
            all(each.is_float32 for each in facts),
        )
    return [brief for brief, _ in described], spreads


def settled(spread: Spread, workers: Workers) -> Any:
    """An ordinary array if the pieces are in this process anyway."""
    return np.asarray(spread) if workers.in_process else spread


def _described(
    work: Callable[[int], tuple[Brief, Arrays]], narrow: bool, number: int
) -> tuple[tuple[Brief, dict[str, _Facts]], Arrays]:
    brief, arrays = work(number)
    stored = {key: narrowed(array) if narrow else array for key, array in arrays.items()}
    facts = {}
    for key, array in arrays.items():
        largest = int(array.max(initial=0)) if narrow and array.dtype.kind in "iu" else None
        facts[key] = _Facts(len(array), array.dtype, largest, stored[key].dtype == np.float32)
    return (brief, facts), stored


def is_float32(values: np.ndarray | Spread) -> bool:
    """Whether float32 holds all these values exactly."""
    if isinstance(values, Spread):
        return values.is_float32
    # Most arrays show at once that it does not.
    with np.errstate(over="ignore"):
        return all(np.array_equal(part, part.astype(np.float32, copy=False)) for part in (values[:1000], values))


def narrowed(array: np.ndarray) -> np.ndarray:
    """The same values in the narrowest type that holds them exactly."""
    if array.dtype == np.float64:
        return array.astype(np.float32) if is_float32(array) else array
    if array.dtype.kind in "iu" and array.min(initial=0) >= 0:
        narrowest = np.min_scalar_type(array.max(initial=0))
        return array.astype(narrowest) if narrowest.itemsize < array.itemsize else array
    return array
