"""Mappings, their balance, and copies between IPUs, as in poputil."""

import math
from typing import Any

import numpy as np

from ipusim.dsl import Mapping, Tensor, by_owner, current_program, linear, refuse
from ipusim.ops._arguments import as_tensor, shape_of, whole_number
from ipusim.ops._splitting import ceil_div


def map_linearly(shape: Any, grain: int = 1, min_elements: int = 0, ipu: int | None = None) -> Mapping:
    """Even runs of whole grains, on all tiles or on those of one IPU.

    Fewer tiles are used if each would otherwise get less than `min_elements`.
    """
    tiles = range(current_program().tiles) if ipu is None else _tiles_of("map_linearly", ipu)
    size = math.prod(shape_of("map_linearly", shape))
    return linear(tiles[: _tiles_used("map_linearly", size, grain, min_elements, len(tiles))], grain)


def tile_imbalance(x: Any, grain: int = 1, min_elements: int = 0) -> int:
    """How many more elements the fullest tile holds than it would under `map_linearly`."""
    x = as_tensor(x)
    tiles = _tiles_used("tile_imbalance", x.size, grain, min_elements, current_program().tiles)
    fullest = x.size if x.is_replicated else int(np.bincount(x.owners().ravel(), minlength=1).max())
    return max(fullest - ceil_div(ceil_div(x.size, grain), tiles) * grain, 0)


def copy_to_ipu(x: Any, ipu: int) -> Tensor:
    """A copy on another IPU, each element on the tile with the same number within its IPU.

    If the program uses only part of that IPU, the numbers wrap round. A replicated tensor is spread over the IPU.
    """
    x = as_tensor(x)
    tiles = _tiles_of("copy_to_ipu", ipu)
    if x.is_replicated:
        return x.remap(linear(tiles))
    return x.remap(by_owner(tiles.start + x.owners() % current_program().machine.tiles_per_ipu % len(tiles)))


def _tiles_of(op: str, ipu: int) -> range:
    program = current_program()
    each = program.machine.tiles_per_ipu
    ipus = program.machine.ipus_for(program.tiles)
    if whole_number(op, "ipu", ipu) >= ipus:
        raise refuse(f"{op}: there is no IPU {ipu}. The program's {program.tiles:,} tiles are on IPUs 0 to {ipus - 1}.")
    return range(ipu * each, min((ipu + 1) * each, program.tiles))


def _tiles_used(op: str, size: int, grain: int, min_elements: int, tiles: int) -> int:
    grains = ceil_div(whole_number(op, "min_elements", min_elements), whole_number(op, "grain", grain, 1))
    return max(min(tiles, size // (max(grains, 1) * grain)), 1)
