"""Strided windows onto variables, and the copies that move their elements between tiles."""

import math
from collections.abc import Callable
from typing import Self

import numpy as np

from ipusim.dsl.mappings import Shape
from ipusim.dsl.program import current, refuse
from ipusim.ir.layout import Blocks, Layout
from ipusim.ir.program import Copy, Declare, Exchange, Variable
from ipusim.ir.types import DType


class View:
    """Element (i, j, ...) is the variable's row-major element `offset + i * strides[0] + j * strides[1] + ...`."""

    def __init__(self, variable: Variable, shape: Shape | None = None) -> None:
        self._program = current()
        self._block = self._program._blocks[-1]
        self._storage = variable
        self._offset = 0
        self._strides: Shape | None = None
        self.shape: Shape = variable.shape if shape is None else shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._storage.dtype

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def name(self) -> str:
        """What errors and reports call this tensor."""
        return self._storage.name

    @name.setter
    def name(self, name: str) -> None:
        self._storage.name = str(name)

    @property
    def _variable(self) -> Variable:
        """The storage, for use in a step."""
        program = current()
        block = self._block
        if program is not self._program:
            raise refuse(f"tensor '{self.name}' belongs to another program.")
        if block.closed:
            raise refuse(
                f"tensor '{self.name}' was made inside the {block.kind} at {block.where} and does not outlive it. "
                "Make the tensor before that block, and assign to it inside with `x[...] = value`."
            )
        program._blocks[-1].used.add(block)
        return self._storage

    @property
    def _is_whole(self) -> bool:
        return self._strides is None

    @property
    def _is_replicated(self) -> bool:
        return self._storage.layout.replicated

    def _derive(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        """The view that `change` makes, found by applying it to bytes that are never touched."""
        size = self._storage.layout.size
        memory = np.empty(size + 1, np.uint8)
        probe = change(np.ndarray(self.shape, np.uint8, memory, self._offset, self._strides))
        view = type(self)(self._variable, probe.shape)
        view._block = self._block
        if probe.size != size or not probe.flags.c_contiguous:
            view._offset = probe.ctypes.data - memory.ctypes.data if probe.size else 0
            view._strides = probe.strides if probe.size else (0,) * probe.ndim
        return view

    def _elements(self) -> np.ndarray:
        """Which of the variable's elements each of this view's is."""
        if self._strides is None:
            return np.arange(self.size).reshape(self.shape)
        index = np.array(self._offset)
        for length, stride in zip(self.shape, self._strides, strict=True):
            index = index[..., None] + np.arange(length) * stride
        return index

    def _layout(self) -> Layout:
        """The layout that leaves each element on its tile."""
        return self._storage.layout if self._is_whole else layout_at(self._storage, self._elements())


def owners_of(variable: Variable, elements: np.ndarray) -> np.ndarray:
    return variable.layout.tile_at(variable.layout.position_of(elements))


def layout_at(variable: Variable, elements: np.ndarray) -> Layout:
    if variable.layout.replicated:
        return Layout.everywhere(elements.size)
    return Layout.from_owners(owners_of(variable, elements.reshape(-1)))


def declare(name: str, dtype: DType, layout: Layout, shape: Shape) -> Variable:
    variable = current()._variable(name, dtype, layout, shape)
    current()._emit(Declare(variable))
    return variable


def element_copy(source: Variable, read: np.ndarray, target: Variable, written: np.ndarray) -> Copy:
    """The copy that sets element `written[i]` of the target to element `read[i]` of the source."""
    sources = source.layout.position_of(read.reshape(-1))
    targets = target.layout.position_of(written.reshape(-1))
    if np.any(targets[1:] <= targets[:-1]):
        # As in NumPy, the last of several writes to one element wins.
        targets, last = np.unique(targets[::-1], return_index=True)
        sources = sources[::-1][last]
    return Copy(source, target, Blocks.plan(source.layout, target.layout, sources, targets, 1))


def gather(source: Variable, elements: np.ndarray, layout: Layout | None = None) -> Variable:
    """A new variable with these elements of `source`, by default on the tiles where they are."""
    target = declare(source.name, source.dtype, layout or layout_at(source, elements), elements.shape)
    positions = source.layout.position_of(target.layout.to_storage(elements.reshape(-1)))
    blocks = Blocks.plan(source.layout, target.layout, positions, np.arange(elements.size), 1)
    _fill(Copy(source, target, blocks))
    return target


def arranged(view: View, layout: Layout | None = None) -> Variable:
    """A variable with the view's values in this layout: its own if that will do, else a copy."""
    source = view._variable
    if view._is_whole and (layout is None or layout == source.layout):
        return source
    if not view._is_whole or layout is None or layout.order is not None or source.layout.order is not None:
        return gather(source, view._elements(), layout)
    target = declare(source.name, source.dtype, layout, view.shape)
    start = np.zeros(1, np.int64)
    _fill(Copy(source, target, Blocks.plan(source.layout, layout, start, start, view.size)))
    return target


def scatter(source: View, target: Variable, elements: np.ndarray) -> None:
    """Write the source's values to these elements of the target, as if all were read first."""
    if source._variable == target:
        source = View(gather(target, source._elements()))
    current()._emit(Exchange((element_copy(source._variable, source._elements(), target, elements),)))


def _fill(copy: Copy) -> None:
    """Emit the copy that gives a new variable all its values."""
    program = current()
    program._emit(Exchange((copy,)))
    program._untyped.note_copy(program._blocks[-1].steps)
