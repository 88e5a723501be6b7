"""The native backend. A superstep is one call into code that LLVM compiled for the host.

From the top down:

- `codelets` chooses the forms in which a codelet runs, with `rehearsals`, `alike_tiles`, `row_loops` and `sliced`.
- `calls` puts arguments in place as `frames` describes, and enters the code that `jit` has compiled and loaded.
- `kernels` writes a kernel as LLVM IR, after `serial` has made it a single thread. `lockstep` and `slice_kernels`
  write its forms that run in vector `lanes`. `actions` writes the copies and waits.
- `operations`, `matrix_unit` and `prefetch` write parts of kernels, and all write with `text`.
- `loop_writer` stands apart: it writes the functions of `host_loops`, which run on the host and not on tiles.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import cast

import numpy as np

from ipusim.backends.fused_work import fused_work
from ipusim.backends.interface import Action, Backend, Launch, Prepared
from ipusim.backends.llvm.ahead import shared_compilers
from ipusim.backends.llvm.calls import NativeCall, NativeKernel, action_address, call_action, chain
from ipusim.backends.llvm.codelets import NativeCodelet, compile_codelet
from ipusim.backends.llvm.jit import is_compiled
from ipusim.backends.llvm.kernels import write_module
from ipusim.backends.llvm.threads import ThreadedChains
from ipusim.ir.layout import expand_ranges
from ipusim.ir.program import Copy, Variable
from ipusim.machine import Machine

# Blocks that are this short on average cost more in mispredicted branches than their elements do one by one.
_SHORT_BLOCK = 6
# Its multiples spread evenly between 0 and 1, however many there are.
_GOLDEN_RATIO = 0.618


class LlvmBackend(Backend):
    """A backend whose actions are native calls."""

    def __init__(self, machine: Machine, threads: int = 1) -> None:
        super().__init__(machine)
        self._compilers = shared_compilers(threads - 1) if threads > 1 else None
        self._loads: list[Callable[[], object]] = []
        self._chain = ThreadedChains(threads).chain if threads > 1 else chain
        # By the kernel's id, and which of its arguments are constant.
        self._codelets: dict[tuple[int, ...], NativeCodelet] = {}
        # (blocks, their elements) by the id of the blocks, which are held so that no other array can take that id.
        self._elements: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def launch(self, launch: Launch) -> Prepared:
        kernel = launch.kernel
        work = fused_work(launch, self.workers)
        if work:
            module = write_module(kernel.buffers, kernel.body, self.workers)
            native = NativeKernel(self, kernel, module)
            calls = cache(lambda: [native.call(launch)])
            return Prepared(lambda heat: list(calls()), work)
        key = (id(kernel), *(operand.constant for operand in launch.operands))
        if key not in self._codelets:
            self._codelets[key] = compile_codelet(self, launch)
        return self._codelets[key].prepare(launch)

    def compile_later(self, text: str, fast: bool, load: Callable[[], object]) -> Callable[[], bytes] | None:
        self._loads.append(load)
        return self._compilers.submit(text, fast) if self._compilers and not is_compiled(text, fast) else None

    def finish_compiling(self, group: int) -> None:
        # The groups of a node share a cache. Each begins elsewhere in the list, and so finds the rest done by others.
        first = int(group * _GOLDEN_RATIO % 1 * len(self._loads))
        for load in self._loads[first:] + self._loads[:first]:
            load()
        self._loads = []

    def copy(self, source: np.ndarray, target: np.ndarray, blocks: np.ndarray, origin: Copy) -> NativeCall:
        short_blocks = blocks[:, 2].sum() < _SHORT_BLOCK * len(blocks)
        fits_32_bits = max(len(source), len(target)) < 1 << 32
        if short_blocks and fits_32_bits:
            pairs = self._elements_of(blocks)
            call = call_action(f"move{source.itemsize}", (source, target, pairs), 0, len(pairs))
        else:
            call = call_action(f"copy{source.itemsize}", (source, target, blocks), 0, len(blocks))
        return replace(call, divisible_bytes=2 * int(blocks[:, 2].sum()) * source.itemsize + blocks.nbytes)

    def wait(self, leader: np.ndarray, follower: np.ndarray, lead: int) -> NativeCall:
        return call_action("wait", (leader, follower, self.cancelled), lead, 0)

    def post(self, counter: np.ndarray) -> NativeCall:
        return NativeCall(action_address("post"), counter, 0, 0)

    def chain(self, actions: Sequence[Action]) -> Callable[[], None]:
        return self._chain(cast(Sequence[NativeCall], actions))

    def forget(self, variable: Variable) -> None:
        for codelet in self._codelets.values():
            codelet.forget(variable)

    def restart(self) -> None:
        for codelet in self._codelets.values():
            codelet.restart()

    def _elements_of(self, blocks: np.ndarray) -> np.ndarray:
        """A row (source position, target position) for each element. The block (4, 9, 2) gives (4, 9) and (5, 10)."""
        if id(blocks) not in self._elements:
            source_starts, target_starts, lengths = blocks.T
            read = expand_ranges(source_starts, lengths).astype(np.uint32)
            written = expand_ranges(target_starts, lengths).astype(np.uint32)
            self._elements[id(blocks)] = blocks, np.column_stack([read, written])
        _, pairs = self._elements[id(blocks)]
        return pairs
