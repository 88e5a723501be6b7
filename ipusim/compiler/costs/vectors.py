"""Which loops of a kernel run in 64-bit vectors."""

from collections import Counter
from typing import NamedTuple

from ipusim.compiler.costs.optimisations import is_linear
from ipusim.ir import code
from ipusim.ir.code import Atom, Block, Buffer, Const, For, Load, Op, Reg, Spread, Store, outputs_of, walk
from ipusim.ir.types import FLOAT16

VECTOR_BYTES = 8


class VectorPlan(NamedTuple):
    """How a loop runs as vectors.

    `lanes` iterations share each instruction, but for `unaligned` accesses, which go element by element.
    """

    lanes: int
    unaligned: int


SCALAR = VectorPlan(lanes=1, unaligned=0)


class _Index(NamedTuple):
    """An integer as `shift` plus multiples of registers that cannot be taken apart.

    `2 * (i + row) - 1` has the `terms` {i: 2, row: 2} and the shift -1. A product `row * width` is a term of its own.
    """

    terms: dict[Reg, int]
    shift: int

    def times(self, factor: int) -> "_Index":
        terms = {term: _wrapped(multiple * factor) for term, multiple in self.terms.items()}
        return _Index(terms, _wrapped(self.shift * factor))

    def plus(self, other: "_Index") -> "_Index":
        terms = Counter(self.terms)
        terms.update(other.terms)
        return _Index(terms, self.shift + other.shift)

    def unknown_part(self, lanes: int) -> frozenset[tuple[Reg, int]]:
        """The terms that decide, at run time, where in a vector the element lies."""
        return frozenset((term, multiple % lanes) for term, multiple in self.terms.items() if multiple % lanes)


class _Access(NamedTuple):
    statement: Load | Store
    position: _Index


class Vectoriser:
    """The planner of one kernel's loops.

    A vector is loaded only from an address that is a multiple of its size. A compiler uses vectors if it can prove
    that all of a loop's accesses line up. Code that is written `by_hand` pads its rows so that they do, and takes the
    accesses that are out of line element by element. The arrays `in_registers` have no addresses.
    """

    def __init__(self, body: Block, by_hand: bool, in_registers: set[Buffer]) -> None:
        self._by_hand = by_hand
        self._in_registers = in_registers
        self._indices: dict[Reg, _Index] = {}
        for statement in walk(body):
            if isinstance(statement, Op) and not statement.out.mutable and (index := self._taken_apart(statement)):
                self._indices[statement.out] = index

    def plan(self, loop: For | Spread, invariant: Block) -> VectorPlan:
        """How a loop runs, given its `invariant_statements`.

        Only straight-line float code that walks its arrays in order, and carries nothing from pass to pass, has lanes.
        The loop is taken to be peeled to suit most of its accesses.
        """
        if isinstance(loop, For) and loop.step != 1:
            return SCALAR
        if isinstance(loop, Spread) and loop.count == Const(1, loop.out.dtype):
            return SCALAR
        accesses = self._consecutive_accesses(loop, invariant)
        if not accesses:
            return SCALAR
        types = {access.statement.buffer.dtype for access in accesses}
        if any(not dtype.is_float or dtype.itemsize > 4 for dtype in types):
            return SCALAR
        lanes = 4 if types == {FLOAT16} else 2
        if _depends_within_a_vector(accesses, lanes):
            return SCALAR

        # With 2 lanes, x[i - 1] and x[i + 1] can be aligned together, and x[i] is then not.
        alignments = Counter(access.position.shift % lanes for access in accesses)
        unaligned = len(accesses) - max(alignments.values())
        is_provable = len({access.position.unknown_part(lanes) for access in accesses}) == 1
        if self._by_hand or (is_provable and not unaligned):
            return VectorPlan(lanes, unaligned)
        return SCALAR

    def pointers(self, loop: For | Spread, accesses: list[Load | Store]) -> int:
        """How many pointers a loop needs: one into each array, or one for each row of it that the loop walks along."""
        rows = set()
        for access in accesses:
            terms = self._index_of(access.index).terms
            is_walked = isinstance(loop, For) and loop.out in terms
            rows.add((access.buffer, frozenset(terms.items()) if is_walked else None))
        return len(rows)

    def one_load_for_each_word(self, statements: Block) -> Block:
        """The statements without the loads whose element came with an earlier one, in the same 64 bits."""
        words = set()
        kept: Block = []
        for statement in statements:
            if isinstance(statement, Load):
                terms, shift = self._index_of(statement.index)
                word = (
                    statement.buffer,
                    frozenset(terms.items()),
                    shift * statement.buffer.dtype.itemsize // VECTOR_BYTES,
                )
                if word in words:
                    continue
                words.add(word)
            kept.append(statement)
        return kept

    def _consecutive_accesses(self, loop: For | Spread, invariant: Block) -> list[_Access] | None:
        """A loop's loads and stores, if each moves on by one element a pass and nothing else rules out vectors."""
        hoisted = {id(statement) for statement in invariant}
        staying = [statement for statement in loop.body if id(statement) not in hoisted]
        varying = {register for statement in staying for register in outputs_of(statement)}
        accesses: list[_Access] = []
        for statement in staying:
            if isinstance(statement, Load | Store):
                # A fused kernel's other indices broadcast a row or a column.
                position = self._index_of(loop.out if isinstance(loop, Spread) else statement.index)
                if position.terms.get(loop.out) != 1 or not varying.isdisjoint(position.terms):
                    return None
                if statement.buffer not in self._in_registers:
                    accesses.append(_Access(statement, position))
            elif not isinstance(statement, Op | code.Check) or any(out.mutable for out in outputs_of(statement)):
                return None
        return accesses

    def _index_of(self, atom: Atom) -> _Index:
        if isinstance(atom, Const):
            return _Index({}, int(atom.value))
        return self._indices.get(atom) or _Index({atom: 1}, 0)

    def _taken_apart(self, op: Op) -> _Index | None:
        """An operation's result in terms of its operands' terms, or None if it has no such form."""
        if not is_linear(op):
            return None
        left = self._index_of(op.args[0])
        right = self._index_of(op.args[-1])
        if op.op in ("cast", "copy"):
            return left
        if op.op not in ("mul", "stride"):
            return left.plus(right.times(-1 if op.op == "sub" else 1))
        if not left.terms:
            return right.times(left.shift)
        return None if right.terms else left.times(right.shift)


def _wrapped(number: int) -> int:
    """As an int64. `2 ** n` squares its base 31 times, which would give Python's integers billions of bits."""
    return (number + 2**63) % 2**64 - 2**63


def _depends_within_a_vector(accesses: list[_Access], lanes: int) -> bool:
    """Whether a pass touches what a pass fewer than `lanes` before it stored, as in `x[i] = x[i - 1]`."""
    stores = [access for access in accesses if isinstance(access.statement, Store)]
    return any(
        access.statement.buffer == store.statement.buffer
        and access.position.terms == store.position.terms
        and 0 < store.position.shift - access.position.shift < lanes
        for store in stores
        for access in accesses
    )
