"""Runs codelet IR on one tile, statement by statement."""

import functools
from collections.abc import Callable

import numpy as np

from ipusim.backends.interface import Backend, Cancelled, Launch, check_failure
from ipusim.backends.primitives import Value, meaning_of, value_of
from ipusim.ir import code
from ipusim.ir.arithmetic import Arithmetic, identity
from ipusim.ir.builder import Builder
from ipusim.ir.code import REDUCTION_LANES, Atom, Block, Buffer, Const, Reg
from ipusim.ir.types import TWOFLOAT32, DType

# The registers of a fold's arithmetic are numbered from here, above those of any kernel.
_FOLD_IDS = 1 << 30

# An element of an array, or a run of them.
Index = int | slice


class Interpreter:
    """The interpreter of one launch, with a method `run_X` for each statement X.

    Such a method returns None, or the label of the scope that control is leaving.
    """

    def __init__(self, backend: Backend, launch: Launch) -> None:
        self.backend = backend
        self.launch = launch
        # The counters that the latest tile reported.
        self.tally: list[int] = []
        # The worker that is running, or None outside a section of workers.
        self.worker: int | None = None
        # The function of each operation that has been met, by its id.
        self.meanings: dict[int, Callable[..., Value]] = {}

    def run(self, body: Block, row: int) -> None:
        """Run a kernel's body on the tile in one row of the launch."""
        self.tile = int(self.launch.tiles[row])
        self.registers: dict[int, Value] = {}
        self.arrays: dict[int, np.ndarray] = {}
        for number, operand in enumerate(self.launch.operands):
            start, length = operand.parts[row].tolist()
            self.arrays[number] = operand.data[start : start + length]
        with np.errstate(all="ignore"):
            self.block(body)

    def block(self, body: Block) -> int | None:
        for statement in body:
            leaving: int | None = getattr(self, f"run_{type(statement).__name__}")(statement)
            if leaving is not None:
                return leaving
        return None

    def get(self, atom: Atom) -> Value:
        """The value of a constant or a register. A mutable register starts at zero."""
        if isinstance(atom, Const):
            return value_of(atom)
        return self.registers[atom.id] if atom.id in self.registers else value_of(Const(0, atom.dtype))

    def read(self, buffer: Buffer, index: Index, statement: code.Statement) -> Value:
        """An element or a slice. Every read comes through here, so that the checking mode can watch it."""
        return self.arrays[buffer.id][index]

    def write(self, buffer: Buffer, index: Index, value: Value, statement: code.Statement) -> None:
        """Set an element or a slice, as every write does."""
        self.arrays[buffer.id][index] = value

    def run_Op(self, op: code.Op) -> None:
        if op.op == "tile_id":
            self.registers[op.out.id] = np.int32(self.tile)
            return
        if id(op) not in self.meanings:
            self.meanings[id(op)] = meaning_of(op)
        self.registers[op.out.id] = self.meanings[id(op)](*map(self.get, op.args))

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
        index = int(self.get(check.index))
        bound = int(self.get(check.bound))
        if not 0 <= index < bound:
            raise check_failure(self.launch, check, self.tile, index, bound)

    def run_Print(self, statement: code.Print) -> None:
        values = [_printable(self.get(arg)) for arg in statement.args]
        self.backend.print(statement, self.tile, values)

    def run_MatrixMultiply(self, product: code.MatrixMultiply) -> None:
        at_c, at_a, at_b, m, n, k = (int(self.get(arg)) for arg in product.args)

        def matrix(buffer: Buffer, start: int, rows: int, columns: int) -> np.ndarray:
            elements: np.ndarray = self.read(buffer, slice(start, start + rows * columns), product)
            return elements.reshape(rows, columns).astype(np.float32)

        a = matrix(product.a, at_a, m, k)
        b = matrix(product.b, at_b, k, n)
        total = matrix(product.c, at_c, m, n) if product.accumulate else np.zeros((m, n), np.float32)
        # Not `a @ b`, which would add the products in an order of its own.
        for inner in range(k):
            total += np.outer(a[:, inner], b[inner])
        rounded = total.reshape(-1).astype(product.c.dtype.storage)
        self.write(product.c, slice(at_c, at_c + m * n), rounded, product)

    def run_If(self, branch: code.If) -> int | None:
        return self.block(branch.body if self.get(branch.condition) else branch.otherwise)

    def run_For(self, loop: code.For) -> int | None:
        indices = range(int(self.get(loop.start)), int(self.get(loop.stop)), loop.step)
        if loop.role == "share":
            # Rounded up, so the last workers may get fewer or none.
            each = -(-len(indices) // self.backend.workers)
            worker = self.worker or 0
            indices = indices[worker * each : (worker + 1) * each]
        for index in indices:
            leaving = self._iterate(loop.body, loop.out, index)
            if leaving is not None:
                return leaving
        return None

    def run_Loop(self, loop: code.Loop) -> int:
        leaving = None
        while leaving is None:
            leaving = self._iterate(loop.body)
        return leaving

    def run_Scope(self, scope: code.Scope) -> int | None:
        leaving = self.block(scope.body)
        return None if leaving == scope.label else leaving

    def run_Exit(self, statement: code.Exit) -> int:
        return statement.label

    def run_Workers(self, section: code.Workers) -> None:
        for worker in range(self.backend.workers):
            self.worker = worker
            self._iterate(section.body, section.out, worker)
        self.worker = None

    def run_Spread(self, spread: code.Spread) -> None:
        width = REDUCTION_LANES * self.backend.workers
        # Each fold has a running total for every lane of every worker.
        lanes = [[value_of(identity(fold.op, fold.out.dtype))] * width for fold in spread.folds]
        for index in range(self.get(spread.count)):
            self._iterate(spread.body, spread.out, index)
            lane = index % width
            for fold, totals in zip(spread.folds, lanes, strict=True):
                totals[lane] = self._fold(fold, totals[lane], self.get(fold.value))
        for fold, totals in zip(spread.folds, lanes, strict=True):
            combine = functools.partial(self._fold, fold)
            by_worker = [totals[first : first + REDUCTION_LANES] for first in range(0, width, REDUCTION_LANES)]
            worker_totals = [functools.reduce(combine, own) for own in by_worker]
            self.registers[fold.out.id] = functools.reduce(combine, worker_totals)

    def run_Tally(self, tally: code.Tally) -> None:
        self.tally = [int(self.get(counter)) for counter in tally.args]

    def _iterate(self, body: Block, register: Reg | None = None, index: int = 0) -> int | None:
        """One pass of a loop, with its index in `register`."""
        if self.backend.cancelled[0]:
            raise Cancelled
        if register:
            self.registers[register.id] = register.dtype.host.type(index)
        return self.block(body)

    def _fold(self, fold: code.Fold, total: Value, value: Value) -> Value:
        body, result = _fold_code(fold.op, fold.out.dtype)
        self.registers[_FOLD_IDS] = total
        self.registers[_FOLD_IDS + 1] = value
        self.block(body)
        return self.get(result)


@functools.cache
def _fold_code(op: str, dtype: DType) -> tuple[Block, Atom]:
    """The code that combines registers `_FOLD_IDS` and `_FOLD_IDS + 1`, and its result."""
    builder = Builder(_FOLD_IDS)
    total = builder.register(dtype)
    value = builder.register(dtype)
    result = Arithmetic(builder)(op, total, value)
    return builder.block, result


def _printable(value: Value) -> Value:
    """A value as one number: a twofloat32 is the sum of its words."""
    if isinstance(value, tuple):
        hi, lo = value
        return np.float64(hi) + lo
    return value
