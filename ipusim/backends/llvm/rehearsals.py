"""Runs a codelet's rehearsal, which counts its work and checks its indices. Runs and estimates both use it."""

from dataclasses import dataclass

import numpy as np

from ipusim.backends.interface import Backend, Launch
from ipusim.backends.llvm.alike_tiles import find_models
from ipusim.backends.llvm.calls import NativeKernel
from ipusim.backends.llvm.kernels import write_module
from ipusim.compiler.costs.counters import Counted
from ipusim.compiler.rehearsal import Rehearsed
from ipusim.ir.code import Kernel, Op, walk


@dataclass(frozen=True)
class RehearsedWork:
    """A launch's work in a compact form: row r counted `tally[which[r]]`, and `weights` has the work of one count."""

    tally: np.ndarray
    weights: np.ndarray
    which: np.ndarray

    def per_row(self) -> np.ndarray:
        """The work of each row."""
        work = self.tally @ self.weights
        return np.asarray(work[self.which])


class Rehearsal:
    """The rehearsal of one kernel, compiled. Of a launch's data, it touches only the arguments `split.reads`."""

    def __init__(self, backend: Backend, kernel: Kernel, counted: Counted, split: Rehearsed) -> None:
        self._reads = split.reads
        self._work = counted.work
        statements = walk(split.rehearsal)
        self.asks_for_tile = any(isinstance(statement, Op) and statement.op == "tile_id" for statement in statements)
        module = write_module(kernel.buffers, split.rehearsal, backend.workers)
        self._native = NativeKernel(backend, kernel, module, hot=False)

    def models(self, launch: Launch) -> np.ndarray:
        """For each row of a launch, a row that takes the same path and touches the same indices."""
        if self.asks_for_tile:
            return np.arange(len(launch.tiles))
        return find_models(launch, self._reads)

    def run(self, launch: Launch, models: np.ndarray) -> RehearsedWork:
        """The work of a launch, from rehearsing only the `models`. A bad index raises the error of a run."""
        rehearsed, which = np.unique(models, return_inverse=True)
        tally = np.zeros((len(rehearsed), len(self._work)), np.int64)
        call = self._native.call(launch.only(rehearsed), tally)
        call()
        return RehearsedWork(tally, self._work, which)
