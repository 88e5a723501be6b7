"""The instructions that a tile's compiler would make of a kernel's statements, counted as work or as code."""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np

from ipusim.compiler.costs.optimisations import SCALAR, VectorPlan, invariant_statements, value_registers, vector_plan
from ipusim.compiler.costs.work import panels_of, work_of
from ipusim.ir import code
from ipusim.ir.code import LIBRARY_FUNCTIONS, REDUCTION_LANES, Block, Const, For, Load, Op, Spread, Statement, walk
from ipusim.ir.types import FLOAT16, FLOAT64, TWOFLOAT32

# The instructions that work out a loop's count and start it, and those that find a worker's share of a range.
_LOOP_SETUP = 2
_SHARE_SETUP = 6
_LONGEST_UNROLLED = 8
_TWOFLOAT_ADD = 20
_BYTES_PER_STORE = 8

# Operations that only rename registers, or that become part of an address.
_FREE = {"copy", "pair", "hi", "lo", "bitcast", "row_of", "column_of"}
# The functions that have a price of their own. Any other is a "library_function".
_FUNCTION_RESOURCES = {
    "exp": "exp",
    "exp2": "exp",
    "log": "log",
    "log2": "log",
    "tanh": "log",
    "sin": "trigonometric",
    "cos": "trigonometric",
    "tan": "trigonometric",
}
_FLOAT64_RESOURCES = {
    "add": "float64_add",
    "sub": "float64_add",
    "mul": "float64_multiply",
    "div": "float64_divide",
    "sqrt": "float64_divide",
}


class KernelWork:
    """The work of the straight-line pieces of one kernel. `library` is for a fused kernel.

    Statements cannot be hashed, so the tables here know them by their `id`.
    """

    def __init__(self, body: Block, library: bool = False) -> None:
        self._library = library
        self._values = value_registers(body)
        loops = [statement for statement in walk(body) if isinstance(statement, For | Spread)]
        self._hoisted_from = {id(loop): invariant_statements(loop) for loop in loops}
        self._plans = {id(loop): vector_plan(loop, self._hoisted_from[id(loop)]) for loop in loops}
        self._hoisted = {id(statement) for hoisted in self._hoisted_from.values() for statement in hoisted}

    def plan(self, loop: Statement | None) -> VectorPlan:
        return self._plans.get(id(loop), SCALAR)

    def segment(self, statements: Block, parent: Statement | None = None, is_first: bool = False) -> np.ndarray:
        """The work of one pass over statements that stand directly in `parent`, without the blocks nested in them.

        The first segment of a loop's body also pays for the branch back to it.
        """
        lanes, unaligned = self.plan(parent)
        # An unaligned access takes an instruction for each lane, of which one is counted with the statement.
        main = unaligned * (lanes - 1)
        floating = 0
        slow: Counter[str] = Counter()
        if is_first and parent is not None and _branches_back(parent):
            main += 1

        for statement in self._after_hoisting(statements):
            if not isinstance(statement, Op):
                main += self._main_instructions(statement)
                if isinstance(statement, code.Workers):
                    slow["worker_launch"] += 1
                elif isinstance(statement, code.MatrixMultiply):
                    slow["matrix_panel"] += panels_of(statement)[0]
            elif statement.op in _FREE or statement.out not in self._values:
                continue
            elif resource := _slow_resource(statement):
                slow[resource] += 1
            elif any(atom.dtype.is_float for atom in (statement.out, *statement.args)):
                # Functions have no vector form.
                floating += lanes if statement.op in _FUNCTION_RESOURCES else 1
            else:
                # A 64-bit integer takes two registers.
                main += 2 if statement.out.dtype.itemsize == 8 else 1

        if isinstance(parent, Spread):
            floating += _fold_instructions(parent)
            slow["float64_add"] += _float64_folds(parent)
        # The lanes share the instructions, but each pays for its own slow operations.
        return work_of(**slow) + self._issued(main, floating) // lanes

    def _after_hoisting(self, statements: Block) -> Block:
        """The statements that stay here, and those that move here out of the loops among them."""
        staying = [statement for statement in statements if id(statement) not in self._hoisted]
        arriving = [hoisted for loop in statements for hoisted in self._hoisted_from.get(id(loop), ())]
        return staying + arriving

    def _issued(self, main: int, floating: int) -> np.ndarray:
        busier = max(main, floating)
        if self._library:
            return work_of(library_issue=busier)
        return work_of(issue=busier, second_issue=min(main, floating))

    def _main_instructions(self, statement: Statement) -> int:
        """What a statement other than an Op asks of the main pipeline."""
        if isinstance(statement, code.Clear):
            array = statement.buffer
            return math.ceil(array.size * array.dtype.itemsize / _BYTES_PER_STORE)
        if isinstance(statement, For | Spread):
            return self._loop_setup(statement)
        if isinstance(statement, code.Size):
            return int(statement.out in self._values)
        return int(isinstance(statement, Load | code.Store | code.If | code.Exit))

    def _loop_setup(self, loop: For | Spread) -> int:
        if _is_unrolled(loop):
            return 0
        accesses = [statement for statement in loop.body if isinstance(statement, Load | code.Store)]
        # A pointer into each array is set before the loop.
        pointers = len({access.buffer for access in accesses if id(access) not in self._hoisted})
        is_shared = isinstance(loop, Spread) or loop.role == "share"
        return _LOOP_SETUP + pointers + (_SHARE_SETUP if is_shared else 0)


