"""Adds counters to a codelet, so that running it tells how much work it did."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from ipusim.compiler.costs.work import NOMINAL_CYCLES, KernelWork, panels_of, work_of
from ipusim.ir.builder import Builder
from ipusim.ir.code import (
    Atom,
    Block,
    Const,
    If,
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

_ZERO, _ONE = Const(0, INT64), Const(1, INT64)


@dataclass(frozen=True)
class Counted:
    """Code that ends by tallying its counters. A tile's work is its tally times the matrix `work`."""

    body: Block
    work: np.ndarray


def add_counters(body: Block) -> Counted:
    counter = _Counter(body)
    counted = counter.counted(body)
    counter.work[0] = counter.work[0] + work_of(vertex_launch=1)
    return Counted([*counted, Tally(tuple(counter.counters))], np.array(counter.work))


class _Counter(Builder):
    def __init__(self, body: Block) -> None:
        super().__init__(first_free_id(body))
        self.counters: list[Reg] = []
        self.work: list[np.ndarray] = []
        self._kernel = KernelWork(body)
        self._in_workers = False
        self._matrix_rows: set[Reg] = set()

    def counted(self, body: Block, parent: Statement | None = None) -> Block:
        """One counter for each run of statements that are always executed together."""
        ends = [position + 1 for position, statement in enumerate(body[:-1]) if escapes([statement])]
        with self.nested() as out:
            for start, stop in zip([0, *ends], [*ends, len(body)], strict=True):
                work = self._kernel.segment(body[start:stop], parent, opens_loop=not start)
                if work.any() or not self.counters:
                    self._count(work, _ONE)
                for statement in body[start:stop]:
                    if isinstance(statement, Workers):
                        self._slowest_worker(statement)
                    else:
                        out.append(rebuilt(statement, functools.partial(self.counted, parent=statement)))
                    if isinstance(statement, MatrixMultiply):
                        self._count_product(statement)
        return out

    def _count_product(self, product: MatrixMultiply) -> None:
        """The workers share the one matrix unit. Outside their section, a product starts them to feed it."""
        panels, per_row = panels_of(product)
        if not self._in_workers:
            self._count(work_of(worker_launch=1), _ONE)
        rows = self.op("cast", product.args[3], dtype=INT64)
        self._count(work_of(**{f"matrix_{product.a.dtype}": panels * per_row}), rows)
        self._matrix_rows.add(self.counters[-1])

    def _count(self, work: np.ndarray, amount: Atom) -> None:
        self.counters.append(self.register(INT64, mutable=True))
        self.work.append(work)
        self._increase(self.counters[-1], amount)

    def _increase(self, counter: Reg, amount: Atom) -> None:
        self.assign(counter, self.op("add", counter, amount))

    def _slowest_worker(self, section: Workers) -> None:
        """Workers share the tile's time in fixed slots, so only the one with the most work counts."""
        first, self._in_workers = len(self.counters), True
        body, self._in_workers = self.counted(section.body), False
        places = [place for place in range(first, len(self.counters)) if self.counters[place] not in self._matrix_rows]
        own, most = [self.counters[place] for place in places], self.register(INT64, mutable=True)
        best = [self.register(INT64, mutable=True) for _ in own]
        self.assign(most, Const(-1, INT64))
        with self.nested() as each:
            for counter in own:
                self.assign(counter, _ZERO)
            each += body
            load: Atom = _ZERO
            for counter, place in zip(own, places, strict=True):
                weight = Const(int(self.work[place] @ NOMINAL_CYCLES), INT64)
                load = self.op("add", load, self.op("mul", counter, weight))
            with self.nested() as keep:
                for target, value in zip([most, *best], [load, *own], strict=True):
                    self.assign(target, value)
            self.emit(If(self.op("gt", load, most), keep, []))
        self.emit(replace(section, body=each))
        for place, counter in zip(places, best, strict=True):
            self.counters[place] = self.register(INT64, mutable=True)
            self._increase(self.counters[place], counter)
