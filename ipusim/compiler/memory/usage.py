"""How full each tile gets."""

from collections import defaultdict

import numpy as np

from ipusim.compiler.executable import MemoryUse
from ipusim.compiler.liveness import as_table
from ipusim.compiler.memory.overhead import overhead_bytes
from ipusim.ir.layout import distinct_rows
from ipusim.ir.program import Graph, Step, Variable

_WORD = 4
_VECTOR = 8
# Bounds the host memory of the tables on a machine with millions of tiles.
_TILES_AT_ONCE = 1 << 15


def bytes_on(variable: Variable, tiles: range) -> np.ndarray:
    """The bytes that a variable takes on each of these tiles, with its padding.

    Tensors of more than one word start on a 64-bit boundary, as vector loads need.
    """
    layout = variable.layout
    if layout.replicated:
        elements = np.full(len(tiles), layout.size)
    else:
        edges = layout.start_of(np.arange(tiles.start, tiles.stop + 1))
        elements = np.diff(edges)
    sizes = elements * variable.dtype.itemsize
    return np.where(sizes <= _WORD, _rounded_up(sizes, _WORD), _rounded_up(sizes, _VECTOR))


def size_class(variable: Variable) -> tuple[str, int]:
    """A key that variables share if they take the same bytes on every tile."""
    return variable.layout.extent_key, variable.dtype.itemsize


def measure_memory(graph: Graph, steps: list[Step], live: list[int], exchange_fragments: np.ndarray) -> MemoryUse:
    """The largest use of each tile over all steps, and of each step over all tiles.

    The bytes on tile t at step s are the sum over size classes c of live[s, c] * bytes[t, c], plus the tile's overhead.
    That is a product of two matrices, and most rows of both are repeats, so only the distinct ones are multiplied.
    """
    overhead = overhead_bytes(graph, steps, exchange_fragments)
    is_live = as_table(live, len(graph.variables))
    classes = _size_classes(graph.variables, is_live)
    if not classes:
        return MemoryUse(overhead, peak=overhead, fullest=np.full(len(steps), overhead.max()))

    live_counts = np.column_stack([is_live[:, members].sum(axis=1) for members in classes])
    moments, moment_of_step = distinct_rows(live_counts)
    samples = [graph.variables[members[0]] for members in classes]
    peak = np.empty(graph.tiles, np.int64)
    fullest = np.zeros(len(moments), np.int64)
    for start in range(0, graph.tiles, _TILES_AT_ONCE):
        stop = min(start + _TILES_AT_ONCE, graph.tiles)
        sizes = [bytes_on(sample, range(start, stop)) for sample in samples]
        kinds, kind_of_tile = distinct_rows(np.column_stack([*sizes, overhead[start:stop]]))
        kind_sizes = kinds[:, :-1]
        kind_overheads = kinds[:, -1]
        used = moments @ kind_sizes.T + kind_overheads
        peak[start:stop] = used.max(axis=0)[kind_of_tile]
        fullest = np.maximum(fullest, used.max(axis=1))
    return MemoryUse(overhead, peak, fullest[moment_of_step])


def _size_classes(variables: list[Variable], is_live: np.ndarray) -> list[list[int]]:
    """The numbers of the variables that are ever live on the tiles, by their size class."""
    classes: dict[tuple[str, int], list[int]] = defaultdict(list)
    for number in np.flatnonzero(is_live.any(axis=0)).tolist():
        variable = variables[number]
        if variable.space == "tile":
            classes[size_class(variable)].append(number)
    return list(classes.values())


def _rounded_up(sizes: np.ndarray, multiple: int) -> np.ndarray:
    return (sizes + multiple - 1) // multiple * multiple