def spread_work(kernel: Block, workers: int) -> Callable[[np.ndarray], np.ndarray]:
    """A fused kernel's work, as a function of its tiles' numbers of elements."""
    spread = next(statement for statement in kernel if isinstance(statement, Spread))
    kernel_work = KernelWork(kernel, library=True)
    once = kernel_work.segment(kernel) + work_of(vertex_launch=1)
    per_element = kernel_work.segment(spread.body, spread)
    if _is_unrolled(spread):
        return lambda counts: np.tile(once + per_element, (len(counts), 1))

    # At the end a worker folds its lanes into one, and then the workers' results are folded into one.
    final_folds = (REDUCTION_LANES - 1) + (workers - 1)
    one_fold = work_of(library_issue=_fold_instructions(spread), float64_add=_float64_folds(spread))
    fixed = once + work_of(worker_launch=1) + one_fold * final_folds
    lanes = kernel_work.plan(spread).lanes

    def work(counts: np.ndarray) -> np.ndarray:
        # Workers take turns at REDUCTION_LANES elements, so the first has the most. Of 27 elements and 6 workers, it
        # has 4 from the full round and the 3 that are left. In vectors of 2, those 7 cost as much as 8.
        full_rounds, left = np.divmod(counts, workers * REDUCTION_LANES)
        elements = full_rounds * REDUCTION_LANES + np.minimum(left, REDUCTION_LANES)
        vectors = (elements + lanes - 1) // lanes
        return fixed + np.outer(vectors * lanes, per_element)

    return work


def instruction_count(block: Block) -> int:
    """The length of a kernel's code."""
    values = value_registers(block)

    def length(statement: Statement) -> int:
        if isinstance(statement, Op):
            return int(statement.out in values and statement.op not in _FREE)
        if isinstance(statement, code.Size):
            return int(statement.out in values)
        if code.blocks_of(statement):
            return _LOOP_SETUP
        # Checks and prints are the simulator's own, and would not be on a real tile.
        return 0 if isinstance(statement, code.Check | code.Print) else 1

    return sum(map(length, walk(block)))


def _fold_instructions(spread: Spread) -> int:
    """The floating-point instructions that take one value into each of a loop's folds, but for those in float64."""
    instructions = {TWOFLOAT32: _TWOFLOAT_ADD, FLOAT64: 0}
    return sum(instructions.get(fold.out.dtype, 1) for fold in spread.folds)


def _float64_folds(spread: Spread) -> int:
    return sum(fold.out.dtype is FLOAT64 for fold in spread.folds)


def _is_unrolled(loop: For | Spread) -> bool:
    if isinstance(loop, Spread):
        return isinstance(loop.count, Const) and loop.count.value == 1
    if loop.role == "share" or not (isinstance(loop.start, Const) and isinstance(loop.stop, Const)):
        return False
    passes = len(range(int(loop.start.value), int(loop.stop.value), loop.step))
    return passes <= _LONGEST_UNROLLED


def _branches_back(statement: Statement) -> bool:
    """Whether this is a loop that ends each pass with a branch. The hardware repeats straight-line code by itself."""
    if isinstance(statement, For):
        return not _is_unrolled(statement) and any(map(code.blocks_of, statement.body))
    return isinstance(statement, code.Loop)


def _slow_resource(op: Op) -> str | None:
    """The resource that an operation uses, or None if it is an ordinary instruction."""
    if op.op in ("select", "neg", "abs"):
        # These only move bits, whatever the type.
        return None
    if any(atom.dtype is FLOAT64 for atom in (op.out, *op.args)):
        if op.op in LIBRARY_FUNCTIONS:
            return "float64_function"
        return _FLOAT64_RESOURCES.get(op.op, "float64_convert")
    if op.op in LIBRARY_FUNCTIONS:
        resource = _FUNCTION_RESOURCES.get(op.op, "library_function")
        is_one_instruction = op.out.dtype is FLOAT16 and resource in ("exp", "log")
        return None if is_one_instruction else resource
    if op.op in ("floordiv", "mod"):
        # Division by a constant is a multiplication and a shift.
        return None if isinstance(op.args[1], Const) else "integer_divide"
    return {"div": "divide", "sqrt": "sqrt"}.get(op.op)
