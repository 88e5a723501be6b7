"""Keeps the sliced copies of a sparse product's matrices, and chooses the tiles that run from them."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ipusim.backends.interface import Backend, Launch
from ipusim.backends.llvm.calls import NativeCall, NativeKernel, chain
from ipusim.backends.llvm.lanes import WIDTH
from ipusim.backends.llvm.row_loops import matrix_buffers
from ipusim.backends.llvm.slice_kernels import ADDRESS, BYTES, COLUMNS, CONFLICTS, ENTRIES, STEPS, write_slice_modules
from ipusim.ir.code import Block, Kernel
from ipusim.ir.layout import offsets_of
from ipusim.ir.program import Variable

# A tile is left as it is if its slices would be mostly padding, or much larger than its matrix, as when rows overlap.
_MAX_PADDED = 2
_MAX_GROWTH = 3
# With a smaller matrix, a product is too quick to repay compiling two more kernels.
_MIN_BYTES = 1 << 18


class _Kernels(NamedTuple):
    packer: NativeKernel
    runner: NativeKernel


@dataclass(frozen=True)
class _Copy:
    chosen: np.ndarray
    table: np.ndarray
    memory: np.ndarray


class SlicedProduct:
    """`body` is a run of row loops."""

    def __init__(self, backend: Backend, kernel: Kernel, body: Block) -> None:
        self._backend, self._kernel, self._body = backend, kernel, body
        self._matrix = sorted(buffer.id for buffer in matrix_buffers(body))
        self._copies: dict[tuple[Any, ...], _Copy] = {}

    def repays(self, launch: Launch, hot: bool) -> bool:
        return launch.key(self._matrix) in self._copies or (hot and self._stored(launch).sum() >= _MIN_BYTES)

    def take(self, launch: Launch) -> tuple[NativeCall, Launch]:
        """A call for those tiles of a rehearsed launch that suit, and the launch of the rest."""
        key = launch.key(self._matrix)
        if key not in self._copies:
            self._copies[key] = self._pack(launch)
        copy = self._copies[key]
        call = self._compiled.runner.call(launch.only(copy.chosen), copy.table)
        return replace(call, holds=(call.holds, copy)), launch.only(~copy.chosen)

    def forget(self, variable: Variable) -> None:
        self._copies = {key: copy for key, copy in self._copies.items() if variable not in key}

    @cached_property
    def _compiled(self) -> _Kernels:
        packer, runner = write_slice_modules(self._kernel.buffers, self._body)
        native = partial(NativeKernel, self._backend, self._kernel)
        return _Kernels(native(packer, hot=False), native(runner))

    def _stored(self, launch: Launch) -> np.ndarray:
        """The bytes of the matrix that each tile has for itself."""
        own = (launch.operands[number] for number in self._matrix if self._kernel.buffers[number].kind == "tile")
        return sum((operand.parts[:, 1] * operand.data.itemsize for operand in own), np.zeros_like(launch.tiles))

    def _pack(self, launch: Launch) -> _Copy:
        measured = np.zeros((len(launch.tiles), COLUMNS), np.int64)
        chain([self._compiled.packer.call(launch, measured)])()
        chosen = (measured[:, CONFLICTS] == 0) & (WIDTH * measured[:, STEPS] < _MAX_PADDED * measured[:, ENTRIES])
        chosen &= measured[:, BYTES] <= _MAX_GROWTH * self._stored(launch)
        offsets, table = offsets_of(measured[chosen, BYTES]), np.zeros_like(measured[chosen])
        memory = np.zeros(offsets[-1], np.uint8)
        table[:, ADDRESS] = memory.ctypes.data + offsets[:-1]
        chain([self._compiled.packer.call(launch.only(chosen), table)])()
        return _Copy(chosen, table, memory)
