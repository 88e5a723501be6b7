"""The work in straight-line code, in units that no machine constant enters.

A vector of work has one entry for each of `RESOURCES`, in `PARTS` of an operation, so that vector instructions can
count for a fraction in exact integers.
"""

import numpy as np

from ipusim.ir import code
from ipusim.ir.code import LIBRARY_FUNCTIONS, REDUCTION_LANES, Block, For, Load, Op, Spread, Statement, Store, walk
from ipusim.ir.types import FLOAT16, FLOAT64, TWOFLOAT32

RESOURCES = (
    "issue",
    "divide",
    "sqrt",
    "exp",
    "library_function",
    "integer_divide",
    "float64_add",
    "float64_multiply",
    "float64_divide",
    "vertex_launch",
    "worker_launch",
    "matrix_float16",
    "matrix_float32",
)
PARTS = 4
# Rough worker cycles, used only to tell which of a tile's workers had the most to do.
NOMINAL_CYCLES = np.array([4, 12, 20, 12, 1200, 1200, 800, 800, 1600, 0, 0, 1, 1], np.int64)

_FREE = {"copy", "pair", "hi", "lo", "bitcast", "row_of", "column_of"}
_HARDWARE_FUNCTIONS = {"exp", "exp2", "log", "log2", "tanh"}
_SOFTWARE_FLOAT64 = {"mul": "float64_multiply", "div": "float64_divide", "sqrt": "float64_divide"}


def work_of(**amounts: int) -> np.ndarray:
    return np.array([amounts.get(resource, 0) * PARTS for resource in RESOURCES], np.int64)


def segment_work(statements: Block, lanes: int = 1) -> np.ndarray:
    """One pass over these statements, without the blocks in them.

    A worker issues one integer or memory instruction and one floating-point instruction together, so the busier
    pipeline sets the time. With `lanes`, each instruction serves that many passes.
    """
    main, floating, slow = 0, 0, dict.fromkeys(RESOURCES, 0)
    for statement in statements:
        if not isinstance(statement, Op):
            main += _main_instructions(statement)
            slow["worker_launch"] += isinstance(statement, code.Workers)
        elif resource := _slow_resource(statement):
            slow[resource] += 1
        elif statement.op not in _FREE:
            on_floats = any(atom.dtype.is_float for atom in (statement.out, *statement.args))
            floating += on_floats
            main += 0 if on_floats else 1 + (statement.out.dtype.itemsize == 8)
    work = work_of(**slow)
    work[0] = max(main, floating) * PARTS // lanes
    return work


def loop_lanes(loop: For) -> int:
    """How many iterations share 64-bit instructions: only in straight-line float code that walks arrays in order."""
    if loop.step != 1 or any(code.blocks_of(s) or isinstance(s, code.MatrixMultiply) for s in loop.body):
        return 1
    varying, walking = {loop.out}, {loop.out}
    for statement in loop.body:
        inputs = code.inputs_of(statement)
        moving = [register for register in inputs if register in varying or register.mutable]
        if isinstance(statement, Load | Store) and statement.index in varying - walking:
            return 1
        if isinstance(statement, Op) and statement.out.mutable:
            return 1
        if moving:
            varying.update(code.outputs_of(statement))
            shifted = isinstance(statement, Op) and statement.op in ("add", "sub", "offset", "cast", "copy")
            if shifted and len(moving) == 1 and moving[0] in walking:
                walking.update(code.outputs_of(statement))
    return _lanes(loop.body)


def spread_work(kernel: Block, counts: np.ndarray, workers: int) -> np.ndarray:
    """The work of a fused kernel on tiles with `counts` elements. The first worker always has the most."""
    spread = next(statement for statement in kernel if isinstance(statement, Spread))
    fixed_loads = [s for s in spread.body if isinstance(s, Load) and isinstance(s.index, code.Const)]
    folding = sum(20 if fold.out.dtype is TWOFLOAT32 else 1 for fold in spread.folds)
    fold = work_of(issue=folding, float64_add=sum(fold.out.dtype is FLOAT64 for fold in spread.folds))
    loop = [statement for statement in spread.body if not any(statement is load for load in fixed_loads)]
    if isinstance(spread.count, code.Const) and spread.count.value == 1:
        return np.tile(work_of(vertex_launch=1) + segment_work(spread.body), (len(counts), 1))
    lanes = _lanes(loop)
    rounds, rest = np.divmod(counts, workers * REDUCTION_LANES)
    passes = -(-(rounds * REDUCTION_LANES + np.minimum(rest, REDUCTION_LANES)) // lanes) * lanes
    once = work_of(vertex_launch=1, worker_launch=1, issue=len(fixed_loads)) + fold * (REDUCTION_LANES + workers - 2)
    return once + np.outer(passes, segment_work(loop, lanes) + fold // lanes)


def instruction_count(block: Block) -> int:
    return sum(s.op not in _FREE if isinstance(s, Op) else _main_instructions(s) for s in walk(block))


def _lanes(body: Block) -> int:
    types = {s.buffer.dtype for s in body if isinstance(s, Load | Store)}
    if not types or any(not dtype.is_float or dtype.itemsize > 4 for dtype in types):
        return 1
    return 4 if types == {FLOAT16} else 2


def _main_instructions(statement: Statement) -> int:
    if isinstance(statement, code.Clear):
        return -(-statement.buffer.size * statement.buffer.dtype.itemsize // 8)
    if isinstance(statement, For):
        return 6 if statement.role == "share" else 2
    return int(isinstance(statement, Load | Store | code.Size | code.If | code.Exit | code.Loop))


def _slow_resource(op: Op) -> str | None:
    if op.op in _FREE or op.op in ("select", "neg", "abs"):
        return None
    if op.op in LIBRARY_FUNCTIONS:
        return "exp" if op.op in _HARDWARE_FUNCTIONS and op.out.dtype is not FLOAT64 else "library_function"
    if FLOAT64 in (op.out.dtype, *(atom.dtype for atom in op.args)):
        return _SOFTWARE_FLOAT64.get(op.op, "float64_add")
    if op.op in ("floordiv", "mod"):
        # Division by a constant is a multiplication and a shift.
        return None if isinstance(op.args[1], code.Const) else "integer_divide"
    return {"div": "divide", "sqrt": "sqrt"}.get(op.op)
