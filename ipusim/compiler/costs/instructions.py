"""The instructions that a tile's compiler would make of a kernel's statements, counted as work or as code."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Literal

import numpy as np

from ipusim.compiler.costs.optimisations import (
    absorbed_operations,
    accumulators,
    conversions_between_pipelines,
    invariant_statements,
    value_registers,
)
from ipusim.compiler.costs.vectors import SCALAR, Vectoriser, VectorPlan
from ipusim.compiler.costs.work import RESOURCES, panels_of, work_of
from ipusim.ir import code
from ipusim.ir.code import (
    LIBRARY_FUNCTIONS,
    REDUCTION_LANES,
    Atom,
    Block,
    Const,
    For,
    Load,
    Op,
    Spread,
    Statement,
    Store,
    Style,
    walk,
)
from ipusim.ir.types import FLOAT16, FLOAT64, TWOFLOAT32

# The instructions that work out a loop's count and start it, and those that find a worker's share of a range.
_LOOP_SETUP = 2
_SHARE_SETUP = 6
# A vector loop splits its count, and branches round the elements that are left over.
_REMAINDER_SETUP = 2
_COUNT_AND_BRANCH = 2
_LONGEST_UNROLLED = 8
# Each pipeline has its own registers, so a value gets from one to the other by a store and a load.
_THROUGH_MEMORY = 2
# Memory is written in words. To store less, a worker loads the word, merges and stores.
_WORD_BYTES = 4
_PART_OF_A_WORD = 3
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


class _Instructions(Counter[str]):
    """Counts of "loads", "stores", other "main" and "floating" instructions, and of slow resources by their names.

    "paired" says how many of the "main" ones a compiler issues beside a "floating" one.
    """

    def repeated(self, times: int) -> "_Instructions":
        return _Instructions({kind: count * times for kind, count in self.items()})

    def slow(self) -> dict[str, int]:
        return {kind: count for kind, count in self.items() if kind in RESOURCES}


class KernelWork:
    """The work of the straight-line pieces of one kernel. A fused kernel has the style "library".

    Statements cannot be hashed, so the tables here know them by their `id`.
    """

    def __init__(self, body: Block, style: Style | Literal["library"]) -> None:
        self._style = style
        self._values = value_registers(body)
        self._in_registers = accumulators(body) if style == "assembly" else set()
        self._absorbed = absorbed_operations(body) if style == "assembly" else set()
        self._crossing = conversions_between_pipelines(body)
        loops = [statement for statement in walk(body) if isinstance(statement, For | Spread)]
        self._hoisted_from = {id(loop): invariant_statements(loop) for loop in loops}
        self._vectoriser = Vectoriser(body, by_hand=style != "plain", in_registers=self._in_registers)
        self._plans = {id(loop): self._vectoriser.plan(loop, self._hoisted_from[id(loop)]) for loop in loops}
        self._hoisted = {id(statement) for hoisted in self._hoisted_from.values() for statement in hoisted}

    def plan(self, loop: Statement | None) -> VectorPlan:
        return self._plans.get(id(loop), SCALAR)

    def segment(self, statements: Block, parent: Statement | None = None, is_first: bool = False) -> np.ndarray:
        """The work of one element's pass over statements that stand directly in `parent`.

        Nested blocks are left out, but for loops that are written out: those belong to the segment around them. The
        first segment of a loop's body also pays for repeating it.
        """
        if self._is_written_out(parent):
            return work_of()
        needs = self._instructions(statements, parent)
        if is_first and parent is not None:
            needs["main"] += self._repetition(parent)
        if isinstance(parent, Spread):
            needs["floating"] += _fold_instructions(parent)
            needs["float64_add"] += _float64_folds(parent) * self.plan(parent).lanes
        return (work_of(**needs.slow()) + self._issued(needs)) // self.plan(parent).lanes

    def _instructions(self, statements: Block, parent: Statement | None) -> _Instructions:
        """Those of one pass, which covers as many elements as `parent` has lanes."""
        lanes, unaligned = self.plan(parent)
        if self._style == "assembly":
            # An unaligned vector is merged from two aligned ones, of which the last pass loaded one.
            needs = _Instructions(floating=unaligned)
        else:
            # An unaligned access takes an instruction for each lane, of which one is counted with the statement.
            needs = _Instructions(main=unaligned * (lanes - 1))
        executed = self._after_hoisting(statements)
        if self._style == "assembly" and lanes == 1:
            executed = self._vectoriser.one_load_for_each_word(executed)
        # The floating-point results so far, and all that is computed from them.
        pending: set[Atom] = set()
        for statement in executed:
            waits = not pending.isdisjoint(code.inputs_of(statement))
            if waits or _is_floating(statement):
                pending.update(code.outputs_of(statement))
            if isinstance(statement, Op):
                own = self._operation(statement, lanes)
                if not waits and self._style in ("plain", "vectors"):
                    # Work on integer registers moves up beside earlier floating-point instructions.
                    own["paired"] = min(own["main"], needs["floating"] - needs["paired"])
                needs.update(own)
            elif isinstance(statement, For) and self._is_written_out(statement):
                # A last vector that is not full costs as much as a full one.
                vectors = math.ceil((_constant_passes(statement) or 0) / self.plan(statement).lanes)
                needs.update(self._instructions(statement.body, statement).repeated(vectors))
            else:
                self._add_other(needs, statement, lanes)
        return needs

    def _after_hoisting(self, statements: Block) -> Block:
        """The statements that stay here, and those that move here out of the loops among them."""
        staying = [statement for statement in statements if id(statement) not in self._hoisted]
        arriving = [hoisted for loop in statements for hoisted in self._hoisted_from.get(id(loop), ())]
        return staying + arriving

    def _issued(self, needs: _Instructions) -> np.ndarray:
        main = needs["main"] + needs["loads"] + needs["stores"]
        if self._style == "assembly":
            # One instruction can make two loads and a store, if the arrays were placed in different banks.
            main -= min(needs["loads"], 2 * needs["stores"])
        busier = max(main, needs["floating"])
        if self._style in ("library", "assembly"):
            return work_of(library_issue=busier)
        return work_of(issue=busier, second_issue=min(main, needs["floating"]) - needs["paired"])

    def _operation(self, op: Op, lanes: int) -> _Instructions:
        needs = _Instructions()
        if op.op in _FREE or op.out not in self._values or id(op) in self._absorbed:
            return needs
        if resource := _slow_resource(op):
            # Neither these nor functions have a vector form.
            needs[resource] += lanes
        elif _is_floating(op):
            needs["floating"] += lanes if op.op in _FUNCTION_RESOURCES else 1
            if id(op) in self._crossing:
                needs["main"] += _THROUGH_MEMORY * lanes
        else:
            # A 64-bit integer takes two registers.
            needs["main"] += 2 if op.out.dtype.itemsize == 8 else 1
        return needs

    def _add_other(self, needs: _Instructions, statement: Statement, lanes: int) -> None:
        match statement:
            case Load() | Store() if statement.buffer in self._in_registers:
                pass
            case Load():
                needs["loads"] += 1
            case Store() if statement.buffer.dtype.itemsize * lanes < _WORD_BYTES and self._style != "library":
                needs["main"] += _PART_OF_A_WORD
            case Store():
                needs["stores"] += 1
            case code.If() | code.Exit():
                needs["main"] += 1
            case code.Clear(buffer=array) if array in self._in_registers:
                needs["floating"] += 1
            case code.Clear(buffer=array):
                needs["main"] += math.ceil(array.size * array.dtype.itemsize / _BYTES_PER_STORE)
            case For() | Spread():
                needs["main"] += self._loop_setup(statement)
            case code.Size():
                needs["main"] += statement.out in self._values
            case code.Workers():
                needs["worker_launch"] += 1
            case code.MatrixMultiply():
                needs["matrix_panel"] += panels_of(statement)[0]

    def _loop_setup(self, loop: For | Spread) -> int:
        if self._is_unrolled(loop):
            return 0
        accesses = [statement for statement in loop.body if isinstance(statement, Load | Store)]
        moving = [each for each in accesses if id(each) not in self._hoisted and each.buffer not in self._in_registers]
        setup = _LOOP_SETUP + self._vectoriser.pointers(loop, moving)
        if isinstance(loop, Spread) or loop.role == "share":
            return setup + _SHARE_SETUP
        lanes = self.plan(loop).lanes
        passes = _constant_passes(loop)
        may_leave_a_remainder = lanes > 1 and (passes is None or passes % lanes)
        return setup + (_REMAINDER_SETUP if may_leave_a_remainder else 0)

    def _repetition(self, statement: Statement) -> int:
        """The instructions that take a loop to its next pass.

        The hardware repeats straight-line code by itself, but has no counter that the code could read.
        """
        if not isinstance(statement, For):
            return int(isinstance(statement, code.Loop))
        if self._is_unrolled(statement):
            return 0
        if statement.out in self._values:
            return _COUNT_AND_BRANCH
        return 0 if self._is_straight(statement.body) else 1

    def _is_straight(self, body: Block) -> bool:
        """Whether a body always runs from its start to its end, once loops are written out."""
        return all(
            self._is_written_out(statement) if code.blocks_of(statement) else not isinstance(statement, code.Exit)
            for statement in body
        )

    def _is_written_out(self, loop: Statement | None) -> bool:
        """Whether this is a loop that becomes a piece of straight-line code."""
        return isinstance(loop, For) and self._is_unrolled(loop) and self._is_straight(loop.body)

    def _is_unrolled(self, loop: For | Spread) -> bool:
        if isinstance(loop, Spread):
            return _has_one_element(loop)
        passes = _constant_passes(loop)
        return passes is not None and passes <= _LONGEST_UNROLLED * self.plan(loop).lanes


def spread_work(kernel: Block, workers: int) -> Callable[[np.ndarray], np.ndarray]:
    """A fused kernel's work, as a function of its tiles' numbers of elements."""
    spread = next(statement for statement in kernel if isinstance(statement, Spread))
    kernel_work = KernelWork(kernel, "library")
    once = kernel_work.segment(kernel) + work_of(vertex_launch=1)
    per_element = kernel_work.segment(spread.body, spread)
    if _has_one_element(spread):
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


def _is_floating(statement: Statement) -> bool:
    return isinstance(statement, Op) and any(atom.dtype.is_float for atom in (statement.out, *statement.args))


def _fold_instructions(spread: Spread) -> int:
    """The floating-point instructions that take one value into each of a loop's folds, but for those in float64."""
    instructions = {TWOFLOAT32: _TWOFLOAT_ADD, FLOAT64: 0}
    return sum(instructions.get(fold.out.dtype, 1) for fold in spread.folds)


def _float64_folds(spread: Spread) -> int:
    return sum(fold.out.dtype is FLOAT64 for fold in spread.folds)


def _has_one_element(spread: Spread) -> bool:
    return isinstance(spread.count, Const) and spread.count.value == 1


def _constant_passes(loop: For) -> int | None:
    if loop.role == "share" or not (isinstance(loop.start, Const) and isinstance(loop.stop, Const)):
        return None
    return len(range(int(loop.start.value), int(loop.stop.value), loop.step))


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
