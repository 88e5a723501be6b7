"""The memory of a range of tiles."""

import mmap

import numpy as np

from ipusim.backends.interface import Launch, Operand
from ipusim.compiler.executable import Executable
from ipusim.ir.layout import Layout, offsets_of
from ipusim.ir.program import Compute, Variable

_LINE = 64


class Sram:
    """One arena, ordered by slot and then by tile, so that a kernel streams through each tensor from tile to tile.

    A replicated variable is stored once for the whole group. Until `claim`, untouched pages take no memory.
    """

    def __init__(self, executable: Executable, tiles: range) -> None:
        self.executable, self.tiles = executable, tiles
        sizes = {slot: self._size(variable) for variable, slot in executable.slots.items()}
        self._starts = offsets_of(np.array([-(-sizes[slot] // _LINE) * _LINE for slot in range(len(sizes))], np.int64))
        arena = np.zeros(self._starts[-1] + _LINE, np.uint8)
        self._arena = arena[-arena.ctypes.data % _LINE :]
        self._parts: dict[tuple[str, bytes], np.ndarray] = {}

    def claim(self) -> None:
        """Have the host map every page now, so that a lack of memory shows before the run and not in it."""
        self._arena[:: mmap.PAGESIZE] = 0

    def data(self, variable: Variable) -> np.ndarray:
        start = self._starts[self.executable.slots[variable]]
        return self._arena[start : start + self._size(variable)].view(variable.dtype.storage)

    def launch(self, compute: Compute) -> Launch:
        """The group's share of a compute step. Work on replicated values runs once, as if on tile 0."""
        tiles = np.zeros(1, np.int64)
        if compute.tiles is not None:
            tiles = compute.tiles[slice(*np.searchsorted(compute.tiles, (self.tiles.start, self.tiles.stop)))]
        key = tiles.tobytes()
        operands = (
            Operand(
                variable,
                self.data(variable),
                self._parts_of(variable.layout, tiles, key),
                self.executable.is_constant(variable),
            )
            for variable in compute.args
        )
        return Launch(compute.kernel, tuple(operands), np.ascontiguousarray(tiles, np.int64))

    def _size(self, variable: Variable) -> int:
        span = variable.layout.span(self.tiles)
        return int(span.stop - span.start) * variable.dtype.itemsize

    def _parts_of(self, layout: Layout, tiles: np.ndarray, key: bytes) -> np.ndarray:
        if layout.replicated:
            return np.broadcast_to(np.array([0, layout.size]), (len(tiles), 2))
        if (layout.extent_key, key) not in self._parts:
            starts, stops = layout.start_of(tiles), layout.start_of(tiles + 1)
            self._parts[layout.extent_key, key] = np.column_stack(
                [starts - layout.span(self.tiles).start, stops - starts]
            )
        return self._parts[layout.extent_key, key]
