"""What a tile's compiler could do with a kernel: fold addresses into loads, hoist invariants, use 64-bit vectors.

Nothing here changes a kernel. The answers only decide which of its statements are paid for, and how often.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from ipusim.ir import code
from ipusim.ir.code import Atom, Block, Const, For, Load, Op, Reg, Spread, Store, inputs_of, outputs_of, walk
from ipusim.ir.types import FLOAT16

_LINEAR = {"add", "sub", "mul", "offset", "stride", "cast", "copy"}


class VectorPlan(NamedTuple):
    """How a loop runs as vectors.

    `lanes` iterations share each instruction, but for `unaligned` accesses, which go element by element.
    """

    lanes: int
    unaligned: int


SCALAR = VectorPlan(lanes=1, unaligned=0)


class _Index(NamedTuple):
    """An integer that is `step` times the loop's counter, plus `shift`, plus something that the loop does not change.

    In a loop over i, `row * width + 2 * i - 1` has step 2 and shift -1.
    """

    step: int
    shift: int


_COUNTER = _Index(step=1, shift=0)
_UNCHANGING = _Index(step=0, shift=0)


class _Access(NamedTuple):
    """A load or store of element `counter + shift`, from some base."""

    statement: Load | Store
    shift: int


def value_registers(body: Block) -> set[Reg]:
    """The registers that instructions must compute.

    Loads and stores add a base to an index and step their pointers, so sums and products that serve only as addresses
    cost nothing. Neither do those that serve only the simulator's checks and prints.
    """
    definitions: dict[Reg, list[Op]] = defaultdict(list)
    used_as_address: list[Atom] = []
    used_as_value: list[Atom] = []
    for statement in walk(body):
        if isinstance(statement, Op):
            definitions[statement.out].append(statement)
        elif isinstance(statement, Load):
            used_as_address.append(statement.index)
        elif isinstance(statement, Store):
            used_as_address.append(statement.index)
            used_as_value.append(statement.value)
        elif isinstance(statement, code.MatrixMultiply):
            used_as_address += inputs_of(statement)
        elif not isinstance(statement, code.Check | code.Print):
            used_as_value += inputs_of(statement)

    # The terms of an address are free as far back as it is linear. Any other operation in it must be computed.
    addresses: set[Reg] = set()
    while used_as_address:
        atom = used_as_address.pop()
        if isinstance(atom, Reg) and atom not in addresses:
            addresses.add(atom)
            for op in definitions[atom]:
                if _is_linear(op):
                    used_as_address += op.args
                else:
                    used_as_value.append(atom)

    values: set[Reg] = set()
    while used_as_value:
        atom = used_as_value.pop()
        if isinstance(atom, Reg) and atom not in values:
            values.add(atom)
            for op in definitions[atom]:
                used_as_value += op.args
    return values


def invariant_statements(loop: For | Spread) -> Block:
    """The operations and loads directly in a loop that give the same result in every pass."""
    varying = {loop.out} | {register for statement in walk(loop.body) for register in outputs_of(statement)}
    written = code.buffers_written(loop.body)
    invariant: Block = []
    for statement in loop.body:
        if not isinstance(statement, Op | Load) or statement.out.mutable:
            continue
        reads_written_array = isinstance(statement, Load) and statement.buffer in written
        if not reads_written_array and varying.isdisjoint(inputs_of(statement)):
            varying.remove(statement.out)
            invariant.append(statement)
    return invariant


def vector_plan(loop: For | Spread, invariant: Block) -> VectorPlan:
    """How a loop runs, given its `invariant_statements`.

    Only straight-line float code that walks its arrays in order, and carries nothing from pass to pass, has lanes.
    Whatever the loop does not change is taken to be aligned, and the loop to be peeled to suit most of its accesses.
    """
    if isinstance(loop, For) and loop.step != 1:
        return SCALAR
    if isinstance(loop, Spread) and loop.count == Const(1, loop.out.dtype):
        return SCALAR
    accesses = _consecutive_accesses(loop, invariant)
    if not accesses:
        return SCALAR
    types = {access.statement.buffer.dtype for access in accesses}
    if any(not dtype.is_float or dtype.itemsize > 4 for dtype in types):
        return SCALAR
    lanes = 4 if types == {FLOAT16} else 2
    if _depends_within_a_vector(accesses, lanes):
        return SCALAR
    # With 2 lanes, x[i - 1] and x[i + 1] can be aligned together, and x[i] is then not.
    alignments = Counter(access.shift % lanes for access in accesses)
    return VectorPlan(lanes, unaligned=len(accesses) - max(alignments.values()))


def _consecutive_accesses(loop: For | Spread, invariant: Block) -> list[_Access] | None:
    """A loop's loads and stores, if each moves on by one element a pass and nothing else rules out vectors."""
    hoisted = {id(statement) for statement in invariant}
    # None marks a register that changes with the counter, but not linearly.
    indices: dict[Atom, _Index | None] = {loop.out: _COUNTER}
    accesses: list[_Access] = []
    for statement in loop.body:
        is_hoisted = id(statement) in hoisted
        if isinstance(statement, Op) and not statement.out.mutable:
            index = _linear_index(statement, indices)
            indices[statement.out] = _UNCHANGING if index is None and is_hoisted else index
        elif isinstance(statement, Load | Store) and not is_hoisted:
            # A fused kernel's other indices broadcast a row or a column.
            index = _COUNTER if isinstance(loop, Spread) else indices.get(statement.index)
            if index is None or index.step != 1:
                return None
            accesses.append(_Access(statement, index.shift))
            if isinstance(statement, Load):
                indices[statement.out] = None
        elif not isinstance(statement, Load | code.Check):
            return None
    return accesses


def _depends_within_a_vector(accesses: list[_Access], lanes: int) -> bool:
    """Whether a pass touches what a pass fewer than `lanes` before it stored, as in `x[i] = x[i - 1]`."""
    stores = {(access.statement.buffer, access.shift) for access in accesses if isinstance(access.statement, Store)}
    return any(
        access.statement.buffer == stored_buffer and 0 < stored_shift - access.shift < lanes
        for access in accesses
        for stored_buffer, stored_shift in stores
    )


def _is_linear(op: Op) -> bool:
    return op.op in _LINEAR and not any(atom.dtype.is_float for atom in (op.out, *op.args))


def _linear_index(op: Op, known: dict[Atom, _Index | None]) -> _Index | None:
    """An operation's result in terms of the loop's counter, or None if it has no such form."""
    if not _is_linear(op):
        return None

    def index_of(atom: Atom) -> _Index | None:
        if isinstance(atom, Const):
            return _Index(step=0, shift=int(atom.value))
        # A register that the loop has not set comes from outside it.
        return known.get(atom, _UNCHANGING)

    left = index_of(op.args[0])
    right = index_of(op.args[-1])
    if left is None or right is None:
        return None
    if op.op in ("cast", "copy"):
        return left
    if op.op in ("mul", "stride"):
        for factor, other in zip(op.args, (right, left), strict=True):
            if isinstance(factor, Const):
                return _Index(other.step * int(factor.value), other.shift * int(factor.value))
        return None
    sign = -1 if op.op == "sub" else 1
    return _Index(left.step + sign * right.step, left.shift + sign * right.shift)
