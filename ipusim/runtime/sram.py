"""The memory of a range of tiles."""

import mmap
from functools import partial

import numpy as np

from ipusim.backends.interface import Launch, Operand
from ipusim.compiler.executable import Executable
from ipusim.compiler.final_values import FinalValues
from ipusim.ir.layout import Layout, offsets_of
from ipusim.ir.program import Compute, Variable

_LINE = 64


class Sram:
    """One arena, ordered by slot and then by tile, so that a kernel streams through each tensor from tile to tile.

    A replicated variable is stored once for the whole group. Until `claim`, untouched pages take no memory.
    """

    def __init__(self, executable: Executable, tiles: range) -> None:
        self.executable = executable
        self.tiles = tiles
        self._finals = FinalValues(executable)
        # The variables of one slot all have the same size.
        size_of_slot = {slot: self._size(variable) for variable, slot in executable.slots.items()}
        sizes = np.array([size_of_slot[slot] for slot in range(len(size_of_slot))], np.int64)
        whole_lines = -(-sizes // _LINE) * _LINE
        self._starts = offsets_of(whole_lines)
        arena = np.zeros(self._starts[-1] + _LINE, np.uint8)
        to_next_line = -arena.ctypes.data % _LINE
        self._arena = arena[to_next_line:]
        self._parts: dict[tuple[str, bytes], np.ndarray] = {}

    def claim(self) -> None:
        """Have the host map every page now, so that a lack of memory shows before the run and not in it."""
        self._arena[:: mmap.PAGESIZE] = 0

    def data(self, variable: Variable) -> np.ndarray:
        """The group's part of a variable."""
        start = self._starts[self.executable.slots[variable]]
        return self._arena[start : start + self._size(variable)].view(variable.dtype.storage)

    def launch(self, step: int, compute: Compute) -> Launch:
        """The group's share of a step's kernel. Work on replicated values runs once, as if on tile 0."""
        if compute.tiles is None:
            tiles = np.zeros(1, np.int64)
        else:
            first, end = np.searchsorted(compute.tiles, (self.tiles.start, self.tiles.stop))
            tiles = np.ascontiguousarray(compute.tiles[first:end], np.int64)
        tiles_key = tiles.tobytes()
        operands = []
        for variable in compute.args:
            parts = self._parts_of(variable.layout, tiles, tiles_key)
            operands.append(Operand(variable, self.data(variable), parts, self.executable.is_constant(variable)))
        return Launch(compute.kernel, tuple(operands), tiles, partial(self._finals.is_final, step))

    def _size(self, variable: Variable) -> int:
        span = variable.layout.span(self.tiles)
        return int(span.stop - span.start) * variable.dtype.itemsize

    def _parts_of(self, layout: Layout, tiles: np.ndarray, tiles_key: bytes) -> np.ndarray:
        """For each tile, the start of its elements in the group's part, and their number."""
        if layout.replicated:
            return np.broadcast_to(np.array([0, layout.size]), (len(tiles), 2))
        key = layout.extent_key, tiles_key
        if key not in self._parts:
            starts = layout.start_of(tiles)
            lengths = layout.start_of(tiles + 1) - starts
            self._parts[key] = np.column_stack([starts - layout.span(self.tiles).start, lengths])
        return self._parts[key]
