"""Rules that say which tile holds each element of a tensor."""

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ipusim.dsl.program import current, refuse
from ipusim.ir.layout import Layout, expand_ranges

Shape = tuple[int, ...]
_ROWS_PER_TILE_MEMORY = 16


@dataclass(frozen=True)
class Mapping:
    """Made by `linear`, `on_tile`, `counts`, `intervals`, `by_owner` and `replicated`, or taken from a tensor."""

    _rule: Callable[[Shape], Layout]


def as_shape(shape: Any) -> Shape:
    try:
        lengths = tuple(map(operator.index, shape)) if np.iterable(shape) else (operator.index(shape),)
    except TypeError:
        raise refuse(f"a shape is an integer or a tuple of integers, not {shape!r}.") from None
    if any(length < 0 for length in lengths):
        raise refuse(f"shape {lengths} has a negative length.")
    return lengths


def layout_of(mapping: Mapping | None, shape: Shape) -> Layout:
    if mapping is None:
        mapping = linear() if shape else replicated()
    if not isinstance(mapping, Mapping):
        raise refuse(
            f"{mapping!r} is not a mapping. Use linear(), on_tile(t), counts(...) or another tensor's .mapping."
        )
    layout = mapping._rule(shape)
    tiles = current().tiles
    if layout.size != math.prod(shape):
        raise refuse(f"the mapping places {layout.size:,} elements, but shape {shape} has {math.prod(shape):,}.")
    if len(layout.tiles) and layout.tiles[-1] >= tiles:
        raise refuse(f"the mapping uses tile {layout.tiles[-1]}, but the program has tiles 0 to {tiles - 1}.")
    return layout


def linear(tiles: Iterable[int] | None = None, grain: int | None = None) -> Mapping:
    """Equal consecutive parts on `tiles` (by default all), cut at multiples of `grain` elements.

    The default grain is one row of the first axis, or a row of the next axis if that would fill much of a tile.

    >>> with ipu.Program(tiles=3):
    ...     ipu.zeros(7, mapping=ipu.linear()).owners().tolist()
    [0, 0, 0, 1, 1, 2, 2]
    """
    chosen = None if tiles is None else np.unique(_naturals(list(tiles), "tiles"))
    if (chosen is not None and not len(chosen)) or (grain is not None and grain < 1):
        raise refuse("a linear mapping needs at least one tile and a grain of at least 1.")

    def rule(shape: Shape) -> Layout:
        step = grain or _default_grain(shape)
        size = math.prod(shape)
        parts = current().tiles if chosen is None else len(chosen)
        # The first `extra` tiles get one grain more: 7 grains on 3 tiles start at 0, 3 and 5.
        grains = -(-size // step)
        each, extra = divmod(grains, parts)
        part = np.arange(parts + 1)
        first_grains = part * each + np.minimum(part, extra)
        starts = np.minimum(first_grains * step, size)
        return Layout.from_counts(np.diff(starts), chosen)

    return Mapping(rule)


def on_tile(tile: int) -> Mapping:
    """Everything on one tile."""
    return linear([operator.index(tile)], grain=1)


def counts(rows: ArrayLike) -> Mapping:
    """The next `rows[t]` rows of the first axis on tile t.

    >>> with ipu.Program(tiles=3):
    ...     ipu.zeros(4, mapping=ipu.counts([1, 0, 3])).owners().tolist()
    [0, 2, 2, 2]
    """
    per_tile = _naturals(rows, "counts")
    return Mapping(lambda shape: Layout.from_counts(per_tile * math.prod(shape[1:])))


def by_owner(tiles: ArrayLike) -> Mapping:
    """Element i on tile `tiles[i]`. With one entry per row of the first axis, row i."""
    owners = _naturals(tiles, "tiles")

    def rule(shape: Shape) -> Layout:
        by_row = len(shape) > 1 and len(owners) == shape[0]
        return Layout.from_owners(np.repeat(owners, math.prod(shape[1:])) if by_row else owners)

    return Mapping(rule)


def intervals(parts: Iterable[tuple[int, int, int]]) -> Mapping:
    """Each `(tile, start, stop)` puts the row-major elements from `start` up to `stop` on that tile."""
    table = _naturals(list(parts), "intervals")
    if len(table) % 3:
        raise refuse("each interval is (tile, start, stop).")
    table = table.reshape(-1, 3)
    tiles, starts, stops = table[np.lexsort((table[:, 2], table[:, 1]))].T
    lengths = stops - starts
    if np.any(lengths < 0) or not np.array_equal(expand_ranges(starts, lengths), np.arange(lengths.sum())):
        raise refuse("the intervals must cover each element exactly once, with no gap and no overlap.")
    return Mapping(lambda shape: Layout.from_owners(np.repeat(tiles, lengths)))


def replicated() -> Mapping:
    """A whole copy on every tile."""
    return Mapping(lambda shape: Layout.everywhere(math.prod(shape)))


def _default_grain(shape: Shape) -> int:
    """The longest row, of the first axis or of a later one, that fills little of a tile as float32."""
    longest = current().machine.tile_bytes // (4 * _ROWS_PER_TILE_MEMORY)
    for axis in range(1, len(shape)):
        row = math.prod(shape[axis:])
        if row <= longest:
            return max(row, 1)
    return 1


def _naturals(values: ArrayLike, what: str) -> np.ndarray:
    try:
        array = np.asarray(values).reshape(-1)
    except ValueError:
        raise refuse(f"a mapping's {what} must be an array of numbers, with rows of one length.") from None
    if array.size and (array.dtype.kind not in "iu" or array.min() < 0):
        raise refuse(f"a mapping's {what} must be whole numbers, none negative.")
    return array.astype(np.int64)
