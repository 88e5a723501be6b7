"""Adds counters to a codelet, so that running it tells how much work it did."""

from dataclasses import dataclass, replace

import numpy as np

from ipusim.compiler.work import NOMINAL_CYCLES, loop_lanes, segment_work, work_of
from ipusim.ir.builder import Builder
from ipusim.ir.code import (
    Atom,
    Block,
    Const,
    For,
    If,
    MatrixMultiply,
    Reg,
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
    counter = _Counter(first_free_id(body))
    counted = counter.counted(body)
    counter.work[0] = counter.work[0] + work_of(vertex_launch=1)
    return Counted([*counted, Tally(tuple(counter.counters))], np.array(counter.work))


class _Counter(Builder):
    def __init__(self, first_id: int) -> None:
        super().__init__(first_id)
        self.counters: list[Reg] = []
        self.work: list[np.ndarray] = []

    def counted(self, body: Block, lanes: int = 1) -> Block:
        """One counter for each run of statements that are always executed together."""
        ends = [position + 1 for position, statement in enumerate(body[:-1]) if escapes([statement])]
        with self.nested() as out:
            for start, stop in zip([0, *ends], [*ends, len(body)], strict=True):
                if body or not self.counters:
                    self._count(segment_work(body[start:stop], lanes), _ONE)
                for statement in body[start:stop]:
                    if isinstance(statement, Workers):
                        self._slowest_worker(statement)
                    elif isinstance(statement, For):
                        out.append(replace(statement, body=self.counted(statement.body, loop_lanes(statement))))
                    else:
                        out.append(rebuilt(statement, self.counted))
                    if isinstance(statement, MatrixMultiply):
                        m, n, k = (self.op("cast", size, dtype=INT64) for size in statement.args[3:])
                        self._count(
                            work_of(**{f"matrix_{statement.a.dtype}": 1}), self.op("mul", self.op("mul", m, n), k)
                        )
        return out

    def _count(self, work: np.ndarray, amount: Atom) -> None:
        self.counters.append(self.register(INT64, mutable=True))
        self.work.append(work)
        self._increase(self.counters[-1], amount)

    def _increase(self, counter: Reg, amount: Atom) -> None:
        self.assign(counter, self.op("add", counter, amount))

    def _slowest_worker(self, section: Workers) -> None:
        """Workers share the tile's time in fixed slots, so only the one with the most work counts."""
        first = len(self.counters)
        body = self.counted(section.body)
        own, most = self.counters[first:], self.register(INT64, mutable=True)
        best = [self.register(INT64, mutable=True) for _ in own]
        self.counters[first:] = [self.register(INT64, mutable=True) for _ in own]
        self.assign(most, Const(-1, INT64))
        with self.nested() as each:
            for counter in own:
                self.assign(counter, _ZERO)
            each += body
            load: Atom = _ZERO
            for counter, work in zip(own, self.work[first:], strict=True):
                load = self.op("add", load, self.op("mul", counter, Const(int(work @ NOMINAL_CYCLES), INT64)))
            with self.nested() as keep:
                for target, value in zip([most, *best], [load, *own], strict=True):
                    self.assign(target, value)
            self.emit(If(self.op("gt", load, most), keep, []))
        self.emit(replace(section, body=each))
        for total, counter in zip(self.counters[first:], best, strict=True):
            self._increase(total, counter)
