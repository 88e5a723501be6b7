"""The native backend. A superstep is one call into code that LLVM compiled for the host."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from ipusim.backends.fused import fused_work
from ipusim.backends.interface import Action, Backend, Launch, Prepared
from ipusim.backends.llvm.calls import NativeCall, NativeKernel, action_address, call_action, chain
from ipusim.backends.llvm.codelets import NativeCodelet
from ipusim.backends.llvm.kernels import write_module
from ipusim.ir.layout import expand_ranges
from ipusim.ir.program import Copy, Variable

# Blocks that are this short on average cost more in mispredicted branches than their elements do one by one.
_SHORT_BLOCK = 6


class LlvmBackend(Backend):
    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self._codelets: dict[tuple[int, ...], NativeCodelet] = {}
        self._elements: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def launch(self, launch: Launch) -> Prepared:
        if work := fused_work(launch, self.workers):
            module = write_module(launch.kernel.buffers, launch.kernel.body, self.workers)
            call = NativeKernel(self, launch.kernel, module).call(launch)
            return Prepared(lambda hot: [call], work)
        key = id(launch.kernel), *(operand.constant for operand in launch.operands)
        if key not in self._codelets:
            self._codelets[key] = NativeCodelet(self, launch)
        return self._codelets[key].prepare(launch)

    def copy(self, source: np.ndarray, target: np.ndarray, blocks: np.ndarray, origin: Copy) -> NativeCall:
        if blocks[:, 2].sum() >= _SHORT_BLOCK * len(blocks) or max(len(source), len(target)) >> 32:
            return call_action(f"copy{source.itemsize}", (source, target, blocks), 0, len(blocks))
        if id(blocks) not in self._elements:
            ends = [expand_ranges(blocks[:, end], blocks[:, 2]).astype(np.uint32) for end in range(2)]
            self._elements[id(blocks)] = blocks, np.column_stack(ends)
        pairs = self._elements[id(blocks)][1]
        return call_action(f"move{source.itemsize}", (source, target, pairs), 0, len(pairs))

    def wait(self, leader: np.ndarray, follower: np.ndarray, lead: int) -> NativeCall:
        return call_action("wait", (leader, follower, self.cancelled), lead, 0)

    def post(self, counter: np.ndarray) -> NativeCall:
        return NativeCall(action_address("post"), counter, 0, 0)

    def chain(self, actions: Sequence[Action]) -> Callable[[], None]:
        return chain(cast(Sequence[NativeCall], actions))

    def forget(self, variable: Variable) -> None:
        for codelet in self._codelets.values():
            codelet.forget(variable)
