"""The work in straight-line code, in units that no machine constant enters.

A vector of work has one entry for each of `RESOURCES`, in `PARTS` of an operation, so that vector instructions can
count for a fraction in exact integers.

A worker has a main pipeline, for memory, integers and branches, and a floating-point pipeline. Of the instructions in
a run of a codelet's statements, those of the busier pipeline count as `issue`, and those of the other, which could be
issued beside them, as `second_issue`. A fused kernel stands for scheduled library code, where they always are: its
busier pipeline alone counts, as `library_issue`.
"""

from collections.abc import Callable

import numpy as np

from ipusim.compiler.costs.optimisations import VectorPlan, invariant_statements, value_registers, vector_plan
from ipusim.ir import code
from ipusim.ir.code import LIBRARY_FUNCTIONS, REDUCTION_LANES, Block, Const, For, Load, Op, Spread, Statement, walk
from ipusim.ir.types import FLOAT16, FLOAT64, TWOFLOAT32, DType

# Rough worker cycles, used only to tell which of a tile's workers had the most to do.
_NOMINAL = {
    "issue": 1,
    "second_issue": 1,
    "library_issue": 1,
    "divide": 3,
    "sqrt": 5,
    "exp": 3,
    "log": 6,
    "trigonometric": 2300,
    "library_function": 300,
    "integer_divide": 300,
    "float64_convert": 40,
    "float64_add": 200,
    "float64_multiply": 200,
    "float64_divide": 400,
    "float64_function": 8000,
    "vertex_launch": 0,
    "worker_launch": 0,
    "matrix_panel": 20,
    "matrix_float16": 0,
    "matrix_float32": 0,
}
RESOURCES = tuple(_NOMINAL)
NOMINAL_CYCLES = np.array(list(_NOMINAL.values()), np.int64)
PARTS = 4

Sizes = int | np.ndarray

PANEL_COLUMNS, PANEL_DEPTH_BYTES = 16, 32
# Instructions that work out a loop's count and start it, and that find a worker's share of a range.
LOOP_SETUP, SHARE_SETUP = 2, 6
_LONGEST_UNROLLED = 8
_TWOFLOAT_ADD = 20

_FREE = {"copy", "pair", "hi", "lo", "bitcast", "row_of", "column_of"}
_FUNCTIONS = {"exp": "exp", "exp2": "exp", "log": "log", "log2": "log", "tanh": "log"}
_FUNCTIONS |= dict.fromkeys(("sin", "cos", "tan"), "trigonometric")
_FLOAT64 = {"add": "add", "sub": "add", "mul": "multiply", "div": "divide", "sqrt": "divide"}


def work_of(**amounts: int) -> np.ndarray:
    return np.array([amounts.get(resource, 0) * PARTS for resource in RESOURCES], np.int64)


