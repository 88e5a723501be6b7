"""What a tile's compiler could do with a kernel: fold addresses into loads, hoist invariants, use 64-bit vectors."""

from collections import Counter, defaultdict
from typing import NamedTuple

from ipusim.ir import code
from ipusim.ir.code import Atom, Block, Const, For, Load, Op, Reg, Spread, Store, inputs_of, outputs_of, walk
from ipusim.ir.types import FLOAT16

_LINEAR = {"add", "sub", "mul", "offset", "stride", "cast", "copy"}


class VectorPlan(NamedTuple):
    """`lanes` iterations share each instruction, but for `unaligned` accesses, which go element by element."""

    lanes: int = 1
    unaligned: int = 0


class _Index(NamedTuple):
    """`step` times the loop's counter, plus `shift`, plus something that the loop does not change."""

    step: int = 0
    shift: int = 0


def value_registers(body: Block) -> set[Reg]:
    """The registers that instructions must compute.

    Loads and stores add a base to an index and step their pointers, so sums and products that serve only as addresses
    cost nothing. Neither do those that serve only the simulator's checks and prints.
    """
    definitions: dict[Reg, list[Op]] = defaultdict(list)
    pending: list[tuple[Atom, bool]] = []
    for statement in walk(body):
        if isinstance(statement, Op):
            definitions[statement.out].append(statement)
        elif isinstance(statement, Load | Store):
            pending.append((statement.index, False))
            pending += [(statement.value, True)] if isinstance(statement, Store) else []
        elif not isinstance(statement, code.Check | code.Print):
            pending += [(register, not isinstance(statement, code.MatrixMultiply)) for register in inputs_of(statement)]
    seen: set[tuple[Reg, bool]] = set()
    while pending:
        atom, is_value = pending.pop()
        if isinstance(atom, Reg) and (atom, is_value) not in seen:
            seen.add((atom, is_value))
            for op in definitions[atom]:
                pending += [(arg, is_value) for arg in op.args] if is_value or _is_linear(op) else [(atom, True)]
    return {register for register, is_value in seen if is_value}


def invariant_statements(loop: For | Spread) -> Block:
    """The operations and loads directly in a loop that give the same result in every pass."""
    varying = {loop.out} | {register for statement in walk(loop.body) for register in outputs_of(statement)}
    written = code.buffers_written(loop.body)
    invariant: Block = []
    for statement in loop.body:
        if isinstance(statement, Op | Load) and not statement.out.mutable and varying.isdisjoint(inputs_of(statement)):
            if isinstance(statement, Op) or statement.buffer not in written:
                varying.remove(statement.out)
                invariant.append(statement)
    return invariant


def vector_plan(loop: For | Spread, invariant: Block) -> VectorPlan:
    """Only straight-line float code that walks its arrays in order, and carries nothing from pass to pass, has lanes.

    Whatever the loop does not change is taken to be aligned, and the loop to be peeled to suit most of its accesses.
    """
    if loop.step != 1 if isinstance(loop, For) else loop.count == Const(1, loop.out.dtype):
        return VectorPlan()
    hoisted = {id(statement) for statement in invariant}
    indices: dict[Atom, _Index | None] = {loop.out: _Index(1)}
    accesses: list[tuple[Load | Store, int]] = []
    for statement in loop.body:
        if isinstance(statement, Op) and not statement.out.mutable:
            indices[statement.out] = _index_of(statement, indices, id(statement) in hoisted)
        elif isinstance(statement, Load | Store) and id(statement) not in hoisted:
            # A fused kernel's other indices broadcast a row or a column.
            index = _Index(1) if isinstance(loop, Spread) else indices.get(statement.index)
            if index is None or index.step != 1:
                return VectorPlan()
            accesses.append((statement, index.shift))
            indices |= dict.fromkeys(outputs_of(statement))
        elif not isinstance(statement, Load | code.Check):
            return VectorPlan()
    types = {access.buffer.dtype for access, _ in accesses}
    if not types or any(not dtype.is_float or dtype.itemsize > 4 for dtype in types):
        return VectorPlan()
    lanes = 4 if types == {FLOAT16} else 2
    stores = {(access.buffer, shift) for access, shift in accesses if isinstance(access, Store)}
    if any(a.buffer == buffer and 0 < at - shift < lanes for a, shift in accesses for buffer, at in stores):
        return VectorPlan()
    return VectorPlan(lanes, len(accesses) - max(Counter(shift % lanes for _, shift in accesses).values()))


def _is_linear(op: Op) -> bool:
    return op.op in _LINEAR and not any(atom.dtype.is_float for atom in (op.out, *op.args))


def _index_of(op: Op, known: dict[Atom, _Index | None], invariant: bool) -> _Index | None:
    unknown = _Index() if invariant else None
    if not _is_linear(op):
        return unknown
    args = [_Index(0, int(arg.value)) if isinstance(arg, Const) else known.get(arg, _Index()) for arg in op.args]
    a, b = args[0], args[-1]
    if a is None or b is None:
        return unknown
    if op.op in ("cast", "copy"):
        return a
    if op.op in ("mul", "stride"):
        for factor, other in zip(op.args, (b, a), strict=True):
            if isinstance(factor, Const):
                return _Index(other.step * int(factor.value), other.shift * int(factor.value))
        return unknown
    sign = -1 if op.op == "sub" else 1
    return _Index(a.step + sign * b.step, a.shift + sign * b.shift)
