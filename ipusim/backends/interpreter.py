"""Runs codelet IR on one tile, statement by statement."""

import functools
from typing import Any

import numpy as np

from ipusim.backends.interface import Backend, Cancelled, Launch, check_failure
from ipusim.backends.primitives import meaning_of, value_of
from ipusim.ir import code
from ipusim.ir.arithmetic import Arithmetic, identity
from ipusim.ir.builder import Builder
from ipusim.ir.code import REDUCTION_LANES, Atom, Block, Buffer, Const, Reg
from ipusim.ir.types import TWOFLOAT32, DType

_FOLD_IDS = 1 << 30


class Interpreter:
    """A method that runs a statement returns the label of the scope that control is leaving, if any."""

    def __init__(self, backend: Backend, launch: Launch) -> None:
        self.backend, self.launch = backend, launch
        self.tally: list[int] = []
        self.worker: int | None = None
        self.known: dict[int, Any] = {}

    def run(self, body: Block, row: int) -> None:
        self.tile = int(self.launch.tiles[row])
        self.registers: dict[int, Any] = {}
        self.arrays = {
            number: operand.data[operand.parts[row, 0] : operand.parts[row].sum()]
            for number, operand in enumerate(self.launch.operands)
        }
        with np.errstate(all="ignore"):
            self.block(body)

    def block(self, body: Block) -> int | None:
        for statement in body:
            leaving: int | None = getattr(self, f"run_{type(statement).__name__}")(statement)
            if leaving is not None:
                return leaving
        return None

    def get(self, atom: Atom) -> Any:
        if isinstance(atom, Const):
            return value_of(atom)
        return self.registers[atom.id] if atom.id in self.registers else value_of(Const(0, atom.dtype))

    def read(self, buffer: Buffer, index: Any, statement: code.Statement) -> Any:
        """An element or a slice."""
        return self.arrays[buffer.id][index]

    def write(self, buffer: Buffer, index: Any, value: Any, statement: code.Statement) -> None:
        self.arrays[buffer.id][index] = value

    def run_Op(self, op: code.Op) -> None:
        if op.op == "tile_id":
            self.registers[op.out.id] = np.int32(self.tile)
            return
        if id(op) not in self.known:
            self.known[id(op)] = meaning_of(op)
        self.registers[op.out.id] = self.known[id(op)](*map(self.get, op.args))

    def run_Size(self, size: code.Size) -> None:
        self.registers[size.out.id] = np.int32(len(self.arrays[size.buffer.id]) // size.row)

    def run_Load(self, load: code.Load) -> None:
        value = self.read(load.buffer, self.get(load.index), load)
        self.registers[load.out.id] = tuple(value) if load.out.dtype is TWOFLOAT32 else value

    def run_Store(self, store: code.Store) -> None:
        self.write(store.buffer, self.get(store.index), self.get(store.value), store)

    def run_Clear(self, clear: code.Clear) -> None:
        self.arrays[clear.buffer.id] = np.zeros(clear.buffer.size, clear.buffer.dtype.storage)

    def run_Check(self, check: code.Check) -> None:
        index, bound = int(self.get(check.index)), int(self.get(check.bound))
        if not 0 <= index < bound:
            raise check_failure(self.launch, check, self.tile, index, bound)

    def run_Print(self, statement: code.Print) -> None:
        values = [np.float64(v[0]) + v[1] if isinstance(v, tuple) else v for v in map(self.get, statement.args)]
        self.backend.print(statement, self.tile, values)

    def run_MatrixMultiply(self, product: code.MatrixMultiply) -> None:
        at_c, at_a, at_b, m, n, k = (int(self.get(arg)) for arg in product.args)

        def matrix(buffer: Buffer, start: int, rows: int, columns: int) -> Any:
            elements = self.read(buffer, slice(start, start + rows * columns), product)
            return elements.reshape(rows, columns).astype(np.float32)

        a, b = matrix(product.a, at_a, m, k), matrix(product.b, at_b, k, n)
        total = matrix(product.c, at_c, m, n) if product.accumulate else np.zeros((m, n), np.float32)
        for inner in range(k):
            total += np.outer(a[:, inner], b[inner])
        self.write(product.c, slice(at_c, at_c + m * n), total.reshape(-1).astype(product.c.dtype.storage), product)

    def run_If(self, branch: code.If) -> int | None:
        return self.block(branch.body if self.get(branch.condition) else branch.otherwise)

    def run_For(self, loop: code.For) -> int | None:
        indices = range(int(self.get(loop.start)), int(self.get(loop.stop)), loop.step)
        if loop.role == "share":
            each, worker = -(-len(indices) // self.backend.workers), self.worker or 0
            indices = indices[worker * each : (worker + 1) * each]
        for index in indices:
            if (leaving := self._iterate(loop.body, loop.out, index)) is not None:
                return leaving
        return None

    def run_Loop(self, loop: code.Loop) -> int:
        while (leaving := self._iterate(loop.body)) is None:
            pass
        return leaving

    def run_Scope(self, scope: code.Scope) -> int | None:
        leaving = self.block(scope.body)
        return None if leaving == scope.label else leaving

    def run_Exit(self, statement: code.Exit) -> int:
        return statement.label

    def run_Workers(self, section: code.Workers) -> None:
        for self.worker in range(self.backend.workers):  # noqa: B020
            self._iterate(section.body, section.out, self.worker)
        self.worker = None

    def run_Spread(self, spread: code.Spread) -> None:
        width = REDUCTION_LANES * self.backend.workers
        lanes = [[value_of(identity(fold.op, fold.out.dtype))] * width for fold in spread.folds]
        for index in range(self.get(spread.count)):
            self._iterate(spread.body, spread.out, index)
            for fold, totals in zip(spread.folds, lanes, strict=True):
                totals[index % width] = self._fold(fold, totals[index % width], self.get(fold.value))
        for fold, totals in zip(spread.folds, lanes, strict=True):
            combine = functools.partial(self._fold, fold)
            workers = [
                functools.reduce(combine, totals[i : i + REDUCTION_LANES]) for i in range(0, width, REDUCTION_LANES)
            ]
            self.registers[fold.out.id] = functools.reduce(combine, workers)

    def run_Tally(self, tally: code.Tally) -> None:
        self.tally = [int(self.get(counter)) for counter in tally.args]

    def _iterate(self, body: Block, register: Reg | None = None, index: int = 0) -> int | None:
        if self.backend.cancelled[0]:
            raise Cancelled
        if register:
            self.registers[register.id] = register.dtype.host.type(index)
        return self.block(body)

    def _fold(self, fold: code.Fold, total: Any, value: Any) -> Any:
        body, result = _fold_code(fold.op, fold.out.dtype)
        self.registers[_FOLD_IDS], self.registers[_FOLD_IDS + 1] = total, value
        self.block(body)
        return self.get(result)


@functools.cache
def _fold_code(op: str, dtype: DType) -> tuple[Block, Atom]:
    builder = Builder(_FOLD_IDS)
    return builder.block, Arithmetic(builder)(op, builder.register(dtype), builder.register(dtype))