def matrix_panels(n: Sizes, k: Sizes, dtype: DType) -> tuple[Sizes, int]:
    """Into how many panels the matrix unit cuts a k by n matrix, and the multiply-adds of one with one row."""
    depth = PANEL_DEPTH_BYTES // dtype.itemsize
    return -(-n // PANEL_COLUMNS) * -(-k // depth), PANEL_COLUMNS * depth


class KernelWork:
    """The instructions that a compiler would make of a kernel's statements."""

    def __init__(self, body: Block, library: bool = False) -> None:
        self._values, self._library = value_registers(body), library
        loops = [statement for statement in walk(body) if isinstance(statement, For | Spread)]
        self._hoisted = {id(loop): invariant_statements(loop) for loop in loops}
        self._plans = {id(loop): vector_plan(loop, self._hoisted[id(loop)]) for loop in loops}
        self._outside = {id(statement) for hoisted in self._hoisted.values() for statement in hoisted}

    def plan(self, loop: Statement | None) -> VectorPlan:
        return self._plans.get(id(loop), VectorPlan())

    def segment(self, statements: Block, loop: Statement | None = None, opens_loop: bool = False) -> np.ndarray:
        """One pass over these statements, which are directly in `loop`, without the blocks in them."""
        lanes, unaligned = self.plan(loop)
        own = [statement for statement in statements if id(statement) not in self._outside]
        own += [hoisted for statement in statements for hoisted in self._hoisted.get(id(statement), ())]
        main, floating, slow = unaligned * (lanes - 1), 0, dict.fromkeys(RESOURCES, 0)
        main += opens_loop and loop is not None and _branches_back(loop)
        for statement in own:
            if not isinstance(statement, Op):
                main += self._main_instructions(statement)
                slow["worker_launch"] += isinstance(statement, code.Workers)
                if isinstance(statement, code.MatrixMultiply):
                    slow["matrix_panel"] += panels_of(statement)[0]
            elif statement.op in _FREE or statement.out not in self._values:
                continue
            elif resource := _slow_resource(statement):
                slow[resource] += 1
            elif any(atom.dtype.is_float for atom in (statement.out, *statement.args)):
                floating += lanes if statement.op in _FUNCTIONS else 1
            else:
                main += 1 + (statement.out.dtype.itemsize == 8)
        work = work_of(**slow)
        if isinstance(loop, Spread):
            floating += sum(_fold_instructions(fold) for fold in loop.folds)
            work += work_of(float64_add=sum(fold.out.dtype is FLOAT64 for fold in loop.folds))
        busier, other = max(main, floating), min(main, floating)
        issued = work_of(library_issue=busier) if self._library else work_of(issue=busier, second_issue=other)
        return work + issued // lanes

    def _main_instructions(self, statement: Statement) -> int:
        if isinstance(statement, code.Clear):
            return -(-statement.buffer.size * statement.buffer.dtype.itemsize // 8)
        if isinstance(statement, For | Spread):
            if _is_unrolled(statement):
                return 0
            # A pointer into each array is set before the loop.
            accesses = (s for s in statement.body if isinstance(s, Load | code.Store) and id(s) not in self._outside)
            shared = isinstance(statement, Spread) or statement.role == "share"
            return LOOP_SETUP + SHARE_SETUP * shared + len({access.buffer for access in accesses})
        if isinstance(statement, code.Size):
            return statement.out in self._values
        return isinstance(statement, Load | code.Store | code.If | code.Exit)


def panels_of(product: code.MatrixMultiply) -> tuple[int, int]:
    n, k = product.args[4:]
    assert isinstance(n, Const) and isinstance(k, Const)
    panels, per_row = matrix_panels(int(n.value), int(k.value), product.a.dtype)
    return int(panels), per_row


def spread_work(kernel: Block, workers: int) -> Callable[[np.ndarray], np.ndarray]:
    """A fused kernel's work, as a function of its tiles' numbers of elements. The first worker always has the most."""
    spread = next(statement for statement in kernel if isinstance(statement, Spread))
    kernel_work = KernelWork(kernel, library=True)
    once, each = kernel_work.segment(kernel) + work_of(vertex_launch=1), kernel_work.segment(spread.body, spread)
    if _is_unrolled(spread):
        return lambda counts: np.tile(once + each, (len(counts), 1))
    lanes = kernel_work.plan(spread).lanes
    fold = work_of(
        library_issue=sum(_fold_instructions(fold) for fold in spread.folds),
        float64_add=sum(fold.out.dtype is FLOAT64 for fold in spread.folds),
    )
    once = once + work_of(worker_launch=1) + fold * (REDUCTION_LANES + workers - 2)

    def work(counts: np.ndarray) -> np.ndarray:
        rounds, rest = np.divmod(counts, workers * REDUCTION_LANES)
        passes = -(-(rounds * REDUCTION_LANES + np.minimum(rest, REDUCTION_LANES)) // lanes) * lanes
        return once + np.outer(passes, each)

    return work


def instruction_count(block: Block) -> int:
    """The length of a kernel's code."""
    values = value_registers(block)

    def length(statement: Statement) -> int:
        if isinstance(statement, Op | code.Size):
            return statement.out in values and getattr(statement, "op", None) not in _FREE
        return LOOP_SETUP if code.blocks_of(statement) else not isinstance(statement, code.Check | code.Print)

    return sum(map(length, walk(block)))


def _fold_instructions(fold: code.Fold) -> int:
    return {TWOFLOAT32: _TWOFLOAT_ADD, FLOAT64: 0}.get(fold.out.dtype, 1)


def _is_unrolled(loop: For | Spread) -> bool:
    if isinstance(loop, Spread):
        return isinstance(loop.count, Const) and loop.count.value == 1
    if loop.role == "share" or not (isinstance(loop.start, Const) and isinstance(loop.stop, Const)):
        return False
    return len(range(int(loop.start.value), int(loop.stop.value), loop.step)) <= _LONGEST_UNROLLED


def _branches_back(loop: Statement) -> bool:
    """The hardware repeats straight-line code by itself. Any other loop ends each pass with a branch."""
    if isinstance(loop, For):
        return not _is_unrolled(loop) and any(map(code.blocks_of, loop.body))
    return isinstance(loop, code.Loop)


def _slow_resource(op: Op) -> str | None:
    if op.op in ("select", "neg", "abs"):
        return None
    if FLOAT64 in (op.out.dtype, *(atom.dtype for atom in op.args)):
        return "float64_function" if op.op in LIBRARY_FUNCTIONS else f"float64_{_FLOAT64.get(op.op, 'convert')}"
    if op.op in LIBRARY_FUNCTIONS:
        resource = _FUNCTIONS.get(op.op, "library_function")
        return None if op.out.dtype is FLOAT16 and resource in ("exp", "log") else resource
    if op.op in ("floordiv", "mod"):
        # Division by a constant is a multiplication and a shift.
        return None if isinstance(op.args[1], Const) else "integer_divide"
    return {"div": "divide", "sqrt": "sqrt"}.get(op.op)
