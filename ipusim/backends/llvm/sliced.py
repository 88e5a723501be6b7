"""Keeps the sliced copies of a sparse product's matrices, and chooses the tiles that run from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ipusim.backends.interface import Backend, Launch, LaunchKey
from ipusim.backends.llvm.calls import NativeCall, NativeKernel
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
    """A matrix in slices. `chosen` marks a launch's tiles that have them, and `table` says where in `memory`."""

    chosen: np.ndarray
    table: np.ndarray
    memory: np.ndarray


class SlicedProduct:
    """The sliced form of a kernel whose serial `body` is a run of row loops, with a copy of each matrix it has met."""

    def __init__(self, backend: Backend, kernel: Kernel, body: Block) -> None:
        self._backend = backend
        self._kernel = kernel
        self._body = body
        # The numbers of the arguments that make up the matrix.
        self._matrix = sorted(buffer.id for buffer in matrix_buffers(body))
        self._copies: dict[LaunchKey, _Copy] = {}
        self._sites: dict[LaunchKey, set[int]] = {}

    def repays(self, launch: Launch, site: int, heat: float) -> bool:
        """Whether a launch should run from slices: they exist already, or are likely to repay making them.

        A solver multiplies by one matrix at several `site`s of its loop, so that each of those adds to the `heat`.
        """
        key = launch.key(self._matrix)
        if key in self._copies:
            return True
        sites = self._sites.setdefault(key, set())
        sites.add(site)
        return heat * len(sites) >= 1 and self._matrix_bytes(launch).sum() >= _MIN_BYTES

    def take(self, launch: Launch) -> tuple[NativeCall, Launch]:
        """A call for those tiles of a rehearsed launch that suit, and the launch of the rest."""
        key = launch.key(self._matrix)
        if key not in self._copies:
            self._copies[key] = self._pack(launch)
        copy = self._copies[key]
        call = self._compiled.runner.call(launch.only(copy.chosen), copy.table)
        # The table has only the addresses of the slices, which do not keep them alive.
        call = replace(call, holds=(call.holds, copy))
        return call, launch.only(~copy.chosen)

    def forget(self, variable: Variable) -> None:
        """Drop the copies that were made from a variable."""
        self._copies = {key: copy for key, copy in self._copies.items() if variable not in key}

    @cached_property
    def _compiled(self) -> _Kernels:
        packer_module, runner_module = write_slice_modules(self._kernel.buffers, self._body)
        packer = NativeKernel(self._backend, self._kernel, packer_module, hot=False)
        runner = NativeKernel(self._backend, self._kernel, runner_module)
        return _Kernels(packer, runner)

    def _matrix_bytes(self, launch: Launch) -> np.ndarray:
        """The bytes of the matrix that each tile has for itself."""
        sizes = np.zeros_like(launch.tiles)
        for number in self._matrix:
            if self._kernel.buffers[number].kind == "tile":
                operand = launch.operands[number]
                sizes += operand.lengths * operand.data.itemsize
        return sizes

    def _pack(self, launch: Launch) -> _Copy:
        """The slices of the tiles that suit. The packer runs twice: to measure all tiles, and to write those."""
        measured = np.zeros((len(launch.tiles), COLUMNS), np.int64)
        measure = self._compiled.packer.call(launch, measured)
        self._backend.chain([measure])()

        independent = measured[:, CONFLICTS] == 0
        mostly_entries = WIDTH * measured[:, STEPS] < _MAX_PADDED * measured[:, ENTRIES]
        small = measured[:, BYTES] <= _MAX_GROWTH * self._matrix_bytes(launch)
        chosen = independent & mostly_entries & small

        offsets = offsets_of(measured[chosen, BYTES])
        memory = np.zeros(offsets[-1], np.uint8)
        table = np.zeros_like(measured[chosen])
        table[:, ADDRESS] = memory.ctypes.data + offsets[:-1]
        write = self._compiled.packer.call(launch.only(chosen), table)
        self._backend.chain([write])()
        return _Copy(chosen, table, memory)
