"""The counters that are added to a codelet, so that running it tells how much work it did."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from ipusim.compiler.costs.instructions import KernelWork
from ipusim.compiler.costs.pricing import compute_prices
from ipusim.compiler.costs.work import panels_of, work_of
from ipusim.ir.builder import Builder
from ipusim.ir.code import (
    Atom,
    Block,
    Const,
    If,
    Kernel,
    MatrixMultiply,
    Reg,
    Statement,
    Tally,
    Workers,
    escapes,
    first_free_id,
    rebuilt,
)
from ipusim.ir.types import INT64
from ipusim.machine import Machine

_ZERO = Const(0, INT64)
_ONE = Const(1, INT64)
# Workers' loads are compared in integers, in these parts of a price.
_PRICE_STEPS = 256


@dataclass(frozen=True)
class Counted:
    """Code that ends by tallying its counters. A tile's work is its tally times the matrix `work`."""

    body: Block
    work: np.ndarray


@dataclass
class _Counter:
    """A register, and the work that each unit in it stands for."""

    register: Reg
    work: np.ndarray
    # The workers share one matrix unit, so all their rows count, and not only those of the slowest worker.
    counts_all_workers: bool = False


def add_counters(kernel: Kernel, machine: Machine) -> Counted:
    """The machine's prices decide only which of a tile's workers is the slowest."""
    writer = _CounterWriter(kernel, compute_prices(machine))
    counted = writer.counted(kernel.body)
    tally = Tally(tuple(counter.register for counter in writer.counters))
    work = np.array([counter.work for counter in writer.counters])
    # The first counter is that of the codelet's first statements, so it is 1 for every call.
    work[0] += work_of(vertex_launch=1)
    return Counted([*counted, tally], work)


class _CounterWriter(Builder):
    def __init__(self, kernel: Kernel, prices: np.ndarray) -> None:
        super().__init__(first_free_id(kernel.body))
        self._prices = prices
        self.counters: list[_Counter] = []
        self._kernel_work = KernelWork(kernel.body, kernel.style)
        self._in_workers = False

    def counted(self, body: Block, parent: Statement | None = None) -> Block:
        """A copy of a block that stands directly in `parent`, with a counter for each of its segments."""
        with self.nested() as copy:
            for number, segment in enumerate(_segments(body)):
                work = self._kernel_work.segment(segment, parent, is_first=number == 0)
                if work.any() or not self.counters:
                    self._count(work, _ONE)
                for statement in segment:
                    self._copy(statement)
        return copy

    def _copy(self, statement: Statement) -> None:
        if isinstance(statement, Workers):
            self._copy_workers(statement)
            return
        # `emit` would replace the statement's source line.
        self.block.append(rebuilt(statement, functools.partial(self.counted, parent=statement)))
        if isinstance(statement, MatrixMultiply):
            self._count_product(statement)

    def _count_product(self, product: MatrixMultiply) -> None:
        if not self._in_workers:
            # Outside their section, a product starts the workers to feed the matrix unit.
            self._count(work_of(worker_launch=1), _ONE)
        panels, multiply_adds = panels_of(product)
        work_per_row = work_of(**{f"matrix_{product.a.dtype}": panels * multiply_adds})
        *_, m, _n, _k = product.args
        self._count(work_per_row, self.op("cast", m, dtype=INT64), counts_all_workers=True)

    def _copy_workers(self, section: Workers) -> None:
        """Workers share the tile's time in fixed slots, so only the one with the most work counts.

        The code that this writes is:

            most = -1
            for each worker:
                counters = 0
                the section's body, which increases the counters
                if load(counters) > most:
                    most = load(counters)
                    slowest = counters
            totals += slowest
        """
        first = len(self.counters)
        self._in_workers = True
        body = self.counted(section.body)
        self._in_workers = False
        counters = [counter for counter in self.counters[first:] if not counter.counts_all_workers]

        most = self._new_integer()
        slowest = [self._new_integer() for _ in counters]
        self.assign(most, Const(-1, INT64))
        with self.nested() as each_worker:
            for counter in counters:
                self.assign(counter.register, _ZERO)
            each_worker += body
            load = self._load_of(counters)
            with self.nested() as remember:
                self.assign(most, load)
                for kept, counter in zip(slowest, counters, strict=True):
                    self.assign(kept, counter.register)
            self.emit(If(self.op("gt", load, most), remember, []))
        self.emit(replace(section, body=each_worker))

        # The section may run many times, and each resets its registers. So it is the totals that are tallied.
        for kept, counter in zip(slowest, counters, strict=True):
            counter.register = self._new_integer()
            self._increase(counter.register, kept)

    def _load_of(self, counters: list[_Counter]) -> Atom:
        """A multiple of the cycles that the counters stand for."""
        load: Atom = _ZERO
        for counter in counters:
            cycles_each = Const(round(counter.work @ self._prices * _PRICE_STEPS), INT64)
            cycles = self.op("mul", counter.register, cycles_each)
            load = self.op("add", load, cycles)
        return load

    def _count(self, work: np.ndarray, amount: Atom, counts_all_workers: bool = False) -> None:
        """Make a counter, and increase it at this point of the code."""
        counter = _Counter(self._new_integer(), work, counts_all_workers)
        self.counters.append(counter)
        self._increase(counter.register, amount)

    def _new_integer(self) -> Reg:
        return self.register(INT64, mutable=True)

    def _increase(self, register: Reg, amount: Atom) -> None:
        self.assign(register, self.op("add", register, amount))


def _segments(body: Block) -> list[Block]:
    """The runs of statements that are always executed together. One ends where control may leave the block."""
    segments: list[Block] = [[]]
    for number, statement in enumerate(body, 1):
        segments[-1].append(statement)
        if number < len(body) and escapes([statement]):
            segments.append([])
    return segments
